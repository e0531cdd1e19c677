"""A long call shows its progress in a terminal or a notebook, and nowhere else."""

import io
import threading
import time
from dataclasses import replace

import pytest

import noiseridge
from noiseridge.operations.registry import OPERATIONS
from tests.service import wait_until


class Terminal(io.StringIO):
    def isatty(self):
        return True


class NotebookStream(io.StringIO):
    __module__ = "ipykernel.iostream"


def run_slow_call(stream, wait, monkeypatch, delay_seconds=0, **options):
    """Call an operation that first runs `wait`, with `stream` as both standard streams."""
    operation = OPERATIONS["svd"]

    def execute(*arguments):
        wait()
        return operation.execute(*arguments)

    with monkeypatch.context() as patch:
        patch.setitem(OPERATIONS, "svd", replace(operation, execute=execute))
        patch.setattr("noiseridge.presentation.progress._DELAY_SECONDS", delay_seconds)
        patch.setenv("TERM", "xterm")
        patch.setattr("sys.stderr", stream)
        patch.setattr("sys.stdout", stream)
        noiseridge.svd([[1.0], [2.0]], **options)
    assert not any(isinstance(thread, threading.Timer) for thread in threading.enumerate())
    return stream.getvalue()


@pytest.mark.parametrize(
    ("stream_type", "erasure"), [(Terminal, "\x1b[2K"), (NotebookStream, " \r")]
)
def test_progress_is_shown_and_then_erased(stream_type, erasure, monkeypatch):
    stream = stream_type()
    output = run_slow_call(
        stream, lambda: wait_until(lambda: "computing" in stream.getvalue()), monkeypatch
    )
    assert output.endswith(erasure)


@pytest.mark.parametrize(
    ("stream_type", "options"),
    [(io.StringIO, {}), (Terminal, {"progress": False}), (Terminal, {"delay_seconds": 600})],
)
def test_nothing_is_printed_otherwise(stream_type, options, monkeypatch):
    assert run_slow_call(stream_type(), lambda: time.sleep(0.3), monkeypatch, **options) == ""
