"""K-fold and forward cross-validation of least squares, computed from the folds' summaries."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from noiseridge.core.data.dataset import Block, Dataset, Rows
from noiseridge.core.data.design import Design
from noiseridge.core.data.reduction import Reduction, merge_reductions, reduce_dataset
from noiseridge.core.data.summary import Summary, merge_summaries, summarize_rows
from noiseridge.core.linear.fit import build_validation_system
from noiseridge.core.linear.path import RegularizationPath
from noiseridge.core.numerics.arrays import Indices, Matrix, Vector
from noiseridge.core.numerics.linalg import CACHE_ELEMENT_COUNT
from noiseridge.core.numerics.parallel import map_in_parallel, split_range
from noiseridge.core.validation.extrapolation import (
    Extrapolations,
    find_extrapolations,
    has_dominant_deviation,
)
from noiseridge.core.validation.folds import ValidationScores

# Reducing one cell of a coded row takes about this many times the merges of one fold, divided by
# the cube of the feature count.
_CODED_CELL_COST = 200


@dataclass(frozen=True)
class FoldFit:
    """A regularization path that was fitted without one fold, and that fold's validation system.

    Attributes:
        compute_shrinkage: Maps strengths to shrinkage factors, with shape (rank, strength_count).
        projections: U'y of the training rows, with shape (rank, target_count).
        validation_u: The system's rows along the path's components, with shape (row_count, rank).
        validation_y: The system's targets, with shape (row_count, target_count).
    """

    compute_shrinkage: Callable[[Vector], Matrix]
    projections: Matrix
    validation_u: Matrix
    validation_y: Matrix

    @staticmethod
    def from_summary(path: RegularizationPath, validation: Summary) -> FoldFit:
        """Return the fit whose squared residuals sum to the mean squared error of `validation`."""
        x, y = build_validation_system(path.design, validation)
        scaled_x = (x / path.design.scales)[:, path.design.active]
        u = path.spectrum.factored_directions.project_rows(scaled_x)
        return FoldFit(path.compute_shrinkage, path.spectrum.projections, u, y)

    @staticmethod
    def from_rows(path: RegularizationPath, validation: Rows) -> FoldFit:
        """Return the fit that has one unweighted residual for each of the `validation` rows."""
        u = path.spectrum.factored_directions.project_rows(
            path.design.compute_regressors(validation)
        )
        y = path.design.center_targets(validation)
        return FoldFit(path.compute_shrinkage, path.spectrum.projections, u, y)

    def iter_residuals(self, strengths: Vector, targets: slice) -> Iterator[Matrix]:
        """Yield the residuals by chunks of `strengths`, with shape (rows, strengths, targets)."""
        y, projections = self.validation_y[:, targets], self.projections[:, targets]
        for chunk in split_range(len(strengths), 4 * CACHE_ELEMENT_COUNT // y.size):
            shrunk = self.compute_shrinkage(strengths[chunk])[:, :, None] * projections[:, None]
            residuals = np.tensordot(self.validation_u, shrunk, axes=1)
            residuals -= y[:, None]
            yield residuals

    def compute_errors(self, strengths: Vector, targets: slice) -> Matrix:
        """Return the sums of the squared residuals, with shape (strength_count, target_count)."""
        chunks = self.iter_residuals(strengths, targets)
        return np.vstack([np.einsum("ilk,ilk->lk", chunk, chunk) for chunk in chunks])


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

    def reduce_without_extrapolations(
        self, designs: Mapping[int, Design]
    ) -> tuple[Reduction, Extrapolations]:
        """Return the reduction of some folds' typical rows, given each fold's training design."""
        parts: list[Extrapolations] = []

        def reduce_block(block: Block) -> Reduction:
            row_folds, summaries = block.get_row_folds(self.fold_indices), {}
            for fold, design in designs.items():
                rows = block.training[row_folds == fold]
                is_extrapolation, extrapolations = find_extrapolations(design, rows.x)
                parts.append(extrapolations)
                if not is_extrapolation.all():
                    summaries[fold] = summarize_rows(rows[~is_extrapolation])
            return Reduction(summaries)

        reduction = merge_reductions(self.dataset.map_blocks(reduce_block))
        return reduction, Extrapolations.from_parts(parts)


class FoldScorer:
    """A scorer that fits one path for each scored fold, and evaluates it at any strengths.

    `build_path` receives the merged summary of the training folds: those before the scored fold if
    `forward` is true, and otherwise all the others. `fold_rows` has the rows of `folds`, if known.
    """

    def __init__(
        self,
        folds: Sequence[Summary],
        forward: bool,
        build_path: Callable[[Summary], RegularizationPath],
        fold_rows: FoldRows | None = None,
    ) -> None:
        fold_count = len(folds)
        scored_folds = range(1 if forward else 0, fold_count)
        if fold_rows and fold_rows.is_cheaper_than_merging():
            training_sets = fold_rows.iter_training_sets(forward)
        else:
            training_sets = _iter_merged_training_sets(folds, forward)

        def fit_without_fold(item: tuple[int, list[Summary]]) -> FoldFit:
            index, training_summaries = item
            path = build_path(merge_summaries(training_summaries))
            if fold_rows and has_dominant_deviation(path.design, folds[index]):
                self._suspect_paths[index] = path
            return FoldFit.from_summary(path, folds[index])

        self._fold_rows = fold_rows
        self._suspect_paths: dict[int, RegularizationPath] = {}
        fits = map_in_parallel(fit_without_fold, zip(scored_folds, training_sets, strict=True))
        self._fits = {
            index: (fit, folds[index].total_weight)
            for index, fit in zip(scored_folds, fits, strict=True)
        }

    def __call__(self, strengths: Vector, targets: slice) -> ValidationScores:
        fits, fold_weights = zip(*self._fits.values(), strict=True)
        errors = map_in_parallel(lambda fit: fit.compute_errors(strengths, targets), fits)
        return ValidationScores.from_folds(np.array(list(errors)), np.array(fold_weights))

    def omit_extrapolations(self) -> tuple[FoldScorer, Extrapolations]:
        """Return a scorer without the extrapolations of the folds that dominate a feature."""
        paths = self._suspect_paths
        if not paths or self._fold_rows is None:
            return self, Extrapolations()
        designs = {index: path.design for index, path in paths.items()}
        reduction, extrapolations = self._fold_rows.reduce_without_extrapolations(designs)
        scorer = copy(self)
        scorer._fits = {index: fit for index, fit in self._fits.items() if index not in paths} | {
            index: (FoldFit.from_summary(paths[index], summary), summary.total_weight)
            for index, summary in reduction.folds.items()
        }
        return scorer, extrapolations


def _iter_merged_training_sets(folds: Sequence[Summary], forward: bool) -> Iterator[list[Summary]]:
    """Yield, for each scored fold, one or two summaries that together hold its training rows."""
    # prefixes[i] merges folds[: i + 1], and suffixes[i] merges folds[i + 1 :]. With them, the
    # number of merges is linear in the fold count, and not quadratic.
    prefixes = _accumulate_summaries(folds[:-1])
    if forward:
        yield from ([prefix] for prefix in prefixes)
        return
    suffixes = _accumulate_summaries(folds[1:][::-1])[::-1]
    yield [suffixes[0]]
    yield from map(list, zip(prefixes[:-1], suffixes[1:], strict=True))
    yield [prefixes[-1]]


def _accumulate_summaries(summaries: Sequence[Summary]) -> list[Summary]:
    """Return the merged summary of each nonempty prefix of `summaries`."""
    return list(accumulate(summaries, lambda merged, summary: merge_summaries([merged, summary])))
