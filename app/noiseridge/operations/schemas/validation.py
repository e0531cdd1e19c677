"""The `cv` field of a request, and the `validation` field of a response."""

from typing import Literal

from pydantic import Field

from noiseridge.core.validation.search import SelectionRule
from noiseridge.operations.schemas.arrays import NumbersOrNulls
from noiseridge.operations.schemas.base import Integer, RequestModel, ResponseModel

CvMethod = Literal["loo", "folds", "forward"]


class Cv(RequestModel):
    """The cross-validation that scores each level."""

    method: CvMethod | None = None
    """`loo` is exact leave-one-out. It requires squared error and no `groups`, and is then the
    default. `folds` is k-fold cross-validation with random folds that never split a group.
    `forward` is forward chaining: it splits the rows in order, or the groups in time order, into
    consecutive folds, and scores each with a fit to the folds before it."""
    folds: Integer | None = Field(default=None, ge=2, le=1000)
    """The number of folds to score. The default is 10 for squared error, and otherwise 5."""
    seed: Integer = Field(default=0, ge=0, le=2**53 - 1)
    """The seed of the random fold assignment."""
    rule: SelectionRule = "best"
    """`best` selects the level with the lowest error. `one_standard_error` selects the strongest
    level whose error is within one standard error of the lowest."""

    @property
    def uses_folds(self) -> bool:
        """Whether these options request k-fold or forward-chaining cross-validation."""
        if self.method is None:
            return self.folds is not None
        return self.method != "loo"


class Validation(ResponseModel):
    """The cross-validation scores of each level."""

    method: CvMethod
    """The cross-validation method that was used."""
    folds: int
    """The number of folds that were scored. In `loo`, each row is a fold."""
    errors: NumbersOrNulls
    """For each level, the mean deviance of the scored rows: for `gaussian`, the squared error."""
    standard_errors: NumbersOrNulls
    """For each level, the standard error of that weighted mean, with the folds as the sample."""
