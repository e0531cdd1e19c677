"""The stored form of the residual quantiles of one fit."""

import numpy as np
from pydantic import Field

from noiseridge.core.residual_quantiles import COVERAGES, ResidualQuantiles
from noiseridge.operations.schemas.arrays import NumberRows, Numbers
from noiseridge.operations.schemas.base import RequestModel


class Quantiles(RequestModel):
    """The bounds of one fit's out-of-fold residuals. `lower` and `upper` have a row for each bin of
    predictions, and a column for each of the coverages 0, 0.25, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9,
    0.95, 0.98, 0.99, 0.995 and 0.999."""

    row_count: float = Field(ge=0, le=1e300)
    """The effective number of residuals, which limits the coverage."""
    edges: Numbers
    """The largest prediction of each bin but the last."""
    lower: NumberRows
    """What is added to a prediction to give its lower bound."""
    upper: NumberRows
    """What is added to a prediction to give its upper bound."""

    def to_core(self) -> ResidualQuantiles:
        return ResidualQuantiles(**vars(self))

    def is_valid(self) -> bool:
        """Return whether there are ordered, finite bounds for each bin and coverage."""
        shape = len(self.edges) + 1, len(COVERAGES)
        if not (self.edges.ndim == 1 and self.lower.shape == self.upper.shape == shape):
            return False
        is_finite = np.isfinite(self.lower).all() and np.isfinite(self.upper).all()
        is_ordered = (self.lower <= self.upper).all() and (self.edges[:-1] <= self.edges[1:]).all()
        return bool(is_finite and is_ordered and len(self.edges) <= np.iinfo(np.int8).max)
