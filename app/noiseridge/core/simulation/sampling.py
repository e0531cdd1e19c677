"""Sampling of noisy copies of the data, which are reduced to summaries as they are drawn.

Least squares on noisy copies depends only on each row's mean error and on the scatter of the
errors about those means. These are sampled row by row or, for additive noise with equal weights,
for all rows at once. A checkpoint is a cumulative copy count at which a summary is produced.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from noiseridge.core.costs import raise_if_cancelled
from noiseridge.core.data.dataset import Dataset, Rows
from noiseridge.core.data.design import Design
from noiseridge.core.data.matrix import DenseMatrix
from noiseridge.core.data.summary import Summary, SummaryAccumulator, summarize_rows
from noiseridge.core.noise.base import Noise, Sampler, make_generator
from noiseridge.core.noise.gaussian import GaussianKind, sample_bartlett_factor
from noiseridge.core.numerics.arrays import Matrix, Vector
from noiseridge.core.numerics.linalg import (
    CACHE_ELEMENT_COUNT,
    compute_covariance_root,
    compute_gram,
)
from noiseridge.core.numerics.parallel import map_in_parallel, split_range

_TASK_ELEMENT_COUNT = 2**23
# Smaller batches would spend most of their time passing the GIL between threads.
_BATCH_ELEMENT_COUNT = 2**17
# A within-row sum of squares below this fraction of the total is cancellation error.
_CANCELLATION_TOLERANCE = 1e-12


@dataclass(frozen=True)
class ScaledRows:
    """A chunk of training rows in scaled units.

    `z` holds the scaled features, on which the noise acts. `regressors` holds the same features as
    they enter the fit, which centers them if it has an intercept.
    """

    regressors: Matrix
    z: Matrix
    target: Vector
    weights: Vector

    @staticmethod
    def from_rows(design: Design, rows: Rows) -> ScaledRows:
        regressors = np.ascontiguousarray(design.compute_regressors(rows))
        z = design.restore_means(regressors)
        return ScaledRows(regressors, z, design.center_target(rows), design.normalize_weights(rows))


@dataclass(frozen=True)
class NoisySample:
    """A summary of [1, regressors, target] whose Gram matrix is the mean over the noisy copies."""

    copy_count: int
    summary: Summary


@dataclass
class ErrorStatistics:
    """Sums over some copies of a chunk of rows."""

    sums: Matrix
    """The sum of each row's errors, (row_count, feature_count)."""
    gram: Matrix
    """The weighted sum of the errors' outer products, (feature_count, feature_count)."""
    score_scatter: Matrix | float = 0.0
    """The sum of the results of the `ScatterFunction`, if there is one."""


# This maps rows and a batch of their errors to a matrix that is summed over all rows and copies.
type ScatterFunction = Callable[[ScaledRows, Matrix], Matrix]
# This samples the statistics of a given number of copies of the rows.
type DrawFunction = Callable[[ScaledRows, int, np.random.Generator], ErrorStatistics]


class _Task(NamedTuple):
    """One range of copies of one chunk, which has a random stream of its own."""

    chunk_index: int
    rows: ScaledRows
    checkpoint_index: int
    first_copy: int
    copy_count: int


def iter_error_batches(
    sampler: Sampler, copy_count: int, element_count: int, rng: np.random.Generator
) -> Iterator[Matrix]:
    """Yield, in batches, the errors of `copy_count` copies of `element_count` elements each."""
    for batch in split_range(copy_count, _BATCH_ELEMENT_COUNT // max(element_count, 1)):
        raise_if_cancelled()
        yield sampler(batch.stop - batch.start, rng)


def draw_elementwise(
    noise: Noise,
    compute_scatter: ScatterFunction | None,
    rows: ScaledRows,
    copy_count: int,
    rng: np.random.Generator,
) -> ErrorStatistics:
    """Return the statistics of `copy_count` copies of `rows`, by sampling every error."""
    feature_count, is_weighted = noise.feature_count, (rows.weights != 1).any()
    statistics = ErrorStatistics(np.zeros(rows.z.shape), np.zeros((feature_count, feature_count)))
    for errors in iter_error_batches(noise.make_sampler(rows.z), copy_count, rows.z.size, rng):
        if compute_scatter:
            statistics.score_scatter += compute_scatter(rows, errors)
        statistics.sums += errors[0] if len(errors) == 1 else errors.sum(axis=0)
        if is_weighted:
            errors *= np.sqrt(rows.weights)[:, None]
        statistics.gram += compute_gram(errors.reshape(-1, feature_count))
    return statistics


def draw_sums(
    noise: Noise, rows: ScaledRows, copy_count: int, rng: np.random.Generator
) -> ErrorStatistics:
    """Return the statistics of `copy_count` copies, sampled directly if `noise` supports that."""
    if sums := noise.sample_sums(rows.z, rows.weights, copy_count, rng):
        return ErrorStatistics(*sums)
    return draw_elementwise(noise, None, rows, copy_count, rng)


def sample_rows(
    design: Design,
    dataset: Dataset,
    draw: DrawFunction,
    count_draws: Callable[[int], float],
    checkpoints: Sequence[int],
    seed: int,
) -> tuple[list[NoisySample], Matrix | float]:
    """Return a cumulative sample at each of `checkpoints`, and the total score scatter.

    `count_draws` maps a copy count to the random numbers that `draw` uses for each element.
    """

    def run_task(task: _Task) -> tuple[_Task, ErrorStatistics]:
        rng = make_generator(seed, task.chunk_index, task.first_copy)
        return task, draw(task.rows, task.copy_count, rng)

    feature_count = design.matrix.shape[1]
    accumulators = [SummaryAccumulator() for _ in checkpoints]
    gram_increments, between_grams = np.zeros((2, len(checkpoints), feature_count, feature_count))
    score_scatter: Matrix | float = 0.0
    results = map_in_parallel(run_task, _iter_tasks(design, dataset, count_draws, checkpoints))
    for _, chunk_results in groupby(results, lambda result: result[0].chunk_index):
        error_sums: Matrix | float = 0.0
        for index, new_results in groupby(chunk_results, lambda result: result[0].checkpoint_index):
            for task, statistics in new_results:
                rows = task.rows
                error_sums = error_sums + statistics.sums
                score_scatter = score_scatter + statistics.score_scatter
                gram_increments[index] += statistics.gram
            mean_errors = np.divide(error_sums, checkpoints[index])
            weights = None if design.summary.has_equal_weights else rows.weights
            mean_rows = Rows(
                DenseMatrix(rows.regressors + mean_errors), rows.target[:, None], weights
            )
            accumulators[index].add_summary(summarize_rows(mean_rows))
            between_grams[index] += compute_gram(mean_errors * np.sqrt(rows.weights)[:, None])
    total_grams = np.cumsum(gram_increments, axis=0)
    samples = [
        _build_sample(copy_count, summary, total_grams[index] / copy_count, between_grams[index])
        for index, copy_count in enumerate(checkpoints)
        if (summary := accumulators[index].get_summary())
    ]
    return samples, score_scatter


def _iter_tasks(
    design: Design,
    dataset: Dataset,
    count_draws: Callable[[int], float],
    checkpoints: Sequence[int],
) -> Iterator[_Task]:
    """Yield the tasks in order of chunk, then checkpoint, then copy."""
    feature_count = design.matrix.shape[1]
    chunk_row_count = max(CACHE_ELEMENT_COUNT // (2 * feature_count), 4 * feature_count)
    for chunk_index, chunk in enumerate(dataset.iter_chunks(chunk_row_count)):
        rows = ScaledRows.from_rows(design, chunk)
        for checkpoint_index, (start, stop) in enumerate(pairwise([0, *checkpoints])):
            new_copy_count = stop - start
            # If the cost does not depend on the copy count, splitting would only multiply it.
            has_constant_cost = count_draws(new_copy_count) == count_draws(2 * new_copy_count)
            max_copy_count = stop if has_constant_cost else _TASK_ELEMENT_COUNT // rows.z.size
            for copies in split_range(new_copy_count, max_copy_count):
                first_copy, copy_count = start + copies.start, copies.stop - copies.start
                yield _Task(chunk_index, rows, checkpoint_index, first_copy, copy_count)


def sample_wishart(
    design: Design, noise: GaussianKind, checkpoints: Sequence[int], seed: int
) -> list[NoisySample]:
    """Return a cumulative sample at each of `checkpoints`, for identically distributed errors.

    The time depends on neither the row count n nor the copy count L. Gaussian errors are invariant
    under rotations of the rows, so the copies can be rotated until the data occupies only the k
    rows of its factor. The other nL - k rows are pure noise, with a Wishart Gram matrix.
    """
    rng, clean_factor = make_generator(seed), build_clean_factor(design)
    factor_row_count, feature_count = len(clean_factor), noise.feature_count
    to_errors = noise.make_error_transform(np.zeros((1, feature_count)))
    error_sums = np.zeros((factor_row_count, feature_count))
    error_gram = np.zeros((feature_count, feature_count))
    samples = []
    for previous_count, copy_count in pairwise([0, *checkpoints]):
        new_copy_count = copy_count - previous_count
        errors = to_errors(rng.standard_normal((factor_row_count, noise.latent_dimension)))
        wishart_df = design.row_count * new_copy_count - factor_row_count
        wishart_root = to_errors(sample_bartlett_factor(wishart_df, noise.latent_dimension, rng))
        error_sums += errors * np.sqrt(new_copy_count)
        error_gram += compute_gram(errors) + compute_gram(wishart_root)
        mean_errors = error_sums / copy_count
        factor = clean_factor.copy()
        factor[:, 1 : feature_count + 1] += mean_errors
        summary = Summary(design.row_count, np.zeros(feature_count + 1), factor)
        samples.append(
            _build_sample(copy_count, summary, error_gram / copy_count, compute_gram(mean_errors))
        )
    return samples


def build_clean_factor(design: Design) -> Matrix:
    """Return a factor of [1, regressors, target] without noise, in the layout of `Summary`."""
    factor = np.column_stack([np.zeros(len(design.matrix)), design.matrix, design.response])
    if design.intercept:
        factor = np.vstack([np.zeros(factor.shape[1]), factor])
    factor[0, 0] = np.sqrt(design.row_count)
    return factor


def _build_sample(
    copy_count: int, row_means: Summary, total_gram: Matrix, between_gram: Matrix
) -> NoisySample:
    """Return `row_means` extended by the scatter of the copies about their row means.

    `total_gram` is the errors' Gram matrix per copy, and `between_gram` is that of their means.
    """
    within_gram = total_gram - between_gram
    has_variance = np.diag(within_gram) > _CANCELLATION_TOLERANCE * np.diag(total_gram)
    root = compute_covariance_root(within_gram * np.outer(has_variance, has_variance))
    factor = np.vstack([row_means.factor, np.pad(root, ((0, 0), (1, 1)))])
    return NoisySample(copy_count, Summary(row_means.row_count, row_means.shift, factor))
