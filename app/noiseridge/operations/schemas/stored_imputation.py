"""The stored form of a model's imputer."""

from collections.abc import Mapping, Sequence

import numpy as np

from noiseridge.core.imputation.covariance import DenseCovariance, FactorCovariance
from noiseridge.core.imputation.imputer import Imputer
from noiseridge.operations.schemas.arrays import NumberRows, Numbers
from noiseridge.operations.schemas.base import RequestModel


class Imputation(RequestModel):
    """A normal model of the numeric columns, from which a missing value gets its conditional mean.
    Each list has an entry for each numeric column, in order. It describes the standardized columns
    (x - `fills`) / `scales`."""

    scales: Numbers
    """The standard deviation of the observed values, or 1 for a constant column."""
    minimums: Numbers
    """The smallest value in the training rows."""
    maximums: Numbers
    """The largest value in the training rows."""
    covariance: NumberRows | None
    """The regularized covariance matrix. Null if there are `loadings`."""
    loadings: NumberRows | None
    """Without `covariance`, L in the covariance L L' + diag(`residual_variances`)."""
    residual_variances: Numbers | None
    """Without `covariance`, the variance that the `loadings` do not explain."""

    @staticmethod
    def from_core(imputer: Imputer) -> Imputation:
        covariance = imputer.covariance
        factors = covariance if isinstance(covariance, FactorCovariance) else None
        return Imputation.model_construct(
            scales=imputer.scales,
            minimums=imputer.minimums,
            maximums=imputer.maximums,
            covariance=covariance.matrix if isinstance(covariance, DenseCovariance) else None,
            loadings=factors.loadings if factors else None,
            residual_variances=factors.residual_variances if factors else None,
        )

    def to_core(self, inputs: Sequence[str], fills: Mapping[str, float]) -> Imputer:
        """Return the imputer of those `inputs` that have `fills`, which are their means."""
        means = np.array([fills[name] for name in inputs if name in fills])
        covariance: DenseCovariance | FactorCovariance
        if self.covariance is not None:
            covariance = DenseCovariance(self.covariance)
        else:
            assert self.loadings is not None and self.residual_variances is not None
            covariance = FactorCovariance(self.loadings, self.residual_variances)
        return Imputer(means, self.scales, self.minimums, self.maximums, covariance)

    def is_valid(self, column_count: int) -> bool:
        """Return whether this describes `column_count` columns, with a definite covariance."""
        arrays = [array for _, array in self if array is not None]
        if not all(len(array) == column_count and np.isfinite(array).all() for array in arrays):
            return False
        if (self.scales <= 0).any() or (self.minimums > self.maximums).any():
            return False
        if self.covariance is not None:
            try:
                np.linalg.cholesky(self.covariance)
            except np.linalg.LinAlgError:
                return False
            return np.array_equal(self.covariance, self.covariance.T)
        if self.loadings is None or self.residual_variances is None:
            return False
        # In standardized columns, training gives loadings up to about 1, and variances from 1e-10.
        is_in_range = np.abs(self.loadings).max() <= 1e4 and self.residual_variances.min() >= 1e-12
        return self.loadings.shape[1] <= column_count and bool(is_in_range)
