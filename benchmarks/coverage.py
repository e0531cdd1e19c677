"""The coverage and the width of the 95% intervals of `correction`, by simulation."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

import noiseridge

# The arguments of `correction`, and the true coefficients of the leading features.
type Study = tuple[dict[str, Any], list[float]]

BOOTSTRAP_COUNT = 200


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


def simulate_trial(
    rng: np.random.Generator, replicated_count: int, slope: float, confounding: float = 0
) -> Study:
    """Return a study of an error-free treatment, which shifts the covariate by `confounding`."""
    is_treated = rng.integers(2, size=300)
    true_x = rng.normal(size=300) + confounding * is_treated
    readings = true_x[:, None] + rng.normal(0, 0.5**0.5, (300, 2))
    readings[replicated_count:, 1] = np.nan
    arguments = {
        "x": np.column_stack([readings, is_treated]),
        "y": simulate_target(rng, slope * true_x + 0.5 * is_treated, "gaussian"),
        "family": "gaussian",
        "error": {"replicates": {"covariate": ["x1", "x2"]}},
    }
    return arguments, [slope, 0.5]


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
        f"{count} replicated{label}": partial(
            simulate_replicates, replicated_count=count, **options
        )
        for label, options, counts in [
            ("", {}, (10, 30, 300)),
            (", visit effect", {"visit_effect": -0.7}, (150,)),
            (", two features", {"feature_count": 2}, (30,)),
            (", logistic", {"family": "binomial"}, (30,)),
            (", Poisson", {"family": "poisson"}, (30,)),
            (", t(5) errors", {"has_heavy_tails": True}, (30,)),
        ]
        for count in counts
    },
    **{
        f"{count} replicated, {label}": partial(
            simulate_trial, replicated_count=count, slope=slope, confounding=confounding
        )
        for label, count, slope, confounding in [
            ("randomized", 10, 1, 0),
            ("randomized", 300, 1, 0),
            ("randomized, null slope", 30, 0, 0),
            ("confounded", 30, 1, 1),
        ]
    },
    **{
        label: partial(simulate_groups, sizes=sizes, between_fraction=0.5)
        for label, sizes in [
            ("4 groups", [50] * 4),
            ("8 unequal groups", [5, 5, 10, 10, 20, 30, 40, 120]),
            ("30 groups", [10] * 30),
        ]
    },
}


def compute_bootstrap_widths(rng: np.random.Generator, arguments: dict[str, Any]) -> np.ndarray:
    """Return the widths of the percentile intervals of a least-squares study with two visits."""
    size = len(arguments["error"]["replicates"])
    rows = rng.integers(len(arguments["y"]), size=(BOOTSTRAP_COUNT, len(arguments["y"])))
    first, second, exact = np.split(arguments["x"][rows], [size, 2 * size], axis=2)
    is_paired = ~np.isnan(second[..., :1])
    pair_counts = is_paired.sum(axis=1, keepdims=True).clip(2)
    differences = np.where(is_paired, second - first, 0)
    differences -= is_paired * differences.sum(axis=1, keepdims=True) / pair_counts
    x = np.concatenate([first + differences / 2, exact], axis=2)
    x -= x.mean(axis=1, keepdims=True)
    scatter = x.mT @ x
    multipliers = (rows.shape[1] - 1) * (1 - is_paired.mean(axis=1, keepdims=True) / 2)
    scatter[:, :size, :size] -= multipliers * differences.mT @ differences / (2 * pair_counts - 2)
    estimates = np.linalg.solve(scatter, x.mT @ arguments["y"][rows, None])[..., 0]
    return np.ptp(np.quantile(estimates, [0.025, 0.975], axis=0), axis=0)


def measure_coverage(
    simulate: Callable[[np.random.Generator], Study], run_count: int, *, bootstrap: bool = False
) -> list[dict[str, float]]:
    """Return the statistics of each coefficient over `run_count` studies.

    A rejected study or a null interval counts under "no interval", and not toward the coverage.
    """
    rng, bootstrap_rng, results = np.random.default_rng(0), np.random.default_rng(1), []
    for _ in range(run_count):
        arguments, expected = simulate(rng)
        try:
            fit = noiseridge.correction(**arguments).corrected
        except noiseridge.Refusal:
            continue
        widths = np.full(len(fit.coefficients), np.nan)
        if bootstrap and arguments["family"] == "gaussian" and "replicates" in arguments["error"]:
            widths = compute_bootstrap_widths(bootstrap_rng, arguments)
        results.append(np.column_stack([fit.coefficients, fit.confidence_intervals, widths]))
    statistics = []
    for true_value, runs in zip(expected, np.swapaxes(results, 0, 1), strict=False):
        estimates, low, high, widths = runs[~np.isnan(runs[:, 1])].T
        statistics.append(
            {
                "true": true_value,
                "median": np.median(estimates),
                "coverage": np.mean((low < true_value) & (true_value < high)),
                "width": np.median(high - low),
                "bootstrap width": np.median(widths),
                "unbounded": np.mean(np.isinf(high - low)),
                "no interval": 1 - len(estimates) / run_count,
            }
        )
    return statistics


def run_coverage(run_count: int = 1000) -> None:
    """Print a Markdown table with a row for each coefficient of each of `DESIGNS`."""
    print("| Design | True | Median | Coverage | Width | Bootstrap's | Unbounded | No interval |")
    print("|---|---|---|---|---|---|---|---|")
    for name, simulate in DESIGNS.items():
        for row in measure_coverage(simulate, run_count, bootstrap=True):
            bootstrap_width = f"{row['bootstrap width']:.2f}".replace("nan", "")
            print(
                f"| {name} | {row['true']:g} | {row['median']:.2f} | {row['coverage']:.1%} | "
                f"{row['width']:.2f} | {bootstrap_width} | {row['unbounded']:.0%} | "
                f"{row['no interval']:.0%} |",
                flush=True,
            )


if __name__ == "__main__":
    run_coverage()
