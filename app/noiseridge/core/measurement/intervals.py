"""Confidence intervals of the corrected coefficients.

If the error covariance is known, an interval is the estimate ± t standard errors. A covariance
that is estimated from few replicates is skewed, and a coefficient is a ratio with that estimate in
its denominator. The interval then holds the values b + δ that a test does not reject, as in
Fieller's method. The test accepts δ if

    δ² ≤ t² var(rows) + (t² - z²) var(replicates) + (k sd(replicates) + g |δ|)².

Here z is the normal quantile. The second term matters only with few rows or groups, which cannot
show how the variance splits into its two parts.

The critical value k comes from the chi-squared distribution, and g is the fraction of the
denominator that is lost at that limit. Both differ between the sides. If g ≥ 1, the true features
may have no variance in some direction, and that side is unbounded. For any other feature, only the
part of δ that it shares with the replicated features has that denominator, so g is smaller.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, ndtri, stdtrit

from noiseridge.core.measurement.error import build_symmetric
from noiseridge.core.measurement.influence import InfluenceFunction
from noiseridge.core.measurement.sandwich import SandwichVariance
from noiseridge.core.numerics.arrays import Matrix, Vector


class _VarianceComponents(NamedTuple):
    """Each parameter as a function of independent variance estimates, if errors are normal.

    The matrices have shape (output_count, replicated_feature_count).

    Attributes:
        effects: The signed effect of one standard deviation of each estimate, in standard errors.
        error_ratios: The ratio of that error variance to the variance of the true features,
            times the fraction of the parameter's variance that their coefficients explain.
        df: The degrees of freedom of the estimates, with shape (output_count,).
    """

    effects: Matrix
    error_ratios: Matrix
    df: Vector


def compute_interval_offsets(
    function: InfluenceFunction, variance: SandwichVariance, confidence_level: float
) -> Matrix:
    """Return each interval minus its parameter, with shape (output_count, 2).

    An unbounded side is infinite, and both sides are NaN if the variance is undefined.
    """
    standard_errors, tail = variance.standard_errors, (1 - confidence_level) / 2
    upper: Vector = -stdtrit(variance.df, tail)
    lower = upper
    if function.equations.error.specification.replicates and function.equations.error_scale:
        with np.errstate(all="ignore"):
            components = _decompose_effects(function, standard_errors)
            upper = _invert_test(variance, components, tail)
            lower = _invert_test(variance, components._replace(effects=-components.effects), tail)
    return np.column_stack([-lower * standard_errors, upper * standard_errors])


def _invert_test(
    variance: SandwichVariance, components: _VarianceComponents, tail: float
) -> Vector:
    """Return the smallest positive δ, in standard errors, that is rejected at the level `tail`."""
    t, z = -stdtrit(variance.df, tail), -ndtri(tail)
    effects, error_ratios, df = components
    normal_variance = np.vecdot(effects, effects)
    rows, replicates = _split_variance(variance, normal_variance)
    # Errors with heavy tails give a larger variance, like fewer replicates with normal errors.
    df = df * normal_variance / replicates

    # Each component moves toward the chi-squared limit that raises the coefficient. The relative
    # changes at those limits combine as in the modified large-sample method.
    tail_probabilities = np.where(effects > 0, 1 - tail, tail)
    changes = df[:, None] / chdtri(df[:, None], tail_probabilities) - 1
    squares = (effects * changes) ** 2
    total_squares = squares.sum(axis=1)
    distance = np.sqrt(df / 2 * total_squares / normal_variance * replicates)  # k sd(replicates).
    g = ((squares / total_squares[:, None]) ** 1.5 * changes * error_ratios).sum(axis=1)

    # The smallest positive root of (1 - g²) δ² - 2 linear δ - constant, if there is one.
    constant = t**2 * rows + (t**2 - z**2) * (1 - rows) + distance**2
    linear = g * distance
    denominators = np.sqrt(linear**2 + (1 - g**2) * constant) - linear
    roots = np.where(denominators > 0, constant / denominators, np.inf)
    return np.where(normal_variance > 0, roots, t)


def _split_variance(variance: SandwichVariance, normal_variance: Vector) -> tuple[Vector, Vector]:
    """Return the independent parts of a variance of 1 that are due to rows and to replicates.

    The sandwich is usually too small with few replicates, so `normal_variance` is a lower bound
    on their part.
    """
    _, cross, replicates = np.array(variance[:3]) / variance.standard_errors**2
    # An outlier raises both the error's and the feature's variance, and the two effects cancel.
    # If `replicates` is tiny, `cross` is mostly sampling error and must not increase it.
    net_variance = np.fmin((replicates + cross) ** 2 / replicates, replicates)
    rows = 1 - np.maximum(net_variance, np.minimum(replicates, normal_variance))
    return np.maximum(rows, 0), np.maximum(net_variance, normal_variance)


def _decompose_effects(function: InfluenceFunction, standard_errors: Vector) -> _VarianceComponents:
    """Return the components of tr(G V), where G is a coefficient's gradient with respect to V.

    If the estimated covariance V is Wishart with mean R R', tr(G V) is a sum of independent
    chi-squared variables, whose weights are the eigenvalues of R' G R. Here each entry of G is
    weighted by its own degrees of freedom.
    """
    equations, error = function.equations, function.equations.error
    specification = error.specification
    entries, (left, right) = specification.replicate_entries, specification.replicate_pairs
    size = len(specification.replicated_features)
    df = error.effective_df[entries]
    covariance = build_symmetric(error.covariances[entries], left, right, size)
    deviations = np.sqrt(np.diag(covariance))
    eigenvalues, eigenvectors = np.linalg.eigh(
        np.nan_to_num(covariance / deviations / deviations[:, None])
    )
    # Entries that are estimated from different rows can give negative eigenvalues.
    root = deviations[:, None] * eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))

    # An entry off the diagonal occurs twice in its symmetric matrix.
    gradient = function.covariance_gradient[:, entries] / np.where(left == right, 1, 2)
    gradient *= np.sqrt(2 / df)
    gradient /= np.where(standard_errors > 0, standard_errors, np.inf)[:, None]
    effects, rotations = np.linalg.eigh(
        root.T @ build_symmetric(gradient, left, right, size) @ root
    )

    indices = equations.parameter_indices[specification.replicated_features]
    multipliers = build_symmetric(function.multiplier_sums[entries], left, right, size)
    ratio_matrix = (
        root.T @ (function.inverse_jacobian[np.ix_(indices, indices)] * multipliers) @ root
    )
    shared_fractions = function.compute_explained_fractions(indices)[:, None]
    entry_variances = (gradient * deviations[left] * deviations[right]) ** 2
    return _VarianceComponents(
        effects,
        error_ratios=shared_fractions * (ratio_matrix @ rotations * rotations).sum(axis=1),
        df=entry_variances.sum(axis=1) / (entry_variances @ (1 / df)),
    )
