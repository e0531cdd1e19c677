"""The options and the response of `train`."""

from typing import Any, Self

from pydantic import model_validator

from noiseridge.core.data.scaling import Scaling
from noiseridge.operations.schemas.arrays import NumberRowsOrNulls, Numbers
from noiseridge.operations.schemas.base import OperationResponse, Options, ResponseModel
from noiseridge.operations.schemas.noise import Noise
from noiseridge.operations.schemas.penalty import Penalty, RidgeStrength
from noiseridge.operations.schemas.stored_model import FamilyName, Model
from noiseridge.operations.schemas.validation import Cv, Validation
from noiseridge.operations.tuning import LevelName, Levels, TunableKind, check_fixed_noise
from noiseridge.refusals import InvalidInputError


class TrainOptions(Options):
    scaling: Scaling | None = None  # type: ignore[assignment]
    """The scaling applied before the noise and the penalty. The default is
    `standardize_continuous`, or `none` for sparse data or if `intercept` is false."""
    family: FamilyName | None = None
    """`gaussian` predicts a number, `binomial` a class or a proportion, and `poisson` a count, a
    rate or any other positive number. The default is `binomial` for rows whose target has labels
    or only 0 and 1, and otherwise `gaussian`."""
    tune: TunableKind | None = None
    """The kind of noise whose level is tuned, or `ridge` to tune lambda. Without `noise` and
    `penalty`, the default is `dropout` for features that are unscaled by default, and for
    `gaussian` without unscaled 0/1 features. Otherwise it is `ridge`, as it is for `empirical`
    noise without a `penalty`."""
    levels: Levels | None = None
    """The sigmas, rates or lambdas to evaluate. The default covers the useful range."""
    cv: Cv | None = None
    """The cross-validation that scores the levels or, if nothing is tuned, the single fit."""
    noise: Noise | None = None
    """A fixed noise on the scaled features. With it, only `ridge` can be tuned."""
    penalty: RidgeStrength | None = None
    """A fixed ridge penalty. A `lambda` of 0 gives the unpenalized fit. If `noise` is set and
    nothing is tuned, the default for `binomial` and `poisson` is an `alpha` of 1."""
    positive_label: str | None = None
    """Which of two labels is encoded as 1. The default is the last in sorted order."""
    include_out_of_fold: bool = False
    """Whether to return `out_of_fold` and `observed`. It implies cross-validation."""

    @model_validator(mode="after")
    def _check_tuning_options(self) -> Self:
        check_fixed_noise(self.noise, self.tune, "tune")
        if self.levels and not self.tune:
            message = "`levels` needs `tune`, which names the parameter that they are values of"
            raise InvalidInputError("invalid_request", message, options=("levels", "tune"))
        return self

    def get_read_overrides(self) -> dict[str, Any]:
        return {"is_training_model": True}


class TrainedTarget(ResponseModel):
    """One fit of the model."""

    name: str
    """The name of its target, or the label whose probability it predicts."""
    level: float | None
    """The selected sigma, rate or lambda. Null without `tune`."""
    penalty: Penalty
    """For `gaussian`, the total penalty of the noise and the ridge. For other families only the
    ridge penalty, since there the noise is not equivalent to a fixed penalty."""
    validation: Validation | None
    """The cross-validation score of each level. Null without `tune` or `cv`."""
    holdout_deviance: float | None
    """The mean deviance of the held-out rows: for `gaussian`, the mean squared error."""


class Score(ResponseModel):
    """Weighted means over the scored rows. A metric that does not apply is null."""

    deviance: float
    """The mean deviance: for `gaussian` the squared error, and for classes twice the log loss."""
    rmse: float | None
    """The root mean squared error, for `gaussian`."""
    log_loss: float | None
    """The mean negative natural logarithm of the true class's probability, for classes."""
    accuracy: float | None
    """The fraction of rows whose most probable class is the true one, for classes."""
    auc: float | None
    """The area under the ROC curve, for two classes."""


class Metrics(ResponseModel):
    """The scores of one target. A classifier has one target, whatever its number of classes."""

    name: str
    """The name of the target."""
    cross_validation: Score | None
    """The out-of-fold score at the selected level. Null without cross-validation."""
    under_noise: Score | None
    """That score if new rows have the fixed `noise` too. Null unless `gaussian` has one."""
    holdout: Score | None
    """The score on the held-out rows. Null if there are none."""
    baseline: Score | None
    """The score of the intercept-only model on the training rows."""


class TrainAnswer(OperationResponse):
    """A model, and how it was selected."""

    model: Model
    """The model to store and send to `predict`."""
    level_name: LevelName | None
    """The parameter of which the levels are values. Null without `tune`."""
    levels: Numbers | None
    """The levels that were evaluated. Null without `tune`."""
    targets: list[TrainedTarget]
    """The details of each fit."""
    metrics: list[Metrics]
    """The scores of each target. A classifier has one entry."""
    holdout_accuracy: float | None
    """The weighted accuracy on the held-out rows. Null without held-out rows or classes."""
    out_of_fold: NumberRowsOrNulls | None
    """For each input row, the predictions at the selected level by a fit that omitted it, shaped as
    those of `predict`. A row that was never scored has nulls. Null unless `include_out_of_fold`."""
    observed: NumberRowsOrNulls | None
    """The targets that `out_of_fold` predicts, in the same shape. A class is 1 or 0."""
