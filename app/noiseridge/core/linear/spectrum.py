"""The eigendecomposition of the hat matrix, which gives the fit at every penalty strength."""

from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.optimize import brentq  # This is slow to import, and rarely needed.

from noiseridge.core.data.design import Design
from noiseridge.core.noise.penalty import PenaltyMatrix
from noiseridge.core.numerics import lapack
from noiseridge.core.numerics.accurate_svd import compute_accurate_svd
from noiseridge.core.numerics.arrays import Matrix, Vector
from noiseridge.core.numerics.basis import compute_basis
from noiseridge.core.numerics.linalg import compute_column_norms, compute_orthogonal_complement
from noiseridge.core.numerics.matrix_product import MatrixProduct
from noiseridge.core.numerics.rounding import ARITHMETIC_ROUNDING

# The left vectors, singular values and directions of a Spectrum.
type _Components = tuple[Matrix, Vector, MatrixProduct]

# A finite cap keeps ratio / (1 + ratio) from becoming NaN.
_MAX_PENALTY_RATIO = 1e300
# The root finder's bracket is widened by this much on the log scale, to be safe from rounding.
_LOG_BRACKET_MARGIN = 3


@dataclass(frozen=True)
class Spectrum:
    """The components of a Design under the penalty t P, from the least shrunk to the most.

    `left_vectors` (m, rank) is orthonormal, and equals design.matrix @ `directions`. At strength
    t, the fit multiplies each row of `projections` (rank, target_count) by the shrinkage factor
    d² / (d² + row_count * t), where d is its entry in `singular_values`. If P = I, this is the SVD,
    with V = directions * d. An unpenalized component has an infinite singular value.
    """

    row_count: int
    left_vectors: Matrix
    singular_values: Vector
    factored_directions: MatrixProduct
    projections: Matrix

    @property
    def directions(self) -> Matrix:
        """The coefficients of each component, with shape (active_count, rank)."""
        return self.factored_directions.dense

    @property
    def rank(self) -> int:
        return len(self.singular_values)

    def compute_shrinkage(self, strengths: Vector | float = 1.0) -> Matrix:
        """Return the shrinkage factors, with shape (rank, *strengths.shape)."""
        shrinkage: Matrix = 1 / (1 + self.compute_penalty_ratios(strengths))
        return shrinkage

    def compute_penalty_ratios(self, strengths: Vector | float) -> Matrix:
        """Return row_count * t / d² for each singular value d and strength t."""
        with np.errstate(over="ignore"):
            root_penalties = np.sqrt(self.row_count * strengths)
            ratios = np.multiply.outer(1 / self.singular_values, root_penalties) ** 2
        capped: Matrix = np.minimum(ratios, _MAX_PENALTY_RATIO)
        return capped

    def compute_df(self, strength: float = 1.0) -> float:
        """Return the effective degrees of freedom at `strength`, excluding the intercept."""
        return float(self.compute_shrinkage(strength).sum())

    def compute_coefficients(self) -> Matrix:
        """Return the scaled coefficients at strength 1, with shape (active_count, target_count)."""
        shrunk_projections = self.compute_shrinkage()[:, None] * self.projections
        return self.factored_directions.apply_to(shrunk_projections)

    def find_strength_for_df(self, df: float) -> float:
        """Return the strength that gives `df`, which must be at most `rank`."""
        if df == self.rank:
            return 0.0

        # scipy keeps this function in a reference cycle, so it must not capture the matrices.
        def compute_df_error(log_strength: float, spectrum: Spectrum) -> float:
            return spectrum.compute_df(np.exp(log_strength)) - df

        # Every shrinkage factor is at least df / rank at the lower bound, and at most that at the
        # upper bound.
        extreme_values = self.singular_values[[-1, 0]]
        lower, upper = np.log(extreme_values**2 * (self.rank - df) / df / self.row_count)
        bracket = lower - _LOG_BRACKET_MARGIN, upper + _LOG_BRACKET_MARGIN
        return float(np.exp(brentq(compute_df_error, *bracket, args=(self,), xtol=1e-14)))


def compute_spectrum(design: Design, penalty: PenaltyMatrix | None = None) -> Spectrum:
    """Return the spectrum of `design` under `penalty`, which defaults to the identity."""
    a, tolerance = design.matrix, design.tolerance
    if penalty is None:
        active_penalty = PenaltyMatrix.from_ridge(1, a.shape[1])
    else:
        active_penalty = penalty.select_features(design.active)
    remainder, penalty_rows = active_penalty.split_low_rank()
    if active_penalty.is_diagonal:
        u, d, directions = _decompose_diagonal(a, tolerance, np.sqrt(active_penalty.diagonal))
    elif remainder.is_diagonal and len(a) + len(penalty_rows) < a.shape[1]:
        u, d, directions = _decompose_low_rank(design, penalty_rows, remainder.diagonal)
    else:
        u, d, directions = _decompose_correlated(a, tolerance, active_penalty.compute_root())
    return Spectrum(design.row_count, u, d, directions, u.T @ design.responses)


def append_penalty_rows(design: Design, rows: Matrix) -> Design:
    """Return `design` with `rows` (k, active_count) appended, and zero responses for them.

    That adds |`rows` @ b|² to the residual sum of squares.
    """
    if not len(rows):
        return design
    return replace(
        design,
        matrix=np.vstack([design.matrix, rows]),
        responses=np.pad(design.responses, ((0, len(rows)), (0, 0))),
        tolerance=design.tolerance + ARITHMETIC_ROUNDING * compute_column_norms(rows),
    )


def _decompose_diagonal(a: Matrix, tolerance: Vector, penalty_roots: Vector) -> _Components:
    """Return the components of `a` under the penalty diag(`penalty_roots`²).

    Dividing each column by its penalty root reduces the problem to ridge regression. Unpenalized
    columns are first projected out of the others, and form the leading components.
    """
    is_penalized = penalty_roots != 0
    if is_penalized.all():
        scaled = a if (penalty_roots == 1).all() else a / penalty_roots
        u, d, v = compute_accurate_svd(scaled, tolerance / penalty_roots)
        return u, d, v.divide_by(penalty_roots, d)
    is_free = ~is_penalized
    basis = compute_basis(a[:, is_free], tolerance[is_free])
    free_directions = basis.compute_directions()
    projections = basis.left.T @ a[:, is_penalized]
    residuals = a[:, is_penalized] - basis.left @ projections
    residuals -= basis.left @ (basis.left.T @ residuals)  # Reorthogonalize to full precision.
    # The projection propagates the rounding errors of the free columns into the residuals.
    propagated_errors = np.abs(free_directions @ projections).T @ tolerance[is_free]
    residual_tolerance = tolerance[is_penalized] + propagated_errors / np.sqrt(is_free.sum())
    u, d, penalized_directions = _decompose_diagonal(
        residuals, residual_tolerance, penalty_roots[is_penalized]
    )
    directions = np.zeros((len(penalty_roots), basis.rank + len(d)))
    directions[is_free] = free_directions @ np.hstack(
        [np.eye(basis.rank), -projections @ penalized_directions.dense]
    )
    directions[is_penalized, basis.rank :] = penalized_directions.dense
    return (
        np.hstack([basis.left, u]),
        np.r_[np.full(basis.rank, np.inf), d],
        MatrixProduct(directions),
    )


def _decompose_low_rank(design: Design, root: Matrix, independent: Vector) -> _Components:
    """Return the components of a wide `design` under R'R + diag(`independent`), for R = `root`.

    Once the diagonal is scaled to ones and zeros, the coefficients of either group of features lie
    in the span of that group's rows of the data and of R. The problem is solved in that span.
    """
    # The span does not depend on the magnitude of R, but its numerical rank would.
    root_norms = compute_column_norms(root)
    norm_ratios = compute_column_norms(design.matrix)[root_norms > 0] / root_norms[root_norms > 0]
    stacked = append_penalty_rows(design, root * np.median(norm_ratios))

    # An orthonormal basis keeps the penalty on this group equal to the identity.
    is_penalized = independent > 0
    scales = np.sqrt(independent[is_penalized])
    basis = compute_basis(
        stacked.matrix[:, is_penalized] / scales, stacked.tolerance[is_penalized] / scales
    )
    right = np.eye(basis.rank) if basis.right is None else basis.right
    # This group's basis makes the stacked rows orthonormal instead, whatever the columns' units.
    free_basis = compute_basis(stacked.matrix[:, ~is_penalized], stacked.tolerance[~is_penalized])
    span = np.zeros((len(independent), basis.rank + free_basis.rank))
    span[is_penalized, : basis.rank] = right / scales[:, None]
    span[~is_penalized, basis.rank :] = free_basis.compute_directions()

    span_root = _drop_dependent_rows(root) @ span
    u, d, directions = _decompose_correlated(
        design.matrix @ span,
        _project_tolerance(design.tolerance, span),
        np.vstack([np.eye(basis.rank, span.shape[1]), span_root]),
    )
    return u, d, MatrixProduct(span, directions.dense)


def _project_tolerance(tolerance: Vector, transform: Matrix) -> Vector:
    """Return the column tolerances of A @ `transform`, given those of A."""
    return compute_column_norms(transform * tolerance[:, None])


def _decompose_correlated(a: Matrix, tolerance: Vector, root: Matrix) -> _Components:
    """Return the components of `a` under the penalty G'G, where G is `root`.

    A change of variables makes the penalty diagonal. The columns are normalized first, so that it
    does not mix columns of very different scales.
    """
    column_count, norms = a.shape[1], np.maximum(compute_column_norms(a), tolerance)
    penalty_root = _drop_dependent_rows(root) / norms
    upper, column_order = lapack.compute_pivoted_upper(penalty_root)
    pivots, penalty_rank = np.diag(upper), len(upper)
    unit_upper = np.vstack([upper / pivots[:, None], np.eye(column_count)[penalty_rank:]])
    transform = lapack.invert_upper(unit_upper)[np.argsort(column_order)] / norms[:, None]
    u, d, transformed_directions = _decompose_diagonal(
        a @ transform,
        tolerance=_project_tolerance(tolerance, transform),
        penalty_roots=np.r_[np.abs(pivots), np.zeros(column_count - penalty_rank)],
    )
    directions = transform @ transformed_directions.dense
    free_directions = transformed_directions.dense[penalty_rank:, np.isinf(d)]
    free_count, free_rank = free_directions.shape
    if free_rank < free_count:
        # Project out the null space shared by the data and the penalty, for the minimum norm.
        complement = compute_orthogonal_complement(free_directions)
        null_space = np.linalg.qr(transform[:, penalty_rank:] @ complement).Q
        directions -= null_space @ (null_space.T @ directions)
    return u, d, MatrixProduct(directions)


def _drop_dependent_rows(root: Matrix) -> Matrix:
    """Return a matrix of full row rank with the same Gram matrix as `root`."""
    norms = compute_column_norms(root)
    basis = compute_basis(root, ARITHMETIC_ROUNDING * np.where(norms > 0, norms, 1))
    return root if basis.rank == len(root) else basis.left.T @ root
