"""The singular value decomposition X = U D V' of the scaled features, compact or full."""

from dataclasses import dataclass

import numpy as np

from noiseridge.core.data.dataset import Dataset
from noiseridge.core.data.design import Design
from noiseridge.core.linear.spectrum import compute_spectrum
from noiseridge.core.numerics.arrays import Matrix, Vector
from noiseridge.core.numerics.linalg import (
    compute_leading_signs,
    compute_orthogonal_complement,
    make_orthonormal,
)


@dataclass(frozen=True)
class Svd:
    """The factors. `all_singular_values` has every nonzero value, even if they are truncated."""

    u: Matrix | None
    singular_values: Vector
    v: Matrix
    all_singular_values: Vector


def compute_compact_svd(
    design: Design, dataset: Dataset | None, component_count: int | None
) -> Svd:
    """Return the first `component_count` components, or all nonzero ones if it is None.

    `design` must have no intercept, which would center X. U is None if `dataset` is None.
    """
    spectrum = compute_spectrum(design)
    singular_values = spectrum.singular_values[:component_count]
    directions = spectrum.directions[:, :component_count]
    v = make_orthonormal(directions * singular_values)
    signs = compute_leading_signs(v)
    return Svd(
        u=None if dataset is None else compute_left_vectors(design, dataset, directions * signs),
        singular_values=singular_values,
        v=design.expand_to_all_features(v * signs),
        all_singular_values=spectrum.singular_values,
    )


def compute_full_svd(design: Design, dataset: Dataset | None) -> Svd:
    """Return the SVD with square U (n, n) and V (p, p). U is None if `dataset` is None."""
    n, p = design.row_count, design.feature_count
    compact = compute_compact_svd(design, dataset, None)
    v = _extend_to_orthogonal(compact.v)
    u = None
    if dataset is not None and compact.u is not None:
        root_weights = np.sqrt(dataset.collect_rows(design.normalize_weights))[:, None]
        u = _extend_to_orthogonal(compact.u * root_weights) / root_weights
    zeros = np.zeros(min(n, p) - len(compact.singular_values))
    return Svd(u, np.r_[compact.singular_values, zeros], v, compact.all_singular_values)


def compute_left_vectors(design: Design, dataset: Dataset, directions: Matrix) -> Matrix:
    """Return U (row_count, rank) for `directions` (active_count, rank).

    U is orthonormal under the normalized row weights.
    """
    project_rows = design.make_row_projector(directions)
    chunks = list(dataset.map_rows(project_rows, design.chunk_row_count))
    u = np.concatenate(chunks, out=np.empty((design.row_count, directions.shape[1])))
    # X V / d is orthonormal only to within machine epsilon times the condition number.
    weights = (
        None if design.summary.has_equal_weights else dataset.collect_rows(design.normalize_weights)
    )
    return make_orthonormal(u, weights)


def _extend_to_orthogonal(columns: Matrix) -> Matrix:
    """Return a square orthogonal matrix that starts with the orthonormal `columns`."""
    complement = compute_orthogonal_complement(columns)
    return np.hstack([columns, complement * compute_leading_signs(complement)])
