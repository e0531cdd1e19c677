"""The peer's `train` and `predict`, with a choice of library."""

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression, LogisticRegressionCV, RidgeCV
from sklearn.pipeline import make_pipeline


def train(x, y, library, levels=None, noise=None, **_):
    """Return a fitted model. `library` is "sklearn", "copies" or the name of a logistic solver."""
    if library == "copies":
        model = _fit_noisy_copies(x, y, noise["rate"], copy_count=100)
    else:
        model = _make_tuned_estimator(library, np.array(levels), len(y)).fit(x, y)
    coefficients = np.atleast_2d(model.coef_)
    intercepts = np.ravel(model.intercept_)
    return {"model": {"intercepts": intercepts.tolist(), "coefficients": coefficients.tolist()}}


def _make_tuned_estimator(library, levels, row_count):
    if library == "sklearn":
        return RidgeCV(row_count * levels, alpha_per_target=True)
    return LogisticRegressionCV(
        alphas=np.sort(row_count * levels)[::-1],  # Decreasing order is best for warm starts.
        solver=library,
        cv=5,
        scoring="neg_log_loss",
        max_iter=1000,
    )


def _fit_noisy_copies(x, y, rate, copy_count):
    noisy = scipy.sparse.vstack([x] * copy_count, format="csr")
    noisy.data *= (np.random.default_rng(0).random(noisy.nnz) >= rate) / (1 - rate)
    noisy.eliminate_zeros()
    return LogisticRegression(alpha=copy_count, max_iter=1000).fit(noisy, np.tile(y, copy_count))


def predict_frame(frame, model):
    names = model["feature_names"]
    selector = make_column_transformer(("passthrough", names)).fit(frame.head())
    regression = LinearRegression()
    regression.coef_, regression.intercept_ = (
        np.array(model["coefficients"][0]),
        model["intercepts"][0],
    )
    return pd.DataFrame({"y": make_pipeline(selector, regression).predict(frame)})
