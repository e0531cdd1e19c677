"""Synthetic data sets, and the HTTP requests that carry them.

A `shape` is (row_count, feature_count), optionally followed by a `variant` of `generate_table`.
A `data_format` is "json", "csv" or "parquet".
"""

import io
import json
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import orjson
import pandas as pd
import polars as pl

BOUNDARY = "5f0c1b7e9a2d4c68b3e17d904a6f82c5"  # This is as long as those of httpx and requests.
MULTIPART_HEADERS = {"Content-Type": f"multipart/form-data; boundary={BOUNDARY}"}
MULTIPART_SUFFIX = f"\r\n--{BOUNDARY}--\r\n".encode()


class Request(NamedTuple):
    """An HTTP request. It is a GET if `body` is None, and otherwise a POST."""

    route: str
    body: object = None
    headers: dict | None = None


@lru_cache(maxsize=1)
def generate_table(row_count, feature_count, variant=None):
    """Return a DataFrame of correlated features and a target `y`, rounded to six decimals.

    `variant` may be "ill-conditioned", "500 targets", "binomial" or "poisson".
    """
    rng = np.random.default_rng([row_count, feature_count])
    x = (
        rng.normal(size=(row_count, feature_count))
        + rng.normal(0, 0.5, (row_count, 1))
        + rng.normal(0, 0.3, feature_count)
    )
    if variant == "ill-conditioned":
        x[:, 1::2] = x[:, ::2] + 1e-3 * x[:, 1::2]
    if variant == "500 targets":
        signals = x @ rng.normal(size=(feature_count, 500)) / np.sqrt(feature_count)
        y = signals + rng.normal(size=(row_count, 500)) * np.geomspace(0.3, 30, 500)
        return pd.DataFrame(x).add_prefix("x").join(pd.DataFrame(y).add_prefix("y")).round(6)
    signal = x @ rng.normal(size=feature_count) / np.sqrt(feature_count)
    targets_by_family = {
        "binomial": (signal + rng.logistic(size=row_count) > 0).astype(float),
        "poisson": rng.poisson(np.exp(signal / 2)).astype(float),
    }
    y = targets_by_family.get(variant, signal + rng.normal(size=row_count))
    return pd.DataFrame(x).add_prefix("x").assign(y=y).round(6)


@lru_cache(maxsize=3)
def encode_table(shape, data_format):
    """Return the bytes of the table of `shape` in `data_format`."""
    frame, buffer = generate_table(*shape), io.BytesIO()
    if data_format == "json":
        values = frame.to_numpy()
        data = {"x": values[:, :-1].copy(), "y": values[:, -1].copy()}
        return orjson.dumps(data, option=orjson.OPT_SERIALIZE_NUMPY)
    if data_format == "csv":
        pl.from_pandas(frame).write_csv(buffer)
    else:
        frame.to_parquet(buffer)
    return buffer.getvalue()


def build_multipart_prefix(extension, options):
    """Return the part of a multipart body that precedes the content of the file."""
    header = f"--{BOUNDARY}\r\nContent-Disposition: form-data"
    return (
        f'{header}; name="options"\r\n\r\n{json.dumps(options)}\r\n'
        f'{header}; name="file"; filename="t.{extension}"\r\n\r\n'
    ).encode()


def build_upload(route, extension, content, options):
    body = build_multipart_prefix(extension, options) + content + MULTIPART_SUFFIX
    return Request(route, body, MULTIPART_HEADERS)


def build_request(operation, shape, data_format, options):
    """Return the Request that runs `operation` on the table of `shape`."""
    content = encode_table(shape, data_format)
    if data_format == "json":
        body = orjson.dumps({"data": orjson.Fragment(content), **options})
        return Request(f"/v1/{operation}", body, {"Content-Type": "application/json"})
    return build_upload(f"/v1/{operation}/upload", data_format, content, {"target": "y"} | options)
