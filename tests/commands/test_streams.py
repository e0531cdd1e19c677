"""The commands in shell pipelines, with closed streams, and under signals."""

import json
import os
import signal
import subprocess
import sys

import pytest

from noiseridge.cli import _build_parser, main
from tests.service import BIN, EXAMPLES

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="These tests use bash and /dev.")

DATA = EXAMPLES / "tiny.csv"


def run_shell(script, directory):
    environment = {**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}", "DATA": str(DATA)}
    return subprocess.run(
        ["bash", "-c", script], cwd=directory, env=environment, capture_output=True, timeout=60
    )


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.json"
    main(["train", str(DATA), "--target", "y", "-o", str(path)])
    return path


@pytest.mark.parametrize(
    "script",
    [
        "gzip < $DATA | noiseridge train - --target y -o -",
        "cat $DATA | noiseridge train /dev/stdin --target y 2>&-",
        # The offset of standard input is kept, which shows that the file is not opened again.
        "(echo x,y; cat $DATA) > long; (read; noiseridge train /dev/stdin --target y) < long",
        "mkfifo fifo; cat $DATA > fifo & noiseridge train fifo --target y <&-",
    ],
)
def test_piped_input_gives_the_same_model(script, model_path, tmp_path):
    assert run_shell(script, tmp_path).stdout == model_path.read_bytes()


def test_predict_reads_two_pipes_and_appends_to_a_log(model_path, tmp_path):
    main(["predict", str(model_path), str(DATA), "-o", str(tmp_path / "expected")])
    command = f"noiseridge predict <(cat {model_path}) <(cat $DATA)"
    script = f"echo first > log; {command} -o /dev/stdout >> log; {command} -o /dev/fd/3 3>> log"
    run_shell(script, tmp_path)
    assert (tmp_path / "log").read_text() == "first\n" + 2 * (tmp_path / "expected").read_text()


def test_error_names_a_pipe_as_it_was_given(tmp_path):
    result = run_shell("noiseridge predict /dev/fd/7 $DATA 7< <(echo text)", tmp_path)
    assert result.stderr.startswith(b"noiseridge: /dev/fd/7 is not valid JSON")


@pytest.mark.parametrize(("redirection", "cause"), [(">&-", "is closed"), ("> /dev/full", "space")])
def test_unwritable_output_gives_one_line(redirection, cause, tmp_path):
    result = run_shell(f"noiseridge summarize $DATA --target y {redirection}", tmp_path)
    [line] = result.stderr.decode().splitlines()
    assert result.returncode == 1 and cause in line


def test_output_file_needs_no_standard_stream(model_path, tmp_path):
    result = run_shell("noiseridge train $DATA --target y -o model <&- >&- 2>&-", tmp_path)
    assert result.returncode == 0
    assert json.loads((tmp_path / "model").read_text()) == json.loads(model_path.read_text())


def test_sigterm_leaves_no_partial_file(model_path, tmp_path):
    program = """
import os, signal
from noiseridge.cli import main
os.fsync = lambda descriptor: signal.raise_signal(signal.SIGTERM)
main()
"""
    arguments = ["predict", model_path, DATA, "-o", tmp_path / "predictions.csv"]
    result = subprocess.run([sys.executable, "-c", program, *arguments], timeout=60)
    assert result.returncode == 128 + signal.SIGTERM
    assert list(tmp_path.iterdir()) == []


def test_cluster_rejects_a_pipe():
    with pytest.raises(SystemExit, match="cannot read a pipe"):
        main(["summarize", os.devnull, "--target", "y", "--scheduler", "tcp://127.0.0.1:1"])


@pytest.mark.parametrize(("value", "port"), [("tcp://10.0.0.7:80", 8000), ("9001", 9001)])
def test_port_variable_of_kubernetes_is_ignored(value, port, monkeypatch):
    monkeypatch.setenv("NOISERIDGE_PORT", value)
    assert _build_parser("serve").parse_args(["serve"]).port == port
