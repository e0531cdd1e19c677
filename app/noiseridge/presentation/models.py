"""The descriptions of tuning, of a trained model and of its predictions."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from noiseridge.core.numerics.arrays import Vector
from noiseridge.presentation.description import (
    MAX_ROW_COUNT,
    Context,
    Description,
    DotChart,
    LineChart,
    Series,
    Table,
    build_coefficient_table,
    find_largest,
    format_count,
    format_name,
    format_number,
    format_subset,
)
from noiseridge.refusals import format_names, quote_text
lazy from noiseridge.operations.path import PathAnswer
lazy from noiseridge.operations.predict.formats import build_header
lazy from noiseridge.operations.predict.schemas import PredictAnswer
lazy from noiseridge.operations.schemas.stored_model import Model
lazy from noiseridge.operations.schemas.validation import Validation
lazy from noiseridge.operations.train.schemas import Score, TrainAnswer

_METHOD_TEMPLATES = {"loo": "leave-one-out", "folds": "{} folds", "forward": "{} steps forward"}
_SCORE_TEMPLATES = {
    "rmse": "RMSE {:.5g}",
    "log_loss": "log loss {:.4g}",
    "accuracy": "accuracy {:.1%}",
    "auc": "AUC {:.3f}",
}


def describe_model(model: Model, context: Context) -> Description:
    missing_effects, deviations = model.missing_effects or {}, model.standard_deviations
    names = model.feature_names + [f"{name} (missing)" for name in missing_effects]
    coefficients = np.column_stack([model.coefficients, *missing_effects.values()])
    effects, value_label = coefficients, "coefficient"
    if deviations is not None:
        effects = coefficients * np.r_[deviations, np.ones(len(missing_effects))]
        value_label = "effect of one standard deviation" + ", or of absence" * bool(missing_effects)
    sizes = np.abs(effects)
    columns = dict(zip(model.names, np.c_[model.intercepts, coefficients], strict=True))
    indices = find_largest(sizes.max(axis=0))
    table = build_coefficient_table(names, columns, indices, "with smaller effects")
    # The largest coefficients of all fits are among those of the features that the table shows.
    largest = np.argsort(-sizes[:, indices], axis=None, kind="stable")[:MAX_ROW_COUNT]
    fit_indices, feature_indices = largest // len(indices), indices[largest % len(indices)]
    chart = DotChart(
        format_subset(len(largest), effects.size, "coefficient") + ", by size",
        value_label,
        [
            format_name(names[feature]) + f" ({format_name(model.names[fit])})" * (len(effects) > 1)
            for fit, feature in zip(fit_indices, feature_indices, strict=True)
        ],
        [Series("", effects[fit_indices, feature_indices])],
    )
    sentence = (
        f"A {model.family} model of {'the probability of ' * bool(model.labels)}"
        f"{format_names(model.names, 3)}, with {format_count(len(model.feature_names), 'feature')}."
    )
    return Description([sentence], table, [chart])


def describe_training(
    response: TrainAnswer, context: Context, max_target_count: int = 2
) -> Description:
    description, dataset = describe_model(response.model, context), response.dataset
    sentences = [
        f"Fitted {format_count(dataset.rows, 'row')} of "
        f"{format_count(len(dataset.feature_names), 'feature')}."
    ]
    # A classifier has one entry in `metrics`, and its `targets` share their level and scores.
    target_count = len(response.metrics)
    for index, metrics in enumerate(response.metrics[:max_target_count]):
        lines = list(_format_target(response, index))
        if target_count > 1:
            lines = [" ".join([f"Target {quote_text(metrics.name)}:", *lines])]
        sentences += lines
    if target_count > max_target_count:
        sentences.append(f"Targets not shown: {target_count - max_target_count:,}.")
    charts, target = list(description.charts), response.targets[0]
    if target.validation and response.levels is not None:
        metric = "mean squared error" if response.model.family == "gaussian" else "mean deviance"
        metric += f" of {quote_text(target.name)}" * (target_count > 1)
        charts.insert(0, _build_validation_chart(response, target.level, target.validation, metric))
    return replace(description, sentences=sentences, charts=charts)


def describe_validation(response: TrainAnswer) -> Iterator[Description]:
    """Yield the score of each level, if one target was tuned by cross-validation."""
    level, validation = response.targets[0].level, response.targets[0].validation
    if validation and response.levels is not None and len(response.metrics) == 1:
        metric_name = "mse" if response.model.family == "gaussian" else "deviance"
        table = _build_level_table(response, level, validation, metric_name, {})
        yield Description([f"Cross-validation by {_format_method(validation)}:"], table)


def _format_target(response: TrainAnswer, index: int) -> Iterator[str]:
    """Yield the selected level of the target at `index`, and a sentence for each of its scores."""
    target, metrics = response.targets[index], response.metrics[index]
    if target.level is not None:
        selection = f"Chose {response.level_name} {format_number(target.level)}"
        has_separate_ridge = response.model.family != "gaussian" and response.level_name != "lambda"
        if has_separate_ridge and target.penalty.alpha is not None:
            selection += f", with alpha {target.penalty.alpha:.4g}"
        yield f"{selection}."
    scores = {
        "Cross-validation": metrics.cross_validation,
        "Cross-validation with the noise in new rows": metrics.under_noise,
        f"On {format_count(response.dataset.rows_held_out, 'held-out row')}": metrics.holdout,
        "Intercept-only baseline": metrics.baseline,
    }
    yield from (f"{label}: {_format_score(score)}." for label, score in scores.items() if score)


def _format_score(score: Score) -> str:
    return ", ".join(
        template.format(value)
        for name, template in _SCORE_TEMPLATES.items()
        if (value := getattr(score, name)) is not None
    ) or (f"deviance {score.deviance:.5g}")


def describe_path(response: PathAnswer, context: Context) -> Description:
    level, validation, names = (
        response.best.level,
        response.validation,
        response.dataset.feature_names,
    )
    method = _format_method(validation) if validation else "generalized cross-validation"
    sentence = (
        f"Chose {response.level_name} {format_number(level)} by {method}, where the degrees of "
        f"freedom are {format_number(response.best.fit.df)}."
    )
    fields = ("df", "gcv", "holdout_mse")
    columns = {name: values for name, values in response if name in fields and values is not None}
    table = _build_level_table(response, level, validation, "mse", columns)
    # matplotlib's default cycle has ten colors.
    indices = find_largest(np.abs(response.best.fit.scaled_coefficients), 10)
    paths = response.coefficients[:, indices] * response.dataset.scales[indices]
    path_chart = _build_level_chart(
        response,
        level,
        f"Scaled coefficients of {format_subset(len(indices), len(names), 'feature')}",
        [
            Series(format_name(names[index]), path)
            for index, path in zip(indices, paths.T, strict=True)
        ],
    )
    score_chart = (
        _build_validation_chart(response, level, validation, "mean squared error")
        if validation
        else _build_level_chart(response, level, method.capitalize(), [Series("", response.gcv)])
    )
    return Description([sentence], table, [path_chart, score_chart])


def _format_method(validation: Validation) -> str:
    return _METHOD_TEMPLATES[validation.method].format(validation.folds)


def _build_level_table(
    response: Any,
    level: float | None,
    validation: Validation | None,
    metric_name: str,
    columns: Mapping[str, Any],
) -> Table:
    """Return the scores by level. A screen shows evenly spaced levels, one nearest to `level`."""
    levels: Vector = response.levels
    if validation:
        scores = {metric_name: validation.errors, "standard_error": validation.standard_errors}
        columns = {**scores, **columns}
    stride = math.ceil(len(levels) / MAX_ROW_COUNT)
    shown_indices = np.arange(
        np.argmin(np.abs(levels - (level or 0))) % stride, len(levels), stride
    )
    return Table(response.level_name, levels, columns, shown_indices)


def _build_validation_chart(
    response: Any, level: float | None, validation: Validation, metric: str
) -> LineChart:
    errors = validation.errors
    bounds = errors + np.outer([-1, 1], validation.standard_errors)
    series = Series(f"{metric}, with 1 standard error", errors, bounds)
    title = f"Cross-validation by {_format_method(validation)}"
    return _build_level_chart(response, level, title, [series])


def _build_level_chart(
    response: Any, level: float | None, title: str, series: list[Series]
) -> LineChart:
    name = response.level_name
    return LineChart(
        title, name, response.levels, series, "logit" if name == "rate" else "log", level
    )


def describe_predictions(response: PredictAnswer, context: Context) -> Description:
    predictions = response.predictions
    dropped_count = int(np.isnan(predictions[:, 0]).sum())
    sentence = f"Predicted {format_count(len(predictions) - dropped_count, 'row')}"
    if dropped_count:
        sentence += f", and dropped {dropped_count:,} with missing values"
    passthrough, labels = response.passthrough or {}, response.labels
    bounds = [bound for bound in (response.lower, response.upper) if bound is not None]
    header = build_header(passthrough, response.names, bool(bounds), labels is not None)
    outputs = [*passthrough.values(), *np.hstack([predictions, *bounds]).T]
    columns: dict[str, Any] = dict(zip(header, outputs, strict=False))
    if labels is not None:  # It precedes the probabilities, which could push it off the screen.
        columns = passthrough | {header[-1]: labels} | columns
    index = context.get("index", range(len(predictions)))
    return Description([f"{sentence}."], Table("row", index, columns))
