"""The exceptions of the core. They carry values, from which the operations format messages."""

from dataclasses import dataclass


class ComputationError(Exception):
    """A computation has no result because of its input, and not because of a bug."""


@dataclass
class ColumnOutOfRangeError(ComputationError):
    """Arithmetic on a column of [X Y] would overflow or, if `too_small`, underflow."""

    column_index: int
    too_small: bool


@dataclass
class NoiseOutOfRangeError(ComputationError):
    """Arithmetic on the noise of a feature would overflow."""

    feature_index: int


class AllFeaturesConstantError(ComputationError):
    """A simulation was requested, but every feature is constant."""


class RowsRequiredError(ComputationError):
    """A simulation needs the individual rows, but only summaries are available."""


class UnsupportedNoiseError(ComputationError):
    """The expected loss has no implemented formula under this sequence of noises."""


class UnsupportedSparseNoiseError(ComputationError):
    """The noise would require work for each implicit zero of a sparse matrix."""


class ConvergenceError(ComputationError):
    """The coefficients diverge, or the solver could not confirm that it reached a minimum."""


@dataclass
class RankDeficientError(ComputationError):
    """The features are linearly dependent, and the computation requires full rank."""

    feature_count: int
    rank: int


class ConstantFeatureError(ComputationError):
    """A constant feature was given a nonzero measurement error variance."""


@dataclass
class ExcessiveErrorVarianceError(ComputationError):
    """The correction has a solution only below `max_fraction` times the given error variances."""

    max_fraction: float


@dataclass
class NoReplicatesError(ComputationError):
    """No row has two measurements of a feature, so its error variance cannot be estimated."""

    feature_index: int
