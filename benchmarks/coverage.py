"""The coverage of the 95% intervals of `correction`, by simulation of study designs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

import noiseridge

# The arguments of `correction`, and the true coefficients of the leading features.
type Study = tuple[dict[str, Any], list[float]]


def simulate_target(rng: np.random.Generator, predictor: np.ndarray, family: str) -> np.ndarray:
    """Return a target of `family` for the linear `predictor`."""
    if family == "binomial":
        return (rng.random(len(predictor)) < expit(predictor)).astype(float)
    if family == "poisson":
        return rng.poisson(np.exp(predictor)).astype(float)
    return predictor + rng.normal(0, 0.5, len(predictor))


def simulate_replicates(
    rng: np.random.Generator,
    replicated_count: int,
    *,
    row_count: int = 300,
    feature_count: int = 1,
    family: str = "gaussian",
    visit_effect: float = 0,
    has_heavy_tails: bool = False,
) -> Study:
    """Return a study with a second visit for `replicated_count` rows.

    Errors of one visit have correlation 0.6. Only the first feature affects the target.
    """
    true_x = rng.multivariate_normal(
        np.zeros(feature_count), 0.3 + 0.7 * np.eye(feature_count), row_count
    )
    covariance = 0.5 * (0.6 + 0.4 * np.eye(feature_count))
    errors = rng.multivariate_normal(np.zeros(feature_count), covariance, (2, row_count))
    if has_heavy_tails:  # Student's t with 5 degrees of freedom, at the same variance.
        errors *= np.sqrt(3 / rng.chisquare(5, (2, row_count, 1)))
    first, second = true_x + errors
    second[replicated_count:] = np.nan
    slope = 0.5 if family == "poisson" else 1.0
    replicates = {
        f"feature{index}": [f"x{index}", f"x{index + feature_count}"]
        for index in range(1, feature_count + 1)
    }
    arguments = {
        "x": np.hstack([first, second + visit_effect]),
        "y": simulate_target(rng, slope * true_x[:, 0], family),
        "family": family,
        "error": {"replicates": replicates},
    }
    return arguments, [slope, 0][:feature_count]


def simulate_groups(
    rng: np.random.Generator, sizes: list[int], between_fraction: float, family: str = "gaussian"
) -> Study:
    """Return a study in groups of `sizes`, which have `between_fraction` of the true variance."""
    groups = np.repeat(np.arange(len(sizes)), sizes)
    group_x, group_effects = rng.normal(size=(2, len(sizes)))[:, groups]
    row_x, errors = rng.normal(size=(2, len(groups)))
    true_x = between_fraction**0.5 * group_x + (1 - between_fraction) ** 0.5 * row_x
    arguments = {
        "x": (true_x + 0.3 * errors)[:, None],
        "y": simulate_target(rng, true_x + group_effects, family),
        "groups": groups,
        "family": family,
        "error": {"sigma": 0.3},
    }
    return arguments, [1.0]


DESIGNS: dict[str, Callable[[np.random.Generator], Study]] = {
    **{
        f"{count} of 300 rows replicated": partial(simulate_replicates, replicated_count=count)
        for count in (5, 10, 30, 300)
    },
    "150 replicated, visit effect": partial(
        simulate_replicates, replicated_count=150, visit_effect=-0.7
    ),
    **{
        f"{count} replicated, {label}": partial(
            simulate_replicates, replicated_count=count, **options
        )
        for label, options, counts in [
            ("two features", {"feature_count": 2}, (5, 10, 30, 300)),
            ("logistic", {"family": "binomial"}, (10,)),
            ("Poisson", {"family": "poisson"}, (10,)),
            ("t(5) errors", {"has_heavy_tails": True}, (10, 30, 300)),
        ]
        for count in counts
    },
    **{
        f"{label}, {fraction:.0%} between": partial(
            simulate_groups, sizes=sizes, between_fraction=fraction
        )
        for label, sizes in [
            ("4 groups", [50] * 4),
            ("8 unequal groups", [5, 5, 10, 10, 20, 30, 40, 120]),
            ("30 groups", [10] * 30),
        ]
        for fraction in (0, 0.5, 1)
    },
}


def measure_coverage(
    simulate: Callable[[np.random.Generator], Study], run_count: int
) -> list[dict[str, float]]:
    """Return the statistics of each coefficient over `run_count` studies.

    A rejected study or a null interval counts under "no interval", and not toward the coverage.
    """
    rng, results = np.random.default_rng(0), []
    for _ in range(run_count):
        arguments, expected = simulate(rng)
        try:
            fit = noiseridge.correction(**arguments).corrected
        except noiseridge.Refusal:
            continue
        results.append(np.column_stack([fit.coefficients, fit.confidence_intervals]))
    statistics = []
    for true_value, runs in zip(expected, np.swapaxes(results, 0, 1), strict=False):
        estimates, low, high = runs[~np.isnan(runs[:, 1])].T
        statistics.append(
            {
                "true": true_value,
                "median": np.median(estimates),
                "coverage": np.mean((low < true_value) & (true_value < high)),
                "unbounded": np.mean(np.isinf(high - low)),
                "no interval": 1 - len(estimates) / run_count,
            }
        )
    return statistics


def run_coverage(run_count: int = 1000) -> None:
    """Print a Markdown table with a row for each coefficient of each of `DESIGNS`."""
    print("| Design | True | Median estimate | Coverage | Unbounded | No interval |")
    print("|---|---|---|---|---|---|")
    for name, simulate in DESIGNS.items():
        for row in measure_coverage(simulate, run_count):
            print(
                f"| {name} | {row['true']:g} | {row['median']:.2f} | {row['coverage']:.1%} | "
                f"{row['unbounded']:.0%} | {row['no interval']:.0%} |",
                flush=True,
            )


if __name__ == "__main__":
    run_coverage()
