"""K-fold and forward cross-validation of least squares, computed from the folds' summaries."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from noiseridge.core.data.dataset import Block, Dataset, Rows
from noiseridge.core.data.reduction import Reduction, merge_reductions, reduce_dataset
from noiseridge.core.data.summary import Summary, merge_summaries, summarize_rows
from noiseridge.core.linear.fit import build_validation_system, compute_intercepts
from noiseridge.core.linear.path import RegularizationPath
from noiseridge.core.numerics.arrays import Indices, Mask, Matrix, Vector
from noiseridge.core.numerics.linalg import CACHE_ELEMENT_COUNT
from noiseridge.core.numerics.parallel import map_in_parallel, split_range
from noiseridge.core.validation.folds import ValidationScores
from noiseridge.core.validation.out_of_fold import OutOfFold
from noiseridge.core.validation.sample import SampledDataset

# Reducing one cell of a coded row takes about this many times the merges of one fold, divided by
# the cube of the feature count.
_CODED_CELL_COST = 200


@dataclass(frozen=True)
class FoldFit:
    """A regularization path that was fitted without one fold, and that fold's validation system.

    Attributes:
        path: The path, with only what its coefficients and intercepts need.
        validation_u: The system's rows along the path's components, with shape (row_count, rank).
        validation_y: The system's targets, with shape (row_count, target_count).
    """

    path: RegularizationPath
    validation_u: Matrix
    validation_y: Matrix

    @staticmethod
    def from_summary(path: RegularizationPath, validation: Summary) -> FoldFit:
        """Return the fit whose squared residuals sum to the mean squared error of `validation`."""
        x, y = build_validation_system(path.design, validation)
        return FoldFit._from_system(path, (x / path.design.scales)[:, path.design.active], y)

    @staticmethod
    def from_rows(path: RegularizationPath, validation: Rows) -> FoldFit:
        """Return the fit that has one unweighted residual for each of the `validation` rows."""
        x, y = path.design.compute_regressors(validation), path.design.center_targets(validation)
        return FoldFit._from_system(path, x, y)

    @staticmethod
    def _from_system(path: RegularizationPath, x: Matrix, y: Matrix) -> FoldFit:
        # All folds' fits stay in memory, so they drop every matrix that stands for training rows.
        empty, summary = np.empty((0, 0)), path.design.summary
        summary = replace(summary, factor=summary.factor[:1].copy())
        design = replace(path.design, summary=summary, matrix=empty, responses=empty)
        spectrum = replace(path.spectrum, left_vectors=empty)
        u = spectrum.factored_directions.project_rows(x)
        return FoldFit(replace(path, design=design, spectrum=spectrum), u, y)

    def iter_residuals(self, strengths: Vector, targets: slice) -> Iterator[Matrix]:
        """Yield the residuals by chunks of `strengths`, with shape (rows, strengths, targets)."""
        y, projections = self.validation_y[:, targets], self.path.spectrum.projections[:, targets]
        for chunk in split_range(len(strengths), 4 * CACHE_ELEMENT_COUNT // y.size):
            shrinkage = self.path.compute_shrinkage(strengths[chunk])
            shrunk = shrinkage[:, :, None] * projections[:, None]
            residuals = np.tensordot(self.validation_u, shrunk, axes=1)
            residuals -= y[:, None]
            yield residuals

    def compute_errors(self, strengths: Vector, targets: slice) -> Matrix:
        """Return the sums of the squared residuals, with shape (strength_count, target_count)."""
        chunks = self.iter_residuals(strengths, targets)
        return np.vstack([np.einsum("ilk,ilk->lk", chunk, chunk) for chunk in chunks])

    def predict_rows(self, rows: Rows, strengths: Vector) -> OutOfFold:
        """Return the predictions for `rows`, of each target at its own entry of `strengths`."""
        design = self.path.design
        coefficients = design.to_data_units(self.path.compute_coefficients(strengths))
        predictions = rows.x @ coefficients + compute_intercepts(design, coefficients)
        return OutOfFold(rows.get_indices(), predictions, rows.y, rows.get_weights())


@dataclass(frozen=True)
class FoldRows:
    """A `dataset`, and the fold of each of its groups or, without groups, of each training row."""

    dataset: Dataset
    fold_indices: Indices

    def is_cheaper_than_merging(self) -> bool:
        """Return whether a pass over the rows costs less than the merges of one fold's summaries.

        That is so with many category levels, which add nothing to the cost of a coded row.
        """
        dataset = self.dataset
        if not dataset.stored_column_count < dataset.feature_count < dataset.row_count:
            return False
        cell_count = dataset.row_count * (dataset.stored_column_count + dataset.target_count)
        return cell_count * _CODED_CELL_COST < dataset.feature_count**3

    def iter_training_sets(self, forward: bool) -> Iterator[list[Summary]]:
        """Yield the summary of the training rows of each scored fold, in a list of one."""
        folds = np.unique(self.fold_indices)
        for fold in folds[1:] if forward else folds:
            is_omitted = self.fold_indices >= fold if forward else self.fold_indices == fold
            yield [reduce_dataset(self.dataset, is_omitted.astype(int)).folds[0]]

    def split_rows(self, rows: Rows, is_scored: Mask | None) -> dict[int, Rows]:
        """Return those of `rows` that are scored, by fold. None stands for all training rows."""
        indices = rows.get_indices()
        folds = self.fold_indices[indices if rows.groups is None else rows.groups]
        is_kept = np.ones(len(rows), bool) if is_scored is None else is_scored[indices]
        return {
            fold: rows[is_kept & (folds == fold)] for fold in np.unique(folds[is_kept]).tolist()
        }

    def summarize_scored_rows(self, is_scored: Mask) -> Mapping[int, Summary]:
        """Return the summary of the rows that `is_scored` marks, for each fold that has any."""

        def reduce_block(block: Block) -> Reduction:
            folds = self.split_rows(block.training, is_scored)
            return Reduction({fold: summarize_rows(rows) for fold, rows in folds.items()})

        return merge_reductions(self.dataset.map_blocks(reduce_block)).folds


class FoldScorer:
    """A scorer that fits one path for each scored fold, and evaluates it at any strengths.

    `build_path` receives the merged summary of the training folds: those before the scored fold if
    `forward` is true, and otherwise all the others. `fold_rows` has the rows of `folds`, if known.
    All of them are fitted, but only those that `is_scored` marks are scored, unless it is None.
    """

    def __init__(
        self,
        folds: Sequence[Summary],
        forward: bool,
        build_path: Callable[[Summary], RegularizationPath],
        fold_rows: FoldRows | None,
        is_scored: Mask | None,
    ) -> None:
        validation: Mapping[int, Summary] = dict(enumerate(folds))
        if fold_rows and is_scored is not None:
            validation = fold_rows.summarize_scored_rows(is_scored)
        training_sets = _iter_complements(folds, [])
        if fold_rows and fold_rows.is_cheaper_than_merging():
            training_sets = fold_rows.iter_training_sets(forward)
        elif forward:
            training_sets = accumulate(folds[1:-1], _merge_into_prefix, initial=[folds[0]])

        def fit_without_fold(item: tuple[int, list[Summary]]) -> tuple[int, FoldFit]:
            index, summaries = item
            path = build_path(merge_summaries(summaries))
            return index, FoldFit.from_summary(path, validation[index])

        items = (item for item in enumerate(training_sets, int(forward)) if item[0] in validation)
        self._fits = dict(map_in_parallel(fit_without_fold, items))
        self._fold_weights = np.array([validation[index].total_weight for index in self._fits])
        self._fold_rows, self._is_scored = fold_rows, is_scored

    def __call__(self, strengths: Vector, targets: slice) -> ValidationScores:
        fits = self._fits.values()
        errors = map_in_parallel(lambda fit: fit.compute_errors(strengths, targets), fits)
        return ValidationScores.from_folds(np.array(list(errors)), self._fold_weights)

    def predict_out_of_fold(self, strengths: Vector, sampled: SampledDataset | None) -> OutOfFold:
        """Return the predictions at each target's strength, for all scored rows or a sample."""
        fold_rows = self._fold_rows
        assert fold_rows is not None

        def predict_rows(rows: Rows) -> list[OutOfFold]:
            folds = fold_rows.split_rows(rows, self._is_scored)
            return [
                fit.predict_rows(folds[index], strengths)
                for index, fit in self._fits.items()
                if index in folds
            ]

        if sampled and (chunks := predict_rows(sampled.load_sample())):
            return OutOfFold.from_chunks(chunks)
        blocks = fold_rows.dataset.map_blocks(lambda block: predict_rows(block.training))
        return OutOfFold.from_chunks(chunk for chunks in blocks for chunk in chunks)


def _merge_into_prefix(prefix: list[Summary], fold: Summary) -> list[Summary]:
    return [merge_summaries([*prefix, fold])]


def _iter_complements(folds: Sequence[Summary], outside: list[Summary]) -> Iterator[list[Summary]]:
    """Yield, for each of `folds`, summaries that together hold all the others and `outside`.

    By bisection, the time is nearly linear in the fold count, and the memory logarithmic.
    """
    if len(folds) == 1:
        yield outside
        return
    halves = folds[: len(folds) // 2], folds[len(folds) // 2 :]
    for half, other_half in (halves, halves[::-1]):
        others = [*outside, *other_half]
        # The last merge is left to the caller, which runs it in parallel.
        yield from _iter_complements(half, [merge_summaries(others)] if len(half) > 1 else others)
