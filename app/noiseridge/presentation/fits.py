"""The descriptions of the responses that compare fits of the same features."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from noiseridge.core.numerics.arrays import Mask
from noiseridge.presentation.description import (
    Context,
    Description,
    DotChart,
    Series,
    build_coefficient_table,
    find_largest,
    format_count,
    format_name,
    format_number,
    format_subset,
)
from noiseridge.refusals import quote_text
lazy from noiseridge.operations.attenuation import AttenuationAnswer
lazy from noiseridge.operations.correction import CorrectionAnswer
lazy from noiseridge.operations.equivalence import EquivalenceAnswer
lazy from noiseridge.operations.glm import GlmAnswer
lazy from noiseridge.operations.ridge import RidgeAnswer
lazy from noiseridge.operations.schemas.base import DatasetFacts
lazy from noiseridge.operations.schemas.noise import Noise
lazy from noiseridge.operations.schemas.penalty import Penalty


def describe_equivalence(response: EquivalenceAnswer, context: Context) -> Description:
    noise, penalty = _format_noise(context.get("noise")), _format_penalty(response.penalty)
    sentences = [f"Training with {noise} is equivalent to {penalty}."]
    if response.noisy and (agreement := response.agreement):
        is_own_fit = context and not getattr(context["simulation"], "compare_to", None)
        reference = "that penalty's fit" if is_own_fit else "the reference fit"
        verb = {True: "agrees with", False: "differs from", None: "was not tested against"}
        p_value = "" if agreement.p_value is None else f" (p = {agreement.p_value:.2g})"
        copies = format_count(response.noisy.copies, "noisy copy", "noisy copies")
        sentences.append(f"The fit to {copies} {verb[agreement.consistent]} {reference}{p_value}.")
    fits = {"ridge": response.ridge, "noisy": response.noisy, "ols": response.ols}
    return _compare_fits(sentences, response.dataset, fits)


def describe_ridge(response: RidgeAnswer, context: Context) -> Description:
    df = format_number(response.ridge.df)
    sentences = [f"With {_format_penalty(response.penalty)}, the degrees of freedom are {df}."]
    sentences += [
        f"It is equivalent to {_format_noise(noise)}."
        for _, noise in response.equivalent_noise
        if noise
    ]
    return _compare_fits(sentences, response.dataset, {"ridge": response.ridge})


def describe_glm(response: GlmAnswer, context: Context) -> Description:
    model = {"binomial": "Logistic regression", "poisson": "Poisson regression", "": "Regression"}
    label = "" if response.positive_label is None else f" of {quote_text(response.positive_label)}"
    noise = _format_noise(context.get("noise"))
    sentences = [f"{model[context.get('family', '')]}{label} under {noise}."]
    if response.penalty:
        sentences.append(f"Near the fit, the noise acts like {_format_penalty(response.penalty)}.")
    fits = {name: getattr(response, name) for name in ("exact", "quadratic", "noisy")}
    if response.exact and (exact := response.exact.scaled_coefficients).any():
        distances = [
            f"{name} {np.linalg.norm(fit.scaled_coefficients - exact) / np.linalg.norm(exact):.1%}"
            for name, fit in fits.items()
            if fit and name != "exact"
        ]
        if distances:
            sentences.append(f"Relative distance from the exact fit: {', '.join(distances)}.")
    return _compare_fits(sentences, response.dataset, fits | {"unpenalized": response.unpenalized})


def describe_attenuation(response: AttenuationAnswer, context: Context) -> Description:
    index = int(np.argmin(response.reliability))
    sentences = [
        f"With {_format_noise(context.get('noise'))}, the lowest reliability is "
        f"{format_number(response.reliability[index])}.",
        _format_change(response.dataset, index, response.original, response.attenuated) + ".",
    ]
    fits = {"original": response.original, "attenuated": response.attenuated}
    columns = {"reliability": np.r_[np.nan, response.reliability]}
    return _compare_fits(sentences, response.dataset, fits, columns, response.reliability < 1)


def describe_correction(response: CorrectionAnswer, context: Context) -> Description:
    naive, corrected, has_error = response.naive, response.corrected, response.error_variances > 0
    changes = np.abs(corrected.scaled_coefficients - naive.scaled_coefficients)
    index = int(np.argmax(np.where(has_error, changes, -1)))
    change = _format_change(response.dataset, index, naive, corrected)
    intervals = corrected.confidence_intervals
    level = context.get("confidence_level")
    coverage = "confidence" if level is None else f"{100 * level:.10g}%"
    if intervals is not None and not np.isnan(intervals[index]).any():
        change += f" ({coverage} interval: {' to '.join(map(format_number, intervals[index]))})"
    feature_count = format_count(int(has_error.sum()), "feature")
    sentences = [f"Corrected for the measurement error of {feature_count}.", f"{change}."]
    fits = {"naive": naive, "corrected": corrected}
    columns = {}
    if corrected.standard_errors is not None:
        intercept_variance = np.nan if corrected.covariance is None else corrected.covariance[0, 0]
        columns["standard_error"] = np.r_[np.sqrt(intercept_variance), corrected.standard_errors]
    for prefix, fit in (("", corrected), ("naive_", naive)):
        if fit.confidence_intervals is not None:
            bounds = np.insert(fit.confidence_intervals, 0, np.nan, axis=0)
            columns[f"{prefix}lower"], columns[f"{prefix}upper"] = bounds.T
    return _compare_fits(sentences, response.dataset, fits, columns, has_error, coverage)


def _compare_fits(
    sentences: list[str],
    dataset: DatasetFacts,
    fits: Mapping[str, Any],
    extra_columns: Mapping[str, Any] | None = None,
    has_error: Mask | None = None,
    coverage: str = "",
) -> Description:
    """Return a description with a column and a series for each of `fits` that is not None.

    The features with `has_error` rank first, and then those with the largest scaled coefficients
    in the first fit. `coverage` is that of any confidence intervals.
    """
    fits = {name: fit for name, fit in fits.items() if fit}
    first_fit = next(iter(fits.values()), None)
    effects = np.abs(first_fit.scaled_coefficients) if first_fit else 0 * dataset.scales
    if has_error is not None:
        effects = effects + has_error * (2 * effects.max() or 1)
    indices, columns, series = find_largest(effects), {}, []
    for name, fit in fits.items():
        columns[name], label, bounds = np.r_[fit.intercept, fit.coefficients], name, None
        if (errors := getattr(fit, "monte_carlo_errors", None)) is not None:
            columns["monte_carlo_error"] = np.r_[np.nan, errors]
            label += ", with 2 Monte Carlo errors"
            bounds = fit.coefficients + np.outer([-2, 2], errors)
        elif getattr(fit, "confidence_intervals", None) is not None:
            label += f", with {coverage} interval"
            bounds = fit.confidence_intervals.T
        scaled_bounds = None if bounds is None else (bounds * dataset.scales)[:, indices]
        series.append(Series(label, fit.scaled_coefficients[indices], scaled_bounds))
    columns.update(extra_columns or {})
    names = dataset.feature_names
    value_label = "coefficient" if (dataset.scales == 1).all() else "scaled coefficient"
    reason = f"with smaller {value_label}s" if first_fit and has_error is None else ""
    table = build_coefficient_table(names, columns, indices, reason)
    chart = DotChart(
        f"Coefficients of {format_subset(len(indices), len(names), 'feature')}",
        value_label,
        [format_name(names[index]) for index in indices],
        series,
    )
    return Description(sentences, table, [chart])


def _format_noise(noise: Noise | None) -> str:
    if noise is None:
        return "the noise"
    if noise.kind == "sequence":
        return ", then ".join(map(_format_noise, noise.steps))
    if noise.kind == "empirical":
        return f"empirical noise from {format_count(len(noise.samples), 'sample')}"
    name, level = ("rate", noise.rate) if noise.kind == "dropout" else ("sigma", noise.sigma)
    if isinstance(level, float | int):
        return f"{noise.kind} noise at {name} {format_number(level)}"
    return f"{noise.kind} noise {'of a given covariance' if level is None else 'set by feature'}"


def _format_penalty(penalty: Penalty) -> str:
    if penalty.lambda_ is None or penalty.alpha is None:
        return "a penalty for each feature" if penalty.form == "diagonal" else "a penalty matrix"
    return f"a ridge penalty of lambda {penalty.lambda_:.4g} (alpha {penalty.alpha:.4g})"


def _format_change(dataset: DatasetFacts, index: int, before: Any, after: Any) -> str:
    return (
        f"The coefficient of {quote_text(dataset.feature_names[index])} goes from "
        f"{format_number(before.coefficients[index])} to {format_number(after.coefficients[index])}"
    )
