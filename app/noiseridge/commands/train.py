"""`noiseridge train`: train a model on files, and print a report."""

import math
import sys
from argparse import Namespace
from collections.abc import Iterator

import numpy as np

from noiseridge.commands.arguments import resolve_input_paths
from noiseridge.commands.flags import extract_request_fields
from noiseridge.commands.noise_samples import read_empirical_noise
from noiseridge.commands.output import print_notes, write_output
from noiseridge.commands.progress import run_with_progress
from noiseridge.operations.parsing import validate_request
from noiseridge.operations.serialization import encode_json
from noiseridge.operations.train import OPERATION
from noiseridge.operations.train.schemas import Metrics, Score, TrainAnswer, TrainedTarget
from noiseridge.refusals import quote_text
from noiseridge.tables.source import list_partitions

_MAX_LEVEL_COUNT = 20
_MAX_TARGET_COUNT = 20
_METHOD_TEMPLATES = {"loo": "leave-one-out", "folds": "{} folds", "forward": "{} steps forward"}


def run_command(arguments: Namespace) -> None:
    """Write the model to the output. The report goes to standard output if the model does not."""
    paths = resolve_input_paths(arguments.files, arguments.output)
    partitions = list_partitions(paths, by_row_group=False)
    fields = extract_request_fields(arguments, OPERATION.upload_request)
    with run_with_progress():
        if arguments.noise_samples:
            [samples_path] = resolve_input_paths([arguments.noise_samples], arguments.output)
            fields["noise"] = read_empirical_noise(samples_path, arguments.noise, arguments.decimal)
        options = validate_request(OPERATION.upload_request, fields)
        result = OPERATION.execute(options, partitions, lambda: None)
        write_output([*encode_json(result.model), b"\n"], arguments.output)
    print_notes(result.notes)
    print(*_format_report(result), sep="\n", file=sys.stdout if arguments.output else sys.stderr)


def _format_report(result: TrainAnswer) -> Iterator[str]:
    """Yield the lines of the report."""
    dataset = result.dataset
    yield f"Fitted {dataset.rows:,} rows of {len(dataset.feature_names):,} features."
    # A classifier has one entry in `metrics`, and its `targets` share their level and scores.
    if len(result.metrics) == 1:
        yield from _format_validation(result)
    for metrics, target in zip(result.metrics[:_MAX_TARGET_COUNT], result.targets, strict=False):
        if len(result.metrics) > 1:
            yield f"Target {quote_text(metrics.name)}:"
        if result.level_name:
            yield _format_selection(result, target)
        yield from _format_metrics(metrics, dataset.rows_held_out)
    if (omitted_count := len(result.metrics) - _MAX_TARGET_COUNT) > 0:
        yield f"Targets not shown: {omitted_count:,}."


def _format_validation(result: TrainAnswer) -> Iterator[str]:
    """Yield a table of the first target's cross-validation score by level."""
    target, levels = result.targets[0], result.levels
    validation = target.validation
    if validation is None or levels is None:
        return
    errors, standard_errors = validation.errors, validation.standard_errors
    metric_name = "MSE" if result.model.family == "gaussian" else "deviance"
    yield f"Cross-validation by {_METHOD_TEMPLATES[validation.method].format(validation.folds)}:"
    yield f"{result.level_name:>12} {metric_name:>12} {'std. error':>12}"
    # Show evenly spaced levels, including the one that is nearest to the selected level.
    selected_index = int(np.argmin(np.abs(levels - target.level)))
    stride = math.ceil(len(levels) / _MAX_LEVEL_COUNT)
    for index in range(selected_index % stride, len(levels), stride):
        marker = "  <" if index == selected_index else ""
        row = f"{levels[index]:>12.4g} {errors[index]:>12.5g} {standard_errors[index]:>12.2g}"
        yield row + marker


def _format_selection(result: TrainAnswer, target: TrainedTarget) -> str:
    """Return a sentence with the selected level, and the ridge penalty if that is separate."""
    selection = f"Chose {result.level_name} {target.level:.4g}"
    has_separate_ridge = result.model.family != "gaussian" and result.level_name != "lambda"
    if has_separate_ridge and target.penalty.alpha is not None:
        return f"{selection}, with alpha {target.penalty.alpha:.4g}."
    return f"{selection}."


def _format_metrics(metrics: Metrics, held_out_row_count: int) -> Iterator[str]:
    """Yield a line for each score in `metrics`."""
    scores = {
        "Cross-validation": metrics.cross_validation,
        f"On {held_out_row_count:,} held-out rows": metrics.holdout,
        "Intercept-only baseline": metrics.baseline,
    }
    for label, score in scores.items():
        if score is not None:
            yield f"{label}: {_format_score(score)}."


def _format_score(score: Score) -> str:
    if score.rmse is not None:
        return f"RMSE {score.rmse:.5g}"
    if score.log_loss is not None:
        return f"log loss {score.log_loss:.4g}, accuracy {score.accuracy:.1%}"
    return f"deviance {score.deviance:.5g}"
