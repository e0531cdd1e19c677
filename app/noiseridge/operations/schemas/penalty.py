"""The request and response schemas of a penalty."""

from typing import Literal, Self

from pydantic import Field, model_validator

from noiseridge.core.data.design import Design
from noiseridge.core.data.scaling import ScaledFeatures
from noiseridge.core.errors import DfAboveRankError
from noiseridge.core.linear.spectrum import Spectrum, compute_spectrum
from noiseridge.core.linear.translations import translate_penalty
from noiseridge.core.noise import penalty as core
from noiseridge.limits import check_response_limit
from noiseridge.operations.schemas.arrays import NumberRows, Numbers
from noiseridge.operations.schemas.base import (
    RequestModel,
    ResponseModel,
    make_validator_error,
    to_option_name,
)
from noiseridge.operations.schemas.per_feature import Variance
from noiseridge.operations.schemas.translations import Translations
from noiseridge.refusals import InvalidInputError

# A response holds the full matrix of a low-rank penalty up to this many features.
_MAX_EXPANDED_FEATURE_COUNT = 256


class RidgeStrength(RequestModel):
    """The strength of a ridge penalty. Give exactly one of the three fields."""

    lambda_: Variance | None = Field(None, alias="lambda")
    """The coefficient of |b|² when it is added to the mean squared error."""
    alpha: Variance | None = None
    """The coefficient of |b|² when it is added to the sum of squared errors, as in scikit-learn. It
    equals the row count times lambda."""
    df: float | None = Field(None, ge=1e-12)
    """The effective degrees of freedom that the fit should have, excluding the intercept."""

    @model_validator(mode="after")
    def _validate_field_count(self) -> Self:
        if sum(value is not None for _, value in self) != 1:
            message = "Give exactly one of `lambda`, `alpha` and `df`"
            raise make_validator_error(message, ("lambda", "alpha", "df"))
        return self

    def compute_lambda(self, row_count: int, pointer: str) -> float:
        """Return lambda from `lambda` or `alpha`. Reject `df`, which needs a dense linear fit."""
        if self.df is not None:
            message = "`df` requires squared error and dense rows. Give `alpha` or `lambda`."
            options = [to_option_name(f"{pointer}/{name}") for name in ("df", "alpha", "lambda")]
            raise InvalidInputError("invalid_request", message, f"{pointer}/df", options=options)
        return self.lambda_ or (self.alpha or 0) / row_count

    def to_penalty(
        self, design: Design, pointer: str, spectrum: Spectrum | None = None
    ) -> core.PenaltyMatrix:
        """Return the ridge penalty. `spectrum` is that of `design`, if it is already computed."""
        if self.df is None:
            return core.PenaltyMatrix.from_ridge(
                self.compute_lambda(design.row_count, pointer), design.feature_count
            )
        try:
            strength = (spectrum or compute_spectrum(design)).find_strength_for_df(self.df)
        except DfAboveRankError as error:
            message = (
                f"`df` is {self.df:g}, but it can be at most the rank of the data, {error.rank}."
            )
            pointer = f"{pointer}/df"
            raise InvalidInputError(
                "df_out_of_range", message, pointer, options=(to_option_name(pointer),)
            ) from None
        return core.PenaltyMatrix.from_ridge(strength, design.feature_count)


class Penalty(ResponseModel):
    """The matrix P in (1/n) |y - b0 - X b|² + b'P b, where X and b are in scaled units."""

    form: Literal["ridge", "diagonal", "matrix"]
    """The structure of P. It is `ridge` if P is lambda times the identity."""
    lambda_: float | None = Field(alias="lambda")
    """The ridge lambda. Null unless the form is `ridge`."""
    alpha: float | None
    """The row count times lambda. Null unless the form is `ridge`."""
    diagonal: Numbers
    """The diagonal of P."""
    matrix: NumberRows | None
    """The full matrix P. Null unless the form is `matrix`, and for noise in the units of the data
    on more than 256 features."""
    translations: Translations
    """The arguments that give this fit on the scaled features in other libraries."""

    @staticmethod
    def from_core_with_translations(design: Design, penalty: core.PenaltyMatrix) -> Penalty:
        return Penalty.from_core(design, penalty, translate_penalty(design, penalty))

    @staticmethod
    def from_core(
        scaled: ScaledFeatures, penalty: core.PenaltyMatrix, translations: object = None
    ) -> Penalty:
        strength = penalty.get_ridge_strength(scaled.active)
        form, matrix = "ridge", None
        if strength is None:
            form = "diagonal" if penalty.is_diagonal else "matrix"
        remainder, _ = penalty.split_low_rank()
        is_omitted = remainder.is_diagonal and scaled.feature_count > _MAX_EXPANDED_FEATURE_COUNT
        if form == "matrix" and not is_omitted:
            matrix = penalty.to_dense()
            hint = "Send fewer features, or give `sigma` instead of `covariance`."
            check_response_limit(matrix.size, hint, options=("noise.sigma", "noise.covariance"))
        return Penalty.model_validate(
            {
                "form": form,
                "lambda": strength,
                "alpha": None if strength is None else scaled.row_count * strength,
                "diagonal": penalty.diagonal,
                "matrix": matrix,
                "translations": translations or {},
            }
        )
