"""Tests of `predict` through every interface, against a scikit-learn pipeline."""

import io
import json
import subprocess
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from statsmodels.datasets import grunfeld

import noiseridge
from noiseridge.cli import main
from tests.reference import assert_close
from tests.service import (
    BIN,
    ROOT,
    assert_problem,
    get_client,
    get_note_codes,
    post_file,
    post_json,
    send_file,
    send_json,
)
from tests.tables.sheets import FRAME, write_to_bytes

FRAME_WITH_ZONE = FRAME.assign(zone=["NA", "EU", "@cmd()", "EU"] * 2)
MODEL = noiseridge.train(
    FRAME_WITH_ZONE, target="price", not_missing=["NA"], missing_values=[-1], penalty={"alpha": 1}
).model
STORED_MODEL = json.loads(MODEL.model_dump_json())
EXPECTED_PREDICTIONS = (
    pd.get_dummies(FRAME_WITH_ZONE.drop(columns="price")).to_numpy(float) @ MODEL.coefficients.T
    + MODEL.intercepts
)


def post_for_csv(content, **options):
    files = {"file": content, "options": (None, json.dumps(options))}
    response = get_client().http.post("/v1/predict/upload?format=csv", files=files)
    assert response.headers["content-type"] == "text/csv; charset=utf-8", response.text
    return response


def test_every_interface_matches_pipeline_with_categories_missing_values_and_groups(
    server, tmp_path, capsys
):
    """The data is Grunfeld's panel of firms by year, with some values removed."""
    firms = grunfeld.load_pandas().data
    firms.loc[::17, "capital"], firms.loc[5::40, "firm"] = np.nan, None
    old = firms[firms.year < 1945]
    new = firms[firms.year >= 1945].drop(columns="invest").iloc[:, ::-1]
    new = new.replace("IBM", "Newcomer")
    old.to_csv(tmp_path / "old.csv", index=False)
    new.to_csv(tmp_path / "new.csv", index=False)

    def build_pipeline(rate, row_count):
        columns = make_column_transformer(
            (SimpleImputer(), ["value", "capital"]),
            (OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["firm"]),
        )
        return make_pipeline(columns, StandardScaler(), Ridge(row_count * rate / (1 - rate)))

    options = {"target": "invest", "tune": "dropout", "groups": "year", "missing": "mean"}
    options["scaling"] = "standardize"
    levels = options["levels"] = [0.001, 0.02, 0.3]
    trained = noiseridge.train(old, **options)
    rate = trained.targets[0].level
    expected = build_pipeline(rate, len(old)).fit(old, old.invest).predict(new)
    assert_close(noiseridge.predict(new, model=trained.model).predictions[:, 0], expected)
    filled = old.fillna({"capital": old.capital.mean()})
    cv_predictions = cross_val_predict(
        build_pipeline(levels[1], 99), filled, old.invest, groups=old.year, cv=LeaveOneGroupOut()
    )
    assert_close(
        trained.targets[0].validation.errors[1], np.mean((cv_predictions - old.invest) ** 2)
    )

    flags = [
        argument
        for name, value in options.items()
        for argument in (f"--{name}", *np.ravel(value).astype(str))
    ]
    main(["train", str(tmp_path / "old.csv"), *flags, "-o", str(tmp_path / "model.json")])
    assert f"Chose rate {rate:.4g}" in capsys.readouterr().out
    main(["predict", str(tmp_path / "model.json"), str(tmp_path / "new.csv")])
    printed = capsys.readouterr()
    assert_close(pd.read_csv(io.StringIO(printed.out)).invest, expected, 1e-8)
    assert '"firm"' in printed.err

    def post_with_curl(route, file, options):
        command = [
            "curl",
            "-sS",
            "--noproxy",
            "*",
            f"{server.url}/v1/{route}",
            "-F",
            f"file=@{file}",
        ]
        return subprocess.check_output(
            [*command, "--form-string", f"options={json.dumps(options)}"], cwd=tmp_path
        )

    model = json.loads(post_with_curl("train/upload", "old.csv", options))["model"]
    assert_close(
        pd.read_csv(
            io.BytesIO(post_with_curl("predict/upload?format=csv", "new.csv", {"model": model}))
        ).invest,
        expected,
        1e-8,
    )


@pytest.mark.parametrize("writer", ["to_csv", "to_parquet", "to_feather", "to_excel"])
def test_columns_are_matched_by_name_and_extra_columns_are_ignored(writer):
    frame = FRAME_WITH_ZONE.assign(remark=["2026-01-01", "x"] * 4).iloc[:, ::-1]
    actual = post_file("predict", write_to_bytes(getattr(frame, writer)), model=STORED_MODEL)
    assert_close(actual["predictions"], EXPECTED_PREDICTIONS)
    assert (actual["names"], actual["labels"]) == (["price"], None)


@pytest.mark.parametrize("writer", ["to_csv", "to_parquet", "to_excel"])
def test_incomplete_row_keeps_its_index_even_if_empty(writer):
    frame = FRAME_WITH_ZONE.drop(columns="price").astype({"rooms": float})
    frame.loc[2], frame.loc[5, "rooms"] = None, -1
    content = write_to_bytes(getattr(frame, writer), index=False)
    assert (
        assert_problem(send_file("predict", content, model=STORED_MODEL))["code"]
        == "missing_values"
    )
    expected = np.where(np.isin(range(8), [2, 5])[:, None], np.nan, EXPECTED_PREDICTIONS)
    actual = post_file("predict", content, model=STORED_MODEL, missing="drop")
    np.testing.assert_allclose(np.array(actual["predictions"], float), expected)
    table = post_for_csv(content, model=STORED_MODEL, missing="drop")
    np.testing.assert_allclose(pd.read_csv(io.StringIO(table.text)), expected)
    assert table.text.splitlines()[3] == "NaN"  # R would skip an empty line, even a quoted one.
    assert "rows_dropped" in get_note_codes(actual) & {table.headers["Noiseridge-Notes"]}


def test_empty_line_in_single_column_file_is_a_row():
    model = post_json("train", [[1], [2], [3]], [2, 4, 6])["model"]
    actual = post_file("predict", "x1\n1\n\n3\n", model=model, missing="drop")["predictions"]
    np.testing.assert_allclose(np.array(actual, float), [[2], [np.nan], [6]])
    two_feature_model = post_json("train", [[1, 0], [2, 1], [3, 0]], [2, 4, 6])["model"]
    actual = post_file("predict", "x1 x2\n1 0\n \n3 0\n", model=two_feature_model, missing="drop")
    assert actual["predictions"][1] == [None]
    assert post_file("predict", "x1\n", model=model)["predictions"] == []


def test_json_features_are_reordered_by_name():
    x = pd.get_dummies(FRAME_WITH_ZONE, prefix_sep="=").astype(float).iloc[:, ::-1]
    assert_close(
        post_json("predict", x.to_numpy(), data={"feature_names": list(x)}, model=STORED_MODEL)[
            "predictions"
        ],
        EXPECTED_PREDICTIONS,
    )
    assert (
        "Fläche" in assert_problem(send_json("predict", x.to_numpy(), model=STORED_MODEL))["detail"]
    )


def test_json_null_is_a_missing_value():
    frame = pd.DataFrame({"a": [1, 2, 6, None], "b": [4.0, 1, 3, 5], "y": [1, 3, 2, 5]})
    imputing_model, dropping_model = (
        noiseridge.train(frame, target="y", missing=missing, penalty={"alpha": 1}).model
        for missing in ("mean", "drop")
    )
    rows = [[None, 2], [3, 2]]
    filled = post_json("predict", rows, model=json.loads(imputing_model.model_dump_json()))
    assert filled["predictions"][0] == filled["predictions"][1]
    assert get_note_codes(filled) == {"values_filled"}
    assert_close(noiseridge.predict(rows, model=imputing_model).predictions, filled["predictions"])
    stored = json.loads(dropping_model.model_dump_json())
    assert (
        assert_problem(send_json("predict", rows, model=stored))["errors"][0]["pointer"]
        == "/data/x/0"
    )
    dropped = post_json("predict", rows, model=stored, missing="drop")["predictions"]
    assert dropped == [[None], *post_json("predict", rows[1:], model=stored)["predictions"]]
    problem = assert_problem(send_json("predict", [[None, 2], [3, [2]]], model=stored))
    assert problem["errors"][0]["pointer"] == "/data/x/1/1"
    assert (
        "length 1" in assert_problem(send_json("predict", [[None, 2], [3]], model=stored))["detail"]
    )


def test_csv_output_escapes_spreadsheet_formulas():
    model = post_file(
        "train", FRAME_WITH_ZONE.to_csv(), target="zone", family="binomial", not_missing=["NA"]
    )["model"]
    table = pd.read_csv(
        io.StringIO(post_for_csv(FRAME.to_csv(), model=model).text), keep_default_na=False
    )
    assert list(table) == ["'@cmd()", "EU", "NA", "label"]
    assert list(table.label) == list(table.iloc[:, :3].idxmax(axis=1))


@pytest.mark.parametrize(
    ("change", "expected_text"),
    [
        ({"version": 4, "novelty": 1}, "version"),
        ({"coefficients": [[1, 2]]}, "coefficients"),
        ({"intercepts": []}, "intercepts"),
        ({"categories": {}}, "categories"),
        ({"fills": {"rooms": 1}}, "fills"),
        ({"labels": ["a", "b"]}, "labels"),
        ({"link": "softmax"}, "link"),
        ({"means": [1]}, "means"),
        ({"standard_deviations": None}, "standard_deviations"),
        ({"units": ["%"]}, "units"),
        ({"family": "gamma"}, "family"),
    ],
    ids=str,
)
def test_invalid_model_is_rejected_with_field_name(change, expected_text):
    assert (
        expected_text
        in assert_problem(
            send_file("predict", FRAME_WITH_ZONE.to_csv(), model=STORED_MODEL | change)
        )["detail"]
    )


@pytest.mark.parametrize(
    ("frame", "expected_text"),
    [
        (FRAME_WITH_ZONE.drop(columns="rooms"), '"rooms"'),
        (FRAME_WITH_ZONE.replace(7, "seven"), "line 6"),
        (FRAME_WITH_ZONE.replace(7, "7%"), "mixes"),
    ],
)
def test_file_incompatible_with_model_is_rejected(frame, expected_text):
    assert (
        expected_text
        in assert_problem(send_file("predict", frame.to_csv(), model=STORED_MODEL))["detail"]
    )


def test_version_1_model_predictions_are_unchanged():
    """The fixture must never be regenerated. The expected values come from its coefficients."""
    path = ROOT / "tests/fixtures/model_v1.json"
    stored = json.loads(path.read_text())
    rows = pd.DataFrame({"zone": ["north", None, "mars"], "a": [0.5, -999, 2]})
    x = pd.DataFrame(0.0, range(3), stored["feature_names"]).assign(
        a=[0.5, stored["fills"]["a"], 2]
    )
    x.loc[0, "zone=north"] = x.loc[1, "zone=(missing)"] = 1
    probabilities = 1 / (
        1 + np.exp(-(x.to_numpy() @ np.transpose(stored["coefficients"]) + stored["intercepts"]))
    )
    actual = noiseridge.predict(rows, model=path)
    assert_close(actual.predictions, probabilities / probabilities.sum(axis=1, keepdims=True))
    assert actual.labels == [stored["labels"][index] for index in probabilities.argmax(axis=1)]
    migrated = json.loads(noiseridge.Model.model_validate(stored).model_dump_json())
    assert migrated.items() >= (stored | {"version": 3, "link": "one_vs_rest"}).items()


def test_version_2_model_predictions_are_unchanged():
    """The fixture must never be regenerated. The expected values come from its parameters."""
    stored = json.loads((ROOT / "tests/fixtures/model_v2.json").read_text())
    covariance, scales = (np.array(stored["imputation"][key]) for key in ("covariance", "scales"))
    means = np.array(list(stored["fills"].values()))
    observed = ([0.3, 1] - means[1:]) / scales[1:]
    imputed = means[0] + scales[0] * covariance[0, 1:] @ np.linalg.solve(
        covariance[1:, 1:], observed
    )
    x = np.array([[imputed, 0.3, 1, 1, 0], [40.5, 0.2, 0, 0, 1]])
    expected = softmax(x @ np.transpose(stored["coefficients"]) + stored["intercepts"], axis=1)

    header = "a;share;flag;zone\n"
    actual = post_file("predict", f"{header};30%;true;north\n40,5;20%;false;south\n", model=stored)
    assert_close(actual["predictions"], expected)
    for row, code in (("1.500;30%", "ambiguous_number"), ("50;30", "unit_differs")):
        response = send_file("predict", f"{header}{row};true;north\n", model=stored)
        assert assert_problem(response)["code"] == code
    migrated = noiseridge.Model.model_validate(stored).model_dump(mode="json")
    assert migrated == stored | {"version": 3, "missing_effects": None, "residual_quantiles": None}


def test_version_3_model_predictions_are_unchanged():
    """The fixture must never be regenerated. The expected values come from its parameters."""
    stored = json.loads((ROOT / "tests/fixtures/model_v3.json").read_text())
    covariance, scales = (np.array(stored["imputation"][key]) for key in ("covariance", "scales"))
    slope = scales[0] / scales[1] * covariance[0, 1] / covariance[1, 1]
    imputed = stored["fills"]["a"] + slope * (6 - stored["fills"]["b"])
    expected = np.array([[imputed, 6, 1, 0], [35, 4, 0, 0]]) @ np.transpose(stored["coefficients"])
    expected += stored["intercepts"]
    expected += [stored["missing_effects"]["a"], stored["missing_effects"]["zone"]]

    actual = post_file("predict", "a,b,zone\n,6,north\n35,4,\n", model=stored, interval=0.9)
    assert_close(actual["predictions"], expected)
    (quantiles,) = stored["residual_quantiles"]
    for bound in ("lower", "upper"):
        # The rows are in the second and the first bin, and 0.9 is the eighth coverage.
        assert_close(actual[bound], expected + np.array(quantiles[bound])[[1, 0], 7:8])
    assert noiseridge.Model.model_validate(stored).model_dump(mode="json").items() >= stored.items()


def test_peak_memory_does_not_grow_with_row_count(tmp_path, monkeypatch):
    monkeypatch.setattr("noiseridge.tables.formats.delimited._CHUNK_BYTES", 2**16)
    (tmp_path / "model.json").write_text(MODEL.model_dump_json())

    def measure_peak_memory(copy_count):
        header, _, rows = FRAME_WITH_ZONE.to_csv(index=False).partition("\n")
        (tmp_path / "new.csv").write_text(f"{header}\n{rows * copy_count}")
        tracemalloc.start()
        main(
            [
                "predict",
                *(str(tmp_path / name) for name in ("model.json", "new.csv")),
                "-o",
                str(tmp_path / "out.csv"),
            ]
        )
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    assert 2 * measure_peak_memory(10_000) > measure_peak_memory(100_000)
    assert_close(pd.read_csv(tmp_path / "out.csv").price[-8:], EXPECTED_PREDICTIONS[:, 0])


def test_large_response_is_spooled_to_disk(monkeypatch):
    monkeypatch.setattr("noiseridge.api.responses._MAX_IN_MEMORY_BYTES", 20)
    assert_close(
        post_file("predict", FRAME_WITH_ZONE.to_csv(), model=STORED_MODEL)["predictions"],
        EXPECTED_PREDICTIONS,
    )


def test_command_writes_no_output_on_error_and_handles_closed_pipe(tmp_path):
    (tmp_path / "model.json").write_text(MODEL.model_dump_json())
    pd.concat([FRAME_WITH_ZONE] * 20_000).to_csv(tmp_path / "long.csv")
    FRAME_WITH_ZONE.replace(7, "seven").to_csv(tmp_path / "invalid.csv")
    command = f"{BIN}/noiseridge predict model.json"
    script = f"{command} invalid.csv; {command} long.csv | head -n 1"
    process = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert process.stdout == "price\n"
    assert "--missing-values" in process.stderr
    assert "Error" not in process.stderr
