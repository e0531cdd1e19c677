"""`noiseridge summarize`, run locally and on a Dask cluster."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
from distributed import Client

from noiseridge.cli import main
from tests.reference import assert_close, fit_normal_equations, make_regression
from tests.service import BIN, find_free_port, get_parameters, post_json, wait_until


def make_frame(row_count):
    x, y = make_regression(row_count, 3)
    zones = np.where(
        np.arange(row_count) < row_count // 2,
        "west",
        np.where(np.arange(row_count) % 2, "east", "mid"),
    )
    return pd.DataFrame(x, columns=list("abc")).assign(zone=zones, y=y)


def run_summarize(files, output, *options):
    main(["summarize", *map(str, files), "--target", "y", "-o", str(output), *options])
    return json.loads(output.read_text())


def assert_summary_matches(summary, frame):
    result = post_json("ridge", data={"summaries": [summary]}, penalty={"alpha": 1})
    x = pd.get_dummies(frame.drop(columns="y"), prefix_sep="=")
    assert result["dataset"]["feature_names"] == list(x)
    assert_close(
        get_parameters(result["ridge"]),
        fit_normal_equations(x.to_numpy(float), frame.y.to_numpy(), np.eye(x.shape[1])),
    )


def test_files_may_differ_in_format_column_order_and_categories(tmp_path):
    frame = make_frame(90)
    frame[:20].to_csv(tmp_path / "1.csv", index=False)
    frame[20:70].to_parquet(tmp_path / "2.parquet", row_group_size=15)
    frame[70:].iloc[:, ::-1].to_csv(tmp_path / "3.csv", index=False, sep=";", decimal=",")
    frame[:0].to_csv(tmp_path / "4.csv", index=False)
    assert_summary_matches(run_summarize(sorted(tmp_path.iterdir()), tmp_path / "out.json"), frame)


@pytest.mark.parametrize(
    ("second_file", "expected_message"),
    [
        ("a,y\n1,2\nx,3\n", r'2.csv: Column "a", line 3'),
        ("a,y\n1,2\n,3\n", "2.csv: Values are missing"),
        ("a,b,y\n1,2,3\n", '2.csv: This file has "b"'),
        ("a,y\nu,1\nv,2\n", '2.csv: Column "a", line 2'),
        ("a,z\n1,2\n", '2.csv: There is no column "y"'),
    ],
)
def test_error_message_names_file(tmp_path, second_file, expected_message):
    (tmp_path / "1.csv").write_text("a,y\n1,2\n3,5\n")
    (tmp_path / "2.csv").write_text(second_file)
    with pytest.raises(SystemExit, match=expected_message):
        run_summarize(sorted(tmp_path.iterdir()), tmp_path / "out.json")
    assert not (tmp_path / "out.json").exists()


def test_output_cannot_overwrite_input(tmp_path):
    (tmp_path / "1.csv").write_text("a,y\n1,2\n")
    with pytest.raises(SystemExit, match="named twice"):
        run_summarize([tmp_path / "1.csv"], tmp_path / "1.csv")


def test_cluster_result_is_identical_after_worker_failure(tmp_path):
    frame, files = make_frame(30_000), [tmp_path / "rows.parquet"]
    frame.to_parquet(files[0], row_group_size=200)
    port = find_free_port()
    address = f"tcp://127.0.0.1:{port}"
    loopback_flags = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:

        def start_process(*command):
            process = stack.enter_context(
                subprocess.Popen(command, stderr=subprocess.DEVNULL, cwd=tmp_path)
            )
            stack.callback(process.kill)
            return process

        start_process(
            sys.executable,
            "-m",
            "distributed.cli.dask_scheduler",
            "--port",
            str(port),
            *loopback_flags,
        )
        worker_command = [sys.executable, "-m", "distributed.cli.dask_worker", address]
        worker_command += ["--no-nanny", "--nthreads", "1", *loopback_flags]
        killed_worker = start_process(*worker_command, "--name", "killed")
        start_process(*worker_command)
        client = stack.enter_context(Client(address, timeout=60, set_as_default=False))
        client.wait_for_workers(2, timeout=60)
        output = tmp_path / "cluster.json"
        flags = ["--target", "y", "-o", output, "--scheduler", address]
        job = start_process(BIN / "noiseridge", "summarize", *files, *flags)

        def is_busy(dask_scheduler):
            return any(w.name == "killed" and w.processing for w in dask_scheduler.workers.values())

        wait_until(lambda: client.run_on_scheduler(is_busy))
        killed_worker.kill()
        assert job.poll() is None
        assert job.wait(120) == 0
    assert json.loads(output.read_text()) == run_summarize(files, tmp_path / "local.json")
    assert_summary_matches(json.loads(output.read_text()), frame)


@pytest.mark.parametrize(
    ("second_file", "expected_message"),
    [("€2,1\n€3,5\n", "mixes"), ("2%,1\n3%,5\n", "mixes")],
    ids=["euros", "percent"],
)
def test_units_must_agree_across_files(tmp_path, second_file, expected_message):
    (tmp_path / "1.csv").write_text("a,y\n$1,2\n$3,5\n$4,1\n")
    (tmp_path / "2.csv").write_text(f"a,y\n{second_file}")
    with pytest.raises(SystemExit, match=f"2.csv: .*line 2.*{expected_message}"):
        run_summarize(sorted(tmp_path.iterdir()), tmp_path / "out.json")


def test_failed_write_preserves_existing_output(tmp_path):
    make_frame(3000).assign(
        **{f"w{k}": np.sin(np.arange(3000) * (k + 1)) for k in range(40)}
    ).to_csv(tmp_path / "rows.csv")
    (tmp_path / "out.json").write_text("earlier")
    command = f"ulimit -f 4 && exec {BIN}/noiseridge summarize rows.csv --target y -o out.json"
    completed = subprocess.run(
        ["bash", "-c", command], cwd=tmp_path, capture_output=True, text=True
    )
    assert completed.returncode == 1
    assert "Traceback" not in completed.stderr
    assert (tmp_path / "out.json").read_text() == "earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.json", "rows.csv"]


def test_sigint_exits_without_traceback(tmp_path):
    os.mkfifo(tmp_path / "rows.csv")
    command = [BIN / "noiseridge", "summarize", "rows.csv", "--target", "y"]
    with (
        subprocess.Popen(
            command,
            cwd=tmp_path,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process,
        (tmp_path / "rows.csv").open("w"),
    ):
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        assert "Traceback" not in process.stderr.read()
