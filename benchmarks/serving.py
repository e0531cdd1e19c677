"""The latency of one row against a model that is served by name.

The peer is this module's `create_peer_app`: FastAPI with a pandas and scikit-learn pipeline.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import numpy as np
import orjson
import pandas as pd
from fastapi import FastAPI
from pydantic import BaseModel
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import noiseridge
from benchmarks.harness import SERVER_COMMANDS, measure_requests, run_command
from benchmarks.payloads import Request
from benchmarks.report import print_heading, print_row

_SPARSE_FEATURE_COUNTS = (10, 400_000)
_NONZERO_COUNT = 10
_TRAINING_ROW_COUNT = 1000
_PIPELINE_VARIABLE = "PEER_PIPELINE"
_PEER_COMMAND = [sys.executable, "-m", "uvicorn", "--factory", "benchmarks.serving:create_peer_app"]


class PeerRequest(BaseModel):
    records: list[dict]


def create_peer_app():
    """Return the peer service, which predicts with the pipeline that the environment names."""
    app, pipeline = FastAPI(), joblib.load(os.environ[_PIPELINE_VARIABLE])

    @app.post("/predict")
    def predict_records(request: PeerRequest):
        return {"predictions": pipeline.predict(pd.DataFrame(request.records)).tolist()}

    return app


def run_serving():
    print_heading("serving", "One row", "ms", "Compared with", "Its ms", "Ratio")
    rng = np.random.default_rng(0)
    table = _make_table(rng)
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        models = {f"sparse{count}": _train_sparse(count, rng) for count in _SPARSE_FEATURE_COUNTS}
        models["table"] = noiseridge.train(
            table, target="y", penalty={"alpha": 1}, scaling="standardize"
        ).model
        spectra = _make_spectra(rng)
        models["spectra"] = noiseridge.train(spectra, spectra.sum(axis=1), missing="fill").model
        command = [*SERVER_COMMANDS["noiseridge"]]
        for name, model in models.items():
            (directory / name).write_text(model.model_dump_json())
            command += ["--model", f"{name}={directory / name}"]
        os.environ[_PIPELINE_VARIABLE] = str(directory / "pipeline")
        joblib.dump(_fit_pipeline(table), directory / "pipeline")
        with run_command(command, 1) as service, run_command(_PEER_COMMAND, 1) as peer:
            _compare_sparse_widths(service)
            _compare_records(service, peer, table.drop(columns="y").head(1).to_dict("records"))
            _compare_variants(service, spectra.iloc[0].to_dict())


def _compare_sparse_widths(service):
    calls = []
    for feature_count in _SPARSE_FEATURE_COUNTS:
        row = {
            "columns": feature_count,
            "indptr": [0, _NONZERO_COUNT],
            "indices": list(range(0, feature_count, feature_count // _NONZERO_COUNT)),
            "values": [1] * _NONZERO_COUNT,
        }
        route = f"/v1/models/sparse{feature_count}/predict"
        calls.append((service, _build_request(route, {"data": {"sparse": row}})))
    narrow, wide = measure_requests(*calls)
    narrow_label, wide_label = (f"{count:,} sparse features" for count in _SPARSE_FEATURE_COUNTS)
    _print_comparison(wide_label, wide, narrow_label, narrow)


def _compare_records(service, peer, records):
    response, peer_response = measure_requests(
        (service, _build_request("/v1/models/table/predict", {"data": {"records": records}})),
        (peer, _build_request("/predict", {"records": records})),
    )
    predictions = [orjson.loads(each.body)["predictions"] for each in (response, peer_response)]
    np.testing.assert_allclose(*map(np.ravel, predictions))
    label = f"A record of {len(records[0])} columns"
    _print_comparison(label, response, "FastAPI and scikit-learn", peer_response)


def _compare_variants(service, record):
    """Compare a complete record with one that has two nulls, and one that asks for an interval."""
    documents = [
        {"data": {"records": [record]}},
        {"data": {"records": [record | dict.fromkeys(list(record)[:2])]}},
        {"data": {"records": [record]}, "interval": 0.9},
    ]
    complete, *variants = measure_requests(
        *((service, _build_request("/v1/models/spectra/predict", each)) for each in documents)
    )
    for label, response in zip(("two nulls", "an interval"), variants, strict=True):
        _print_comparison(f"{len(record)} columns, {label}", response, "A plain record", complete)


def _print_comparison(label, response, other_label, other_response):
    seconds, other_seconds = response.seconds, other_response.seconds
    ratio = f"{other_seconds / seconds:.2f}x"
    print_row(label, f"{1000 * seconds:.2f}", other_label, f"{1000 * other_seconds:.2f}", ratio)


def _build_request(route, document):
    return Request(route, orjson.dumps(document), {"Content-Type": "application/json"})


def _make_table(rng):
    """Return a table with 8 numeric columns, 3 categorical ones, and the target y."""
    table = pd.DataFrame(rng.normal(size=(_TRAINING_ROW_COUNT, 9)), columns=[*"abcdefgh", "y"])
    for level_count in (2, 5, 20):
        levels = [f"level {index}" for index in range(level_count)]
        table[f"category{level_count}"] = rng.choice(levels, _TRAINING_ROW_COUNT)
    return table


def _make_spectra(rng):
    """Return 600 correlated columns."""
    common = rng.normal(size=(_TRAINING_ROW_COUNT, 10)) @ rng.normal(size=(10, 600))
    return pd.DataFrame(common + rng.normal(size=common.shape)).add_prefix("channel")


def _fit_pipeline(table):
    x = table.drop(columns="y")
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    categorical = [name for name in x if name.startswith("category")]
    transformer = make_column_transformer((encoder, categorical), remainder="passthrough")
    return make_pipeline(transformer, StandardScaler(), Ridge(1)).fit(x, table.y)


def _train_sparse(feature_count, rng):
    density = min(_NONZERO_COUNT / feature_count, 0.5)
    x = sparse.random_array((_TRAINING_ROW_COUNT, feature_count), density=density, rng=rng)
    return noiseridge.train(x, rng.normal(size=_TRAINING_ROW_COUNT), penalty={"alpha": 1}).model
