"""The requests against which the memory estimate is calibrated."""

import io
from functools import partial

import numpy as np
import orjson
import polars as pl
from scipy import sparse


def build_table(row_count, feature_count, *, target="number", level_counts=(), missing=0.0):
    """Return a data frame of correlated features, text categories and a target `y`.

    `target` is "number", "count", or a number of classes.
    """
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, feature_count)) + rng.normal(0, 0.5, (row_count, 1))
    signal = x @ rng.normal(size=feature_count) / np.sqrt(feature_count)
    y = signal + rng.normal(size=row_count)
    if target == "count":
        y = rng.poisson(np.exp(signal / 2))
    elif target != "number":
        y = np.char.add("c", (y.argsort().argsort() * target // row_count).astype(str))
    x[rng.random(x.shape) < missing] = np.nan
    categories = {
        f"category{index}": np.char.add("l", rng.integers(count, size=row_count).astype(str))
        for index, count in enumerate(level_counts)
    }
    frame = pl.DataFrame(x.round(3), schema=[f"x{index}" for index in range(feature_count)])
    return frame.fill_nan(None).hstack(pl.DataFrame({**categories, "y": y}))


def encode_csv(options, *shape, **table_options):
    """Return the options of an upload, and the content of its file."""
    buffer = io.BytesIO()
    table = build_table(*shape, **table_options)
    table.write_csv(buffer)
    categorical = [name for name in table.columns if name.startswith("category")]
    return {"target": "y", "categorical": categorical, **options}, buffer.getvalue()


def encode_parquet(options, *shape):
    buffer = io.BytesIO()
    build_table(*shape).write_parquet(buffer)
    return {"target": "y", **options}, buffer.getvalue()


def encode_json(options, *shape, target_count=1):
    """Return a JSON request, and None for its file."""
    values = build_table(shape[0], shape[1] + target_count - 1).to_numpy(order="c")
    x, y = values[:, :-target_count].copy(), values[:, -target_count:].squeeze().copy()
    return {"data": {"x": x, "y": y}, **options}, None


def encode_sparse(options, row_count, feature_count, row_length, class_count):
    rng = np.random.default_rng(0)
    x = sparse.random_array(
        (row_count, feature_count), density=row_length / feature_count, format="csr", rng=rng
    )
    ranks = (x @ rng.normal(size=feature_count)).argsort().argsort()
    fields = {"indptr": x.indptr, "indices": x.indices, "values": x.data.round(2)}
    labels = [f"c{index}" for index in ranks * class_count // row_count]
    return {"data": {"sparse": {"columns": feature_count, **fields}, "y": labels}, **options}, None


def serialize_request(request):
    return orjson.dumps(request, option=orjson.OPT_SERIALIZE_NUMPY)


RIDGE = {"penalty": {"lambda": 0.1}}
DROPOUT = {"noise": {"kind": "dropout", "rate": 0.2}}
ADDITIVE = {"noise": {"kind": "additive", "sigma": 0.5}}
ERROR = {"error": {"sigma": {"x0": 0.2}}}
TWO_LAMBDAS = {"tune": "ridge", "levels": [0.01, 1]}
POISSON = {"family": "poisson"}
TWO_COPIES = {"simulation": {"copies": 2}}  # An explicit count prevents skipping.
NO_SIMULATION = {"simulation": {"enabled": False}}


def _make_case(operation, label, encode, options, *shape, **table_options):
    dimensions = f"{shape[0]:,} x {shape[1]:,}"
    return f"{operation}, {label}, {dimensions}", (
        operation,
        partial(encode, options, *shape, **table_options),
    )


def _use_folds(fold_count):
    return {"cv": {"folds": fold_count}}


# Each label maps to an operation, and to a function that returns its request and its file.
CASES = dict(
    [
        _make_case("summary", "CSV", encode_csv, {}, 300_000, 30),
        _make_case("summary", "Parquet", encode_parquet, {}, 300_000, 30),
        _make_case("summary", "CSV", encode_csv, {}, 20_000, 500),
        _make_case("ridge", "JSON", encode_json, RIDGE, 200_000, 30),
        _make_case("ridge", "CSV", encode_csv, RIDGE, 5000, 1000),
        _make_case("svd", "CSV", encode_csv, {"include_u": False}, 2000, 1000),
        _make_case("svd", "with U", encode_csv, {}, 100_000, 50),
        _make_case("decomposition", "CSV", encode_csv, RIDGE, 100_000, 50),
        _make_case("attenuation", "CSV", encode_csv, ADDITIVE, 2000, 1000),
        _make_case("equivalence", "dropout", encode_csv, DROPOUT | TWO_COPIES, 3000, 700),
        _make_case("equivalence", "additive", encode_csv, ADDITIVE | TWO_COPIES, 200, 800),
        _make_case("equivalence", "no simulation", encode_csv, DROPOUT | NO_SIMULATION, 400, 8000),
        _make_case("path", "CSV", encode_csv, {"kind": "ridge"}, 3000, 1000),
        _make_case("train", "default", encode_csv, {}, 300_000, 30),
        _make_case("train", "default", encode_csv, {}, 6000, 780),
        _make_case("train", "default", encode_json, {}, 400, 8000),
        _make_case("train", "300 targets", encode_json, {}, 10_000, 100, target_count=300),
        _make_case("train", "10 folds", encode_csv, _use_folds(10), 6000, 780),
        _make_case("train", "10 folds", encode_csv, _use_folds(10), 30_000, 300),
        _make_case("train", "100 folds", encode_csv, _use_folds(100), 5000, 250),
        _make_case("train", "10 folds", encode_json, _use_folds(10), 300, 5000),
        _make_case("train", "1,000 levels", encode_csv, {}, 50_000, 5, level_counts=[1000]),
        _make_case("train", "2 x 700 levels", encode_csv, {}, 200_000, 5, level_counts=[700, 700]),
        _make_case(
            "train",
            "2 x 400 levels, 10 folds",
            encode_csv,
            _use_folds(10),
            50_000,
            5,
            level_counts=[400, 400],
        ),
        _make_case("train", "fill", encode_csv, {"missing": "fill"}, 10_000, 300, missing=0.1),
        _make_case("train", "fill", encode_csv, {"missing": "fill"}, 100_000, 30, missing=0.1),
        _make_case("train", "2 classes", encode_csv, TWO_LAMBDAS, 100_000, 40, target=2),
        _make_case("train", "2 classes", encode_csv, TWO_LAMBDAS, 3000, 800, target=2),
        _make_case("train", "2 classes", encode_csv, TWO_LAMBDAS, 300, 8000, target=2),
        _make_case("train", "2 classes, dropout", encode_csv, DROPOUT, 30_000, 100, target=2),
        _make_case("train", "50 classes", encode_csv, TWO_LAMBDAS, 20_000, 10, target=50),
        _make_case(
            "train",
            "Poisson, 500 levels",
            encode_csv,
            POISSON | TWO_LAMBDAS,
            100_000,
            5,
            target="count",
            level_counts=[500],
        ),
        _make_case(
            "train",
            "Poisson, dropout, 200 levels",
            encode_csv,
            POISSON | DROPOUT,
            20_000,
            5,
            target="count",
            level_counts=[200],
        ),
        _make_case(
            "train",
            "sparse",
            encode_sparse,
            TWO_LAMBDAS,
            20_000,
            200_000,
            row_length=80,
            class_count=2,
        ),
        _make_case(
            "train",
            "sparse, 10 classes",
            encode_sparse,
            RIDGE,
            5000,
            100_000,
            row_length=40,
            class_count=10,
        ),
        _make_case("glm", "Poisson", encode_csv, POISSON | DROPOUT, 50_000, 50, target="count"),
        _make_case("glm", "Poisson", encode_csv, POISSON | DROPOUT, 3000, 500, target="count"),
        _make_case("correction", "CSV", encode_csv, ERROR, 4000, 800),
        _make_case(
            "correction", "Poisson", encode_csv, POISSON | ERROR, 100_000, 30, target="count"
        ),
        _make_case("correction", "600 levels", encode_csv, ERROR, 10_000, 5, level_counts=[600]),
    ]
)
