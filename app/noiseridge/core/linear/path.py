"""The regularization path: the fits at every penalty strength, from one decomposition."""

from dataclasses import dataclass

import numpy as np

from noiseridge.core.data.design import Design
from noiseridge.core.linear.spectrum import Spectrum, append_penalty_rows, compute_spectrum
from noiseridge.core.noise.penalty import PenaltyMatrix, find_common_value
from noiseridge.core.numerics.arrays import Matrix, Vector
from noiseridge.core.numerics.linalg import compute_column_norms

# At strength 0 the leave-one-out error of an interpolated row is 0 / 0. This multiple of the
# smallest half-shrinkage strength gives the limit instead.
_MIN_RELATIVE_STRENGTH = 1e-30


@dataclass(frozen=True)
class RegularizationPath:
    """The fits under the penalty t P + F, for any strength t and a fixed penalty F.

    If P is a multiple of the identity, a ridge term of F adds `strength_offset` to t. The rest of F
    is represented by `ridge_row_count` rows appended to the design matrix.
    """

    design: Design
    spectrum: Spectrum
    strength_offset: float = 0.0
    ridge_row_count: int = 0

    @staticmethod
    def from_design(
        design: Design, unit_penalty: PenaltyMatrix, fixed: PenaltyMatrix
    ) -> RegularizationPath:
        """Return the path whose P is `unit_penalty`, and whose F is `fixed`."""
        remainder, rows = fixed.select_features(design.active).split_low_rank()
        unit_strength = unit_penalty.get_ridge_strength(design.active)
        strength_offset = 0.0
        if remainder.diagonal.any():
            ridge = find_common_value(remainder.diagonal) if remainder.is_diagonal else None
            if ridge and unit_strength:
                strength_offset = ridge / unit_strength
            else:
                rows = np.vstack([rows, remainder.compute_root()])
        augmented = append_penalty_rows(design, np.sqrt(design.row_count) * rows)
        spectrum = compute_spectrum(augmented, unit_penalty)
        return RegularizationPath(augmented, spectrum, strength_offset, len(rows))

    @property
    def residual_df(self) -> int:
        """These are the residual degrees of freedom at strength 0, counting the ridge rows."""
        return max(self.design.total_df + self.ridge_row_count - self.spectrum.rank, 0)

    @property
    def half_shrinkage_strengths(self) -> tuple[float, float]:
        """These strengths shrink the last and the first penalized component by half."""
        singular_values = self.spectrum.singular_values
        finite_values = singular_values[np.isfinite(singular_values)]
        strengths = finite_values**2 / self.design.row_count + self.strength_offset
        return (float(strengths[-1]), float(strengths[0])) if len(strengths) else (1.0, 1.0)

    def compute_shrinkage(self, strengths: Vector) -> Matrix:
        """Return the shrinkage factors, with shape (rank, strength_count)."""
        return self.spectrum.compute_shrinkage(strengths + self.strength_offset)

    def compute_shrinkage_complement(self, strengths: Vector) -> Matrix:
        """Return 1 - `compute_shrinkage(strengths)`, without cancellation."""
        ratios = self.spectrum.compute_penalty_ratios(strengths + self.strength_offset)
        complement: Matrix = ratios / (1 + ratios)
        return complement

    def compute_leave_one_out_complement(self, strengths: Vector) -> Matrix:
        """Return `compute_shrinkage_complement`, with a negligible strength in place of 0."""
        min_strength = _MIN_RELATIVE_STRENGTH * self.half_shrinkage_strengths[0]
        return self.compute_shrinkage_complement(np.maximum(strengths, min_strength))

    def compute_coefficients(self, strengths: Vector) -> Matrix:
        """Return the scaled coefficients, with shape (active_count, strength_count).

        `strengths` has one entry per target, or any number of entries if there is one target.
        """
        shrunk_projections = self.compute_shrinkage(strengths) * self.spectrum.projections
        return self.spectrum.factored_directions.apply_to(shrunk_projections)

    def compute_df(self, strengths: Vector) -> Vector:
        """Return the effective degrees of freedom at each strength, excluding the intercept."""
        left_vectors = self.spectrum.left_vectors
        data_vectors = left_vectors[: len(left_vectors) - self.ridge_row_count]
        df: Vector = compute_column_norms(data_vectors) ** 2 @ self.compute_shrinkage(strengths)
        return df

    def compute_residuals(self) -> Matrix:
        """Return the residuals of `design.responses` at strength 0, in the same shape."""
        fitted: Matrix = self.spectrum.left_vectors @ self.spectrum.projections
        return self.design.responses - fitted

    def compute_gcv(self, strengths: Vector, offsets: Vector | float = 0.0) -> Matrix:
        """Return generalized cross-validation scores, with shape (strength_count, target_count).

        `offsets` is a constant added to each target's residuals. An undefined score is NaN.
        """
        row_count, projections = self.design.row_count, self.spectrum.projections
        complement = self.compute_shrinkage_complement(strengths)
        if self.ridge_row_count:
            data_rows = slice(-self.ridge_row_count)
            left_vectors = self.spectrum.left_vectors[data_rows]
            base_residuals = self.compute_residuals()[data_rows]
            residuals = (
                base_residuals + left_vectors @ (projections * factors[:, None])
                for factors in complement.T
            )
            residual_squares = np.array([compute_column_norms(r) ** 2 for r in residuals])
            residual_df = self.design.total_df - self.compute_df(strengths)
        else:
            residual_squares = complement.T**2 @ projections**2
            if self.residual_df:  # Otherwise the residuals at strength 0 are rounding error.
                residual_squares += compute_column_norms(self.compute_residuals()) ** 2
            residual_df = self.residual_df + complement.sum(axis=0)
        with np.errstate(all="ignore"):
            scores: Matrix = (
                row_count * (residual_squares + row_count * offsets**2) / residual_df[:, None] ** 2
            )
        return np.where(np.isfinite(scores), scores, np.nan)
