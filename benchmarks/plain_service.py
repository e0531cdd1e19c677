"""The peer service, which implements the operations with FastAPI, pandas and scikit-learn."""

import json
from tempfile import NamedTemporaryFile
from typing import Annotated, Any

import numpy as np
import pandas as pd
import polars as pl
from fastapi import FastAPI, Form, Request, Response, UploadFile
from fastridge import RidgeLOOCV
from pydantic import BaseModel, ConfigDict
from sklearn.datasets import load_svmlight_file
from sklearn.decomposition import PCA
from sklearn.linear_model import (
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
    RidgeCV,
)

from benchmarks.plain_training import predict_frame, train

app = FastAPI()


class Data(BaseModel):
    x: list[list[float]]
    y: list[float]


class JsonRequest(BaseModel):
    model_config = ConfigDict(extra="allow")
    data: Data


@app.get("/healthz")
def check_health() -> str:
    return "ok"


@app.post("/v1/predict/upload/csv")
def predict(file: UploadFile, options: Annotated[str, Form()]) -> Response:
    predictions = predict_frame(pd.read_csv(file.file), json.loads(options)["model"])
    return Response(predictions.to_csv(index=False), media_type="text/csv")


@app.post("/v1/{operation}")
def handle_json(operation: str, request: JsonRequest) -> dict[str, Any]:
    x, y = np.array(request.data.x), np.array(request.data.y)
    return OPERATIONS[operation](x, y, **request.model_extra)


@app.post("/v1/{operation}/upload")
def handle_upload(
    operation: str, file: UploadFile, options: Annotated[str, Form()]
) -> dict[str, Any]:
    settings = json.loads(options)
    if file.filename.endswith(".svm"):
        return OPERATIONS[operation](*load_svmlight_file(file.file), **settings)
    frame = (pd.read_csv if file.filename.endswith(".csv") else pd.read_parquet)(file.file)
    target = settings.pop("target")
    y = frame[target].to_numpy()
    return OPERATIONS[operation](frame.drop(columns=target).to_numpy(), y, **settings)


@app.post("/floor/{data_format}")
async def receive_and_parse(data_format: str, request: Request) -> int:
    """Return the row count. The time that this takes is a lower bound for any operation."""
    with NamedTemporaryFile() as file:
        async for chunk in request.stream():
            file.write(chunk)
        file.flush()
        return len((pl.read_csv if data_format == "csv" else pl.read_parquet)(file.name))


def serialize_fit(model, divisors=1):
    """Return the parameters of `model`, which was fitted to the features divided by `divisors`."""
    coefficients = model.coef_.ravel() / divisors
    return {
        "intercept": float(np.ravel(model.intercept_)[0]),
        "coefficients": coefficients.tolist(),
    }


def draw_noisy_copies(x, y, noise, copy_count):
    """Return `copy_count` stacked copies of `x` with noise applied, and the matching targets."""
    rng, z = np.random.default_rng(0), np.tile(x, (copy_count, 1))
    if noise["kind"] == "dropout":
        z *= (rng.random(z.shape) >= noise["rate"]) / (1 - noise["rate"])
    elif noise["kind"] == "multiplicative":
        z *= rng.normal(1, noise["sigma"], z.shape)
    else:
        z += rng.normal(0, noise["sigma"], z.shape)
    return z, np.tile(y, copy_count)


def equivalence(x, y, noise, simulation):
    strength = noise["rate"] / (1 - noise["rate"]) if "rate" in noise else noise["sigma"] ** 2
    divisors = 1 if noise["kind"] == "additive" else np.sqrt((x**2).mean(axis=0))
    model = Ridge(len(x) * strength).fit(x if noise["kind"] == "additive" else x / divisors, y)
    response = {
        "ridge": serialize_fit(model, divisors),
        "ols": serialize_fit(LinearRegression().fit(x, y)),
    }
    if copy_count := simulation.get("copies"):
        response["noisy"] = serialize_fit(
            LinearRegression().fit(*draw_noisy_copies(x, y, noise, copy_count))
        )
    return response


def ridge(x, y, penalty):
    return {"ridge": serialize_fit(Ridge(len(x) * penalty["lambda"]).fit(x, y))}


def path(x, y, kind, levels, library, cv=None):
    """Return the best fit by leave-one-out, which is these libraries' fastest cross-validation."""
    alphas = len(x) * np.array(levels)
    if library == "fastridge":
        model = RidgeLOOCV(alphas=alphas, normalize=False)
        model.fit(x, y)
        return {"best": {"fit": serialize_fit(model)}}
    model = RidgeCV(alphas).fit(x, y)
    return {"best": {"fit": serialize_fit(model), "loo_mse": -model.best_score_}}


def svd(x, y, include_u=True, scaling="none"):
    if not include_u:
        model = PCA().fit(x)
        return {
            "singular_values": model.singular_values_.tolist(),
            "v": model.components_.T.tolist(),
        }
    u, d, vt = np.linalg.svd(x, full_matrices=False)
    return {"u": u.tolist(), "singular_values": d.tolist(), "v": vt.T.tolist()}


def decomposition(x, y, penalty):
    u, d, _ = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    shrinkage, projections = d**2 / (d**2 + len(x) * penalty["lambda"]), u.T @ (y - y.mean())
    fitted = y.mean() + u @ (shrinkage * projections)
    return {
        "shrinkage": shrinkage.tolist(),
        "fitted": fitted.tolist(),
        "ols_fitted": (y.mean() + u @ projections).tolist(),
        "residuals": (y - fitted).tolist(),
        "leverage": (1 / len(x) + u**2 @ shrinkage).tolist(),
    }


def attenuation(x, y, noise):
    original, covariance = LinearRegression().fit(x, y), np.cov(x, rowvar=False, bias=True)
    matrix = np.linalg.solve(covariance + noise["sigma"] ** 2 * np.eye(len(covariance)), covariance)
    attenuated = {"coefficients": (matrix @ original.coef_).tolist()}
    return {
        "original": serialize_fit(original),
        "attenuated": attenuated,
        "matrix": matrix.tolist(),
    }


def correction(x, y, error):
    """Return the method-of-moments coefficients b, and their sandwich standard errors.

    z is the centered `x`, and n is the row count.
    """
    z, n, variances = x - x.mean(axis=0), len(x), np.square(error["sigma"])
    scatter = z.T @ z - (n - 1) * np.diag(variances)
    inverse, b = np.linalg.inv(scatter), np.linalg.solve(scatter, z.T @ y)
    leverage = 1 / n + ((z @ np.linalg.inv(z.T @ z)) * z).sum(axis=1)
    residuals = (y - y.mean() - z @ b) / (1 - leverage)
    scores = z * residuals[:, None] + (n - 1) / n * variances * b
    errors = np.sqrt(np.diag(inverse @ (scores.T @ scores) @ inverse))
    corrected = {"coefficients": b.tolist(), "standard_errors": errors.tolist()}
    return {"naive": serialize_fit(LinearRegression().fit(x, y)), "corrected": corrected}


def summary(x, y):
    table = np.column_stack([x, y])
    scatter = np.cov(table, rowvar=False, bias=True) * len(x)
    return {"rows": len(x), "means": table.mean(axis=0).tolist(), "scatter": scatter.tolist()}


def glm(x, y, family, noise, simulation):
    model = LogisticRegression(alpha=0) if family == "binomial" else PoissonRegressor(alpha=0)
    return {
        "exact": serialize_fit(model.fit(*draw_noisy_copies(x, y, noise, simulation["copies"])))
    }


OPERATIONS = {
    function.__name__: function
    for function in (
        equivalence,
        ridge,
        path,
        svd,
        decomposition,
        attenuation,
        correction,
        summary,
        glm,
        train,
    )
}
