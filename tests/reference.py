"""Test data, and reference results computed from the definitions without the package."""

import mpmath
import numpy as np


def make_regression(row_count, feature_count, seed=0):
    """Return x and y, where the columns of x are correlated and differ in mean and scale."""
    rng = np.random.default_rng([seed, row_count, feature_count])
    common_factor = rng.normal(size=(row_count, 1))
    x = rng.normal(size=(row_count, feature_count)) + common_factor / 2
    x = (x + rng.normal(size=feature_count)) * rng.uniform(0.3, 3, feature_count)
    return x, x @ rng.normal(size=feature_count) + rng.normal(2, 1, row_count)


def make_matrix_with_spectrum(row_count, feature_count, values, seed=0):
    rng = np.random.default_rng(seed)
    left, right = (
        np.linalg.qr(rng.normal(size=(k, len(values))))[0] for k in (row_count, feature_count)
    )
    return left * values @ right.T


def make_noise(kind, level):
    return {"kind": kind, "rate" if kind == "dropout" else "sigma": level}


def normalize_weights(row_count, weights=None):
    return np.ones(row_count) if weights is None else np.divide(weights, np.mean(weights))


def scale_features(x, scaling, weights=None):
    """Return the scaled feature_count, their centers and their scales."""
    w = normalize_weights(len(x), weights)
    centers = w @ x / len(x) * (scaling != "none")
    norms = np.sqrt(w @ (x - centers) ** 2)
    scales = {"standardize": norms / np.sqrt(len(x)), "unit_norm": norms}.get(
        scaling, 1 + 0 * norms
    )
    return (x - centers) / scales, centers, scales


def compute_penalty_matrix(noise, z, weights=None):
    if "covariance" in noise:
        return np.array(noise["covariance"], float)
    level = np.broadcast_to(noise.get("sigma", noise.get("rate")), z.shape[1]).astype(float)
    strength = level / (1 - level) if noise["kind"] == "dropout" else level**2
    squares = normalize_weights(len(z), weights) @ z**2 / len(z)
    return np.diag(strength if noise["kind"] == "additive" else strength * squares)


def fit_high_precision(z, y, total_penalty, intercept=True, weights=None):
    """Return [intercept, *coefficients] from the normal equations at 120 digits.

    A ridge of 1e-60 selects the minimum-norm solution.
    """
    with mpmath.workdps(120):
        exact = np.vectorize(mpmath.mpf, otypes=[object])
        z, y, w = exact(z * 1.0), exact(y * 1.0), exact(normalize_weights(len(y), weights))
        means, target_mean = (w @ z / w.sum(), w @ y / w.sum()) if intercept else (0 * z[0], 0)
        z, y = z - means, y - target_mean
        matrix = (
            (z.T * w) @ z + exact(total_penalty * 1.0) + np.eye(len(means)) * mpmath.mpf("1e-60")
        )
        b = mpmath.lu_solve(mpmath.matrix(matrix.tolist()), ((z.T * w) @ y).tolist())
        b = np.array(list(b), object)
        return np.array([target_mean - means @ b, *b], float)


def fit_normal_equations(z, y, total_penalty, intercept=True, weights=None):
    """Return the result of `fit_high_precision` in float64, for well-conditioned data."""
    w = np.ones(len(y)) if weights is None else weights
    means, target_mean = (w @ z / w.sum(), w @ y / w.sum()) if intercept else (0 * z[0], 0)
    centered = z - means
    b = np.linalg.solve(
        (centered.T * w) @ centered + total_penalty, (centered.T * w) @ (y - target_mean)
    )
    return np.array([target_mean - means @ b, *b])


def fit_expected_loss(
    x, y, noise, scaling="none", intercept=True, weights=None, fit=fit_high_precision
):
    z, centers, scales = scale_features(x, scaling, weights)
    w = normalize_weights(len(x), weights)
    scaled_intercept, *b = fit(z, y, len(x) * compute_penalty_matrix(noise, z, w), intercept, w)
    return np.array([scaled_intercept - centers @ (b / scales), *(b / scales)])


def sample_noisy_copies(z, noise, copy_count, rng):
    z = np.tile(z, (copy_count, 1))
    if "covariance" in noise:
        return z + rng.multivariate_normal(0 * z[0], noise["covariance"], len(z))
    if noise["kind"] == "dropout":
        return z * (rng.random(z.shape) >= noise["rate"]) / (1 - np.array(noise["rate"]))
    errors = rng.normal(size=z.shape) * noise["sigma"]
    return z + (errors if noise["kind"] == "additive" else z * errors)


def assert_close(actual, expected, tolerance=1e-10):
    """Assert agreement to `tolerance` times the largest expected magnitude."""
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= tolerance * (np.abs(expected).max() or 1)
