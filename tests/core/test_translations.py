"""Each penalty translation, verified by fitting with its target library."""

import shutil
import subprocess

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.linear_model import Ridge, SGDRegressor

from tests.reference import (
    assert_close,
    make_noise,
    make_regression,
    normalize_weights,
    scale_features,
)
from tests.service import NO_SIMULATION, call_library

X, Y = make_regression(40, 4)
WEIGHTS = np.linspace(0.5, 4, 40)
NOISES = [
    make_noise("additive", 0.7),
    make_noise("dropout", 0.3),
    make_noise("additive", [1, 0, 2, 0.5]),
]
CASES = [
    (noise, scaling, intercept, weights)
    for noise in NOISES
    for scaling in ("none", "standardize")
    for intercept in (True, False)
    for weights in (None, WEIGHTS)
]


def iter_translated_cases(library):
    """Yield (arguments, z, weights, intercept, coefficients) for each case `library` supports."""
    for noise, scaling, intercept, weights in CASES:
        model = {"scaling": scaling, "intercept": intercept, "data": {"weights": weights}}
        result = call_library("equivalence", X, Y, noise=noise, simulation=NO_SIMULATION, **model)
        if arguments := result["penalty"]["translations"].get(library):
            z, w = scale_features(X, scaling, weights)[0], normalize_weights(40, weights)
            yield arguments, z, w, intercept, result["ridge"]["scaled_coefficients"]


def test_sklearn_translation_reproduces_fit():
    cases = list(iter_translated_cases("sklearn"))
    assert len(cases) == 16
    for arguments, z, w, _, expected in cases:
        divisors = np.array(arguments.pop("column_divisors") or 1)
        assert_close(Ridge(**arguments).fit(z / divisors, Y, w).coef_ / divisors, expected)


def test_sklearn_translation_reproduces_fit_without_rows_of_weight_zero():
    is_kept = np.arange(40) % 3 > 0
    result = call_library("ridge", X, Y, {"weights": WEIGHTS * is_kept}, penalty={"lambda": 2})
    weights = WEIGHTS[is_kept] / WEIGHTS[is_kept].mean()
    model = Ridge(result["penalty"]["translations"]["sklearn"]["alpha"])
    assert_close(model.fit(X[is_kept], Y[is_kept], weights).coef_, result["ridge"]["coefficients"])


def test_statsmodels_translation_reproduces_fit():
    cases = list(iter_translated_cases("statsmodels"))
    assert len(cases) == len(CASES)
    for arguments, z, w, intercept, expected in cases:
        model = sm.WLS(Y, sm.add_constant(z) if intercept else z, w)
        result = model.fit_regularized(alpha=np.array(arguments["alpha"]), L1_wt=arguments["L1_wt"])
        assert_close(result.params[-4:], expected)


def format_r_vector(values):
    return f"c({','.join(map(repr, np.ravel(values).tolist()))})"


def assert_r_fits_match(tmp_path, library, format_call):
    """Compare the R fit of each supported case with ours, and return the number of cases."""
    if (
        not shutil.which("Rscript")
        or subprocess.run(["Rscript", "-e", f"library({library})"]).returncode
    ):
        pytest.skip(f"R with {library} is not installed.")
    cases = list(iter_translated_cases(library.lower()))
    lines = [f"library({library}); y <- {format_r_vector(Y)}"]
    for arguments, z, w, intercept, _ in cases:
        lines.append(f"z <- matrix({format_r_vector(z.T)}, 40); w <- {format_r_vector(w)}")
        lines.append(f'cat(sprintf("%.17g", tail({format_call(arguments, intercept)}, 4)), "\\n")')
    (tmp_path / "fit.R").write_text("\n".join(lines))
    output = subprocess.check_output(["Rscript", tmp_path / "fit.R"], text=True)
    for row, case in zip(output.splitlines(), cases, strict=True):
        assert_close(np.array(row.split(), float), case[-1], 1e-7)
    return len(cases)


def test_glmnet_translation_reproduces_fit(tmp_path):
    def format_call(arguments, _):
        return (
            f"as.numeric(coef(glmnet(z, y, weights=w, alpha={arguments['alpha']}, thresh=1e-20, "
            f"lambda={arguments['lambda']!r}, "
            f"penalty.factor={format_r_vector(arguments['penalty_factor'])}, "
            f"standardize={str(arguments['standardize']).upper()}, "
            f"intercept={str(arguments['intercept']).upper()})))"
        )

    assert assert_r_fits_match(tmp_path, "glmnet", format_call) == len(CASES)


def test_mass_translation_reproduces_fit(tmp_path):
    def format_call(arguments, intercept):
        return f"coef(lm.ridge(y ~ z + {int(intercept)}, lambda={arguments['lambda']!r}))"

    assert assert_r_fits_match(tmp_path, "MASS", format_call) == 5


def make_weight_decay_case():
    result = call_library("ridge", X, Y, penalty={"lambda": 0.3}, scaling="standardize")
    decay = result["penalty"]["translations"]["sgd"]["weight_decay"]
    return scale_features(X, "standardize")[0], decay, result["ridge"]["scaled_coefficients"]


def test_weight_decay_reproduces_fit_in_gradient_descent():
    """This is the update of torch.optim.SGD on the mean squared error, without bias decay."""
    z, decay, expected = make_weight_decay_case()
    learning_rate = 0.1
    coefficients, bias = np.zeros(4), 0.0
    for _ in range(500):
        prediction_gradient = 2 * (z @ coefficients + bias - Y) / len(Y)
        coefficients -= learning_rate * (z.T @ prediction_gradient + decay * coefficients)
        bias -= learning_rate * prediction_gradient.sum()
    assert_close(coefficients, expected)


def test_half_weight_decay_reproduces_fit_in_sklearn_sgd():
    z, decay, expected = make_weight_decay_case()
    regressor = SGDRegressor(alpha=decay / 2, max_iter=5000, tol=None, average=True, random_state=0)
    assert_close(regressor.fit(z, Y).coef_, expected, 5e-3)


def test_correlated_noise_has_no_translation():
    noise = {"kind": "additive", "covariance": np.eye(4) + 0.5}
    result = call_library("equivalence", X, Y, noise=noise, simulation=NO_SIMULATION)
    assert result["penalty"]["translations"] == {}
