"""Sampling of noisy copies of the data, which are reduced to summaries as they are drawn.

Least squares on noisy copies depends only on each row's mean error and on the scatter of the
errors about those means. These are sampled row by row or, for additive noise with equal weights,
for all rows at once. A checkpoint is a cumulative copy count at which a summary is produced.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from noiseridge.core.data.dataset import Dataset, Rows
from noiseridge.core.data.design import Design
from noiseridge.core.data.summary import Summary, SummaryAccumulator, summarize_rows
from noiseridge.core.noise.base import Noise, make_generator
from noiseridge.core.noise.gaussian import GaussianKind, sample_bartlett_factor
from noiseridge.core.numerics.arrays import Matrix, Vector
from noiseridge.core.numerics.linalg import (
    CACHE_ELEMENT_COUNT,
    compute_covariance_root,
    compute_gram,
)
from noiseridge.core.numerics.parallel import map_in_parallel, split_range
from noiseridge.core.numerics.rounding import CANCELLATION_TOLERANCE
from noiseridge.core.simulation.noisy_elements import NoisyElements, preserves_zeros

_TASK_ELEMENT_COUNT = 2**23


class ScaledRows(NamedTuple):
    """A chunk of training rows in scaled units, with their centered target."""

    elements: NoisyElements
    target: Vector
    weights: Vector


@dataclass(frozen=True)
class ScaledDataset:
    """The rows of `dataset` as `design` scales them, with `noise` on the active features.

    Unless `is_dense`, the indicators stay sparse. Their regressors are then not centered, but have
    the means `offsets` (active_count,). A row has `row_length` elements.
    """

    design: Design
    dataset: Dataset
    noise: Noise
    row_length: int
    offsets: Vector

    @staticmethod
    def from_dataset(
        design: Design, dataset: Dataset, noise: Noise, copy_count: int
    ) -> ScaledDataset:
        """Return rows that stay sparse if that is possible, and cheaper for `copy_count` copies."""
        row_length, feature_count = dataset.stored_column_count, noise.feature_count
        is_coded = row_length < feature_count and not dataset.is_sparse
        # The sums of any number of dense copies can take feature_count² random numbers a row.
        if is_coded and copy_count * row_length < feature_count**2:
            x, offsets = design.center_features(next(dataset.iter_chunks(1)).x)
            active = design.active
            if preserves_zeros(noise, x.select_features(active), design.centers[active]):
                return ScaledDataset(design, dataset, noise, row_length, offsets[active])
        return ScaledDataset(design, dataset, noise, feature_count, np.zeros(feature_count))

    @property
    def is_dense(self) -> bool:
        return self.row_length == self.noise.feature_count

    def scale_rows(self, rows: Rows) -> ScaledRows:
        design = self.design
        x, _ = design.center_features((rows.to_dense() if self.is_dense else rows).x)
        x = x.divide_columns(design.scales).select_features(design.active)
        center = design.intercept * design.means[design.active] * x.is_dense
        elements = NoisyElements(x, center, self.noise)
        return ScaledRows(elements, design.center_target(rows), design.normalize_weights(rows))


@dataclass
class ErrorStatistics:
    """Sums over some copies of a chunk of rows."""

    sums: Matrix
    """The sum of each row's errors, (row_count, row_length)."""
    gram: Matrix | float = 0.0
    """The weighted sum of the errors' outer products, (feature_count, feature_count)."""
    score_scatter: Matrix | float = 0.0
    """The sum of the results of the `ScatterFunction`, if there is one."""


# This maps rows and a batch of their errors to a matrix that is summed over all rows and copies.
type ScatterFunction = Callable[[ScaledRows, Matrix], Matrix]
# This maps each checkpoint to a summary of [1, regressors, target] whose Gram matrix is the mean
# over that many noisy copies.
type NoisySamples = dict[int, Summary]


class _Task(NamedTuple):
    """One range of copies of one chunk, which has a random stream of its own."""

    chunk_index: int
    rows: ScaledRows
    checkpoint_index: int
    first_copy: int
    copy_count: int


def _draw_elementwise(
    compute_scatter: ScatterFunction | None,
    rows: ScaledRows,
    copy_count: int,
    rng: np.random.Generator,
) -> ErrorStatistics:
    """Return the statistics of `copy_count` copies of `rows`, by sampling every error."""
    elements, is_weighted = rows.elements, (rows.weights != 1).any()
    statistics = ErrorStatistics(np.zeros(elements.z.shape))
    for errors in elements.iter_errors(copy_count, rng):
        if compute_scatter:
            statistics.score_scatter += compute_scatter(rows, errors)
        statistics.sums += errors[0] if len(errors) == 1 else errors.sum(axis=0)
        if is_weighted:
            errors *= np.sqrt(rows.weights)[:, None]
        statistics.gram += elements.compute_gram(errors)
    return statistics


def sample_rows(
    scaled: ScaledDataset,
    checkpoints: Sequence[int],
    seed: int,
    forms_copies: bool,
    compute_scatter: ScatterFunction | None,
) -> tuple[NoisySamples, Matrix | float]:
    """Return a cumulative sample at each of `checkpoints`, and the total score scatter.

    Unless `forms_copies`, which `compute_scatter` needs, the sums over the copies are sampled
    directly if the noise supports that.
    """

    def run_task(task: _Task) -> tuple[_Task, ErrorStatistics]:
        rng, rows = make_generator(seed, task.chunk_index, task.first_copy), task.rows
        z, weights = rows.elements.z, rows.weights
        sums = None if forms_copies else scaled.noise.sample_sums(z, weights, task.copy_count, rng)
        if sums:
            return task, ErrorStatistics(*sums)
        return task, _draw_elementwise(compute_scatter, rows, task.copy_count, rng)

    feature_count = scaled.noise.feature_count
    accumulators = [SummaryAccumulator() for _ in checkpoints]
    gram_increments, between_grams = np.zeros((2, len(checkpoints), feature_count, feature_count))
    score_scatter: Matrix | float = 0.0
    results = map_in_parallel(run_task, _iter_tasks(scaled, checkpoints, forms_copies))
    for _, chunk_results in groupby(results, lambda result: result[0].chunk_index):
        error_sums: Matrix | float = 0.0
        for index, new_results in groupby(chunk_results, lambda result: result[0].checkpoint_index):
            for task, statistics in new_results:
                elements, target, weights = task.rows
                error_sums = error_sums + statistics.sums
                score_scatter = score_scatter + statistics.score_scatter
                gram_increments[index] += statistics.gram
            mean_errors = np.divide(error_sums, checkpoints[index])
            between_grams[index] += elements.compute_gram(mean_errors * np.sqrt(weights)[:, None])
            mean_rows = Rows(elements.to_matrix(elements.regressors + mean_errors), target[:, None])
            if not scaled.design.summary.has_equal_weights:
                mean_rows = replace(mean_rows, weights=weights)
            accumulators[index].add_summary(summarize_rows(mean_rows))
    total_grams = np.cumsum(gram_increments, axis=0)
    samples = {
        copy_count: _build_sample(summary, total_grams[index] / copy_count, between_grams[index])
        for index, copy_count in enumerate(checkpoints)
        if (summary := accumulators[index].get_summary())
    }
    return samples, score_scatter


def _iter_tasks(
    scaled: ScaledDataset, checkpoints: Sequence[int], forms_copies: bool
) -> Iterator[_Task]:
    """Yield the tasks in order of chunk, then checkpoint, then copy."""
    # A copy that is formed takes one draw for each element.
    count_draws: Callable[[int], float] = float if forms_copies else scaled.noise.count_draws
    chunk_size = max(CACHE_ELEMENT_COUNT // 2, 4 * scaled.noise.feature_count**2)
    chunks = scaled.dataset.iter_chunks(chunk_size // scaled.row_length)
    for chunk_index, rows in enumerate(map(scaled.scale_rows, chunks)):
        element_count = rows.elements.z.size
        for checkpoint_index, (start, stop) in enumerate(pairwise([0, *checkpoints])):
            new_copy_count = stop - start
            # If the cost does not depend on the copy count, splitting would only multiply it.
            has_constant_cost = count_draws(new_copy_count) == count_draws(2 * new_copy_count)
            max_copy_count = stop if has_constant_cost else _TASK_ELEMENT_COUNT // element_count
            for copies in split_range(new_copy_count, max_copy_count):
                first_copy, copy_count = start + copies.start, copies.stop - copies.start
                yield _Task(chunk_index, rows, checkpoint_index, first_copy, copy_count)


def sample_wishart(
    design: Design, noise: GaussianKind, checkpoints: Sequence[int], seed: int
) -> NoisySamples:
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
    samples = {}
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
        samples[copy_count] = _build_sample(
            summary, error_gram / copy_count, compute_gram(mean_errors)
        )
    return samples


def build_clean_factor(design: Design) -> Matrix:
    """Return a factor of [1, regressors, target] without noise, in the layout of `Summary`."""
    factor = np.column_stack([np.zeros(len(design.matrix)), design.matrix, design.response])
    if design.intercept:
        factor = np.vstack([np.zeros(factor.shape[1]), factor])
    factor[0, 0] = np.sqrt(design.row_count)
    return factor


def _build_sample(row_means: Summary, total_gram: Matrix, between_gram: Matrix) -> Summary:
    """Return `row_means` extended by the scatter of the copies about their row means.

    `total_gram` is the errors' Gram matrix per copy, and `between_gram` is that of their means.
    """
    within_gram = total_gram - between_gram
    has_variance = np.diag(within_gram) > CANCELLATION_TOLERANCE * np.diag(total_gram)
    root = compute_covariance_root(within_gram * np.outer(has_variance, has_variance))
    factor = np.vstack([row_means.factor, np.pad(root, ((0, 0), (1, 1)))])
    return Summary(row_means.row_count, row_means.shift, factor)
