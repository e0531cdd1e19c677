"""Every operation is a command, whose flags come from its options."""

import json
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import noiseridge
from noiseridge.cli import _build_parser, main
from noiseridge.commands.flags import extract_request_fields, format_flags
from noiseridge.operations.registry import OPERATIONS
from tests.service import BIN, EXAMPLES

DATA = str(EXAMPLES / "wine.csv")
NOISE = {"kind": "dropout", "rate": 0.2}
EQUIVALENCE = ["equivalence", DATA, "--target", "alcohol", "--noise", json.dumps(NOISE)]


def parse_fields(command, flags):
    arguments = _build_parser(command).parse_args([command, "data.csv", *shlex.split(flags)])
    return extract_request_fields(arguments, OPERATIONS[command].upload_request)


@pytest.mark.parametrize("name", sorted(OPERATIONS.keys() - {"train", "predict"}))
def test_command_prints_the_summary_and_writes_the_response(name, tmp_path, capsys):
    data_path, output_path = tmp_path / "data.csv", tmp_path / "response.json"
    data_path.write_text("a,b,y\n1,2,1\n2,1,3\n3,5,2\n4,3,6\n5,8,4\n6,5,8\n")
    options = OPERATIONS[name].upload_example
    main([name, str(data_path), *shlex.split(format_flags(options)), "-o", str(output_path)])

    expected = getattr(noiseridge, name)(data_path, **options)
    assert json.loads(output_path.read_text()) == json.loads(expected.model_dump_json())
    assert f"{expected}\n".startswith(capsys.readouterr().out)


@pytest.mark.parametrize("name", OPERATIONS)
def test_help_has_a_flag_for_every_option(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    help_text = capsys.readouterr().out
    for option in OPERATIONS[name].upload_request.model_fields.keys() - {"model"}:
        assert f"--{option.replace('_', '-')}" in help_text


@pytest.mark.parametrize(
    ("command", "flags", "expected"),
    [
        ("train", "", {}),
        ("train", "--no-intercept --levels .5 1", {"intercept": False, "levels": [0.5, 1]}),
        ("train", "--cv forward --folds 3", {"cv": {"method": "forward", "folds": 3}}),
        ("train", "--method loo --seed 0", {"cv": {"method": "loo", "seed": 0}}),
        ("train", "--holdout split test", {"holdout": {"column": "split", "value": "test"}}),
        ("train", "--missing-values -999 x", {"missing_values": ["-999", "x"]}),
        ("train", "--target 1100 --header-row 0", {"target": ["1100"], "header_row": 0}),
        ("glm", "--no-simulation", {"simulation": {"enabled": False}}),
        ("glm", "--fits exact noisy", {"fits": ["exact", "noisy"]}),
        ("equivalence", """--compare-to '{"df": 2}'""", {"simulation": {"compare_to": {"df": 2}}}),
    ],
)
def test_flags_become_options(command, flags, expected):
    assert parse_fields(command, flags) == expected


def test_json_on_standard_output_moves_the_summary_to_standard_error(capsys):
    main([*EQUIVALENCE, "--scaling", "standardize", "-o", "-"])
    output = capsys.readouterr()
    assert json.loads(output.out)["penalty"]["lambda"] == pytest.approx(0.25)
    assert "lambda 0.25" in output.err


def test_train_prints_the_levels_and_the_coefficients(tmp_path, capsys):
    flags = ["--tune", "ridge", "--levels", "0.125", "64", "-o", str(tmp_path / "model.json")]
    main(["train", DATA, "--target", "alcohol", *flags])
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line]
    values = {row[0]: float(row[1]) for row in rows if row[0] in ("0.125", "64", "hue")}

    expected = noiseridge.train(DATA, target="alcohol", tune="ridge", levels=[0.125, 64])
    hue = expected.model.coefficients[0, expected.model.feature_names.index("hue")]
    assert list(values.values()) == pytest.approx(
        [*expected.targets[0].validation.errors, hue], 1e-3
    )


@pytest.mark.parametrize(("suffix", "start"), [("PNG", b"\x89PNG"), ("svg", b"<?xml")])
def test_plot_has_the_format_of_its_suffix(suffix, start, tmp_path):
    main([*EQUIVALENCE, "--plot", str(tmp_path / f"plot.{suffix}")])
    assert (tmp_path / f"plot.{suffix}").read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*EQUIVALENCE, "--plot", "plot.bmp"], "2"),
        ([*EQUIVALENCE, "--plot", "absent/plot.png"], "does not exist"),
        ([*EQUIVALENCE, "--plot", "plot.png", "-o", "plot.png"], "named twice"),
        (["summary", DATA, "--target", "alcohol", "--plot", "plot.png"], "has no plot"),
        (EQUIVALENCE[:-2], r"required\.\nRelated flags: --noise\.$"),
        ([*EQUIVALENCE[:-1], '{"kind": "additive"}'], r"Related flags: --noise\.$"),
    ],
)
def test_rejected_command_writes_nothing(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=message):
        main(arguments)
    assert not list(tmp_path.iterdir())


def test_missing_matplotlib_gives_one_line(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(SystemExit, match=r"^[^\n]*pip install 'noiseridge\[plot\]'$"):
        main([*EQUIVALENCE, "--plot", str(tmp_path / "plot.png")])


@pytest.mark.skipif(sys.platform != "linux", reason="This test uses bash.")
def test_suggested_flags_can_be_pasted_into_a_shell(tmp_path):
    dates = pd.date_range("2020-01-01", periods=40)
    names = ["it's $HOME; `date`", "-o", "red\x1b[31m"]
    frame = pd.DataFrame(dict.fromkeys(names, dates) | {"größe €": np.arange(40.0) % 7})
    frame.assign(y=[np.nan, *range(39)]).to_parquet(tmp_path / "data.parquet")
    command = f"{BIN}/noiseridge train {tmp_path}/data.parquet --target y -o {tmp_path}/model.json"
    with pytest.raises(SystemExit) as raised:
        main(shlex.split(command)[1:])
    flags = str(raised.value).partition("To proceed, add: ")[2]

    assert flags.isprintable()
    script = f"PYTHONIOENCODING=ascii {command} {flags}"
    assert rb"gr\xf6\xdfe" in subprocess.check_output(["bash", "-c", script], timeout=120)
    assert json.loads((tmp_path / "model.json").read_text())["feature_names"] == ["größe €"]
