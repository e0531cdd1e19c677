"""A request's data is freed by reference counting alone, however the request ends."""

import gc
import gzip
from contextlib import contextmanager, suppress

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from noiseridge.api.openapi import ROUTES
from noiseridge.core.costs import ComputationCancelledError, active_budget
from noiseridge.core.numerics.parallel import map_in_parallel
from noiseridge.limits import Limits
from noiseridge.refusals import LimitExceededError
from noiseridge.settings import Settings
from noiseridge.temporary_files import TemporaryFile
from tests.service import EXAMPLES, get_client, to_json

CONTENT = (EXAMPLES / "tiny.csv").read_bytes()
DROPOUT = {"kind": "dropout", "rate": 0.2}
DATA_TYPES = (np.ndarray, bytearray, TemporaryFile, pl.DataFrame, pl.Series, pa.Table)
ERRORS = {
    "cancelled": ComputationCancelledError,
    "rejected": lambda: LimitExceededError("too_much_memory", "The limit was exceeded."),
}


class FailingLimits(Limits):
    """Limits that raise `make_error()` once `max_check_count` cancellation checks have passed."""

    check_count = 0
    max_check_count = float("inf")

    @property
    def cancelled(self):
        if active_budget.get(None) is self:
            self.check_count += 1
            if self.check_count > self.max_check_count:
                raise self.make_error()
        return False

    @cancelled.setter
    def cancelled(self, value):
        pass


@contextmanager
def assert_no_data_in_cycles():
    gc.freeze()  # The collection then scans only new objects, which is much faster.
    gc.disable()
    try:
        yield
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()
        referents = gc.get_referents(*gc.garbage)
        assert not [type(item) for item in referents if isinstance(item, DATA_TYPES)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.unfreeze()
        gc.enable()


def assert_request_frees_data(send_request, monkeypatch):
    """Check a request that succeeds, and then fails early, halfway and at its last check."""
    limits = FailingLimits()
    monkeypatch.setattr(Settings, "create_limits", lambda _: limits)
    assert send_request().status_code == 200  # This also resolves the lazy imports.
    limits.check_count = 0
    with assert_no_data_in_cycles():
        send_request()
    total_count = limits.check_count
    for limits.make_error in ERRORS.values():
        for limits.max_check_count in {0, total_count // 2, total_count - 1}:
            limits.check_count = 0
            # The test client raises AssertionError if a cancelled request has no response.
            with assert_no_data_in_cycles(), suppress(AssertionError):
                send_request()
            assert limits.check_count > limits.max_check_count or total_count == 0


@pytest.mark.parametrize("route", ROUTES, ids=lambda route: route.path)
def test_every_route_frees_its_data(route, monkeypatch):
    text = to_json(route.example)
    if route.is_upload:
        body = {"files": {"file": ("data", CONTENT), "options": (None, text)}}
    else:
        body = {"content": text}
    assert_request_frees_data(lambda: get_client().http.post(route.path, **body), monkeypatch)


@pytest.mark.parametrize("class_count", [2, 3])
def test_classifier_tuning_frees_its_data(class_count, monkeypatch):
    x = np.random.default_rng(0).normal(size=(30, 2))
    labels = [f"class {index % class_count}" for index in range(len(x))]
    options = {"tune": "dropout", "levels": [0.1, 0.3], "cv": {"folds": 2}}
    assert_request_frees_data(
        lambda: get_client().send_json("train", x, labels, **options), monkeypatch
    )


@pytest.mark.parametrize(
    ("operation", "options"),
    [
        ("train", {"cv": {"folds": 3}, "missing": "fill"}),
        ("train", {"family": "poisson", "cv": {"folds": 2}, "missing": "mean"}),
        ("path", {"kind": "dropout", "missing": "drop"}),
        ("glm", {"family": "poisson", "noise": DROPOUT, "missing": "drop"}),
    ],
)
def test_mixed_table_frees_its_data(operation, options, monkeypatch):
    rows = [f"{row % 7 or ''},{row**2 % 11},c{row % 5},{row % 4}" for row in range(60)]
    content = gzip.compress("\n".join(["a,b,zone,y", *rows]).encode())
    options = {"target": "y", "categorical": ["zone"], **options}
    assert_request_frees_data(
        lambda: get_client().send_file(operation, content, **options), monkeypatch
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"missing": "fill", "cv": {"folds": 2}},
        {"family": "binomial", "tune": "ridge", "levels": [0.1], "cv": {"folds": 2}},
        {"noise": {"kind": "empirical", "samples": [[1], [-2]], "feature_names": ["a"]}},
    ],
)
def test_category_with_many_levels_frees_its_data(options, monkeypatch):
    rows = [f"{row % 7},c{row % 80},{row % 3}" for row in range(400)]
    content = "\n".join(["a,zone,y", *rows])
    options = {"target": "y", "categorical": ["zone"], **options}
    assert_request_frees_data(
        lambda: get_client().send_file("train", content, **options), monkeypatch
    )


@pytest.mark.parametrize("suffix", ["", "/csv"])
@pytest.mark.parametrize("cell", [1, "1", None], ids=["plain_records", "text_records", "upload"])
def test_served_model_frees_its_rows(cell, suffix, monkeypatch):
    monkeypatch.setattr("noiseridge.operations.predict.predictions._MAX_PREDICTIONS_PER_CHUNK", 2)
    route, options = "/v1/models/example/predict", {"passthrough": ["a"]}
    if cell is None:
        route += "/upload"
        body = {"files": {"file": ("data", CONTENT), "options": (None, to_json(options))}}
    else:
        body = {"json": {"data": {"records": [{"a": cell, "b": 2}] * 6}, **options}}
    assert_request_frees_data(lambda: get_client().http.post(route + suffix, **body), monkeypatch)


def test_invalid_field_frees_the_body():
    client, data = get_client(), {"x": [[1], [2]], "y": [1, 2]}
    with assert_no_data_in_cycles():
        for noise in ({"kind": "additive"}, {"kind": "dropout", "rate": 2}, {"typo": 1}):
            assert client.send_json("equivalence", data=data, noise=noise).status_code == 422
        assert client.send_json("summary", [[1], ["a"]], [1, 2]).status_code == 422
        assert client.send_file("summary", b"a,y\n1,2\n,3\n", target="y").status_code == 422


def test_failed_parallel_tasks_free_their_data():
    def fail(block):
        raise ValueError(len(block))

    with assert_no_data_in_cycles(), suppress(ValueError):
        list(map_in_parallel(fail, (np.ones(3) for _ in range(9))))
