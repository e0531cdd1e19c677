"""The request and response schemas of a penalty."""

from typing import Literal, Self

from pydantic import Field, model_validator

from noiseridge.core.costs import MAX_REPORTED_MATRIX_SIZE
from noiseridge.core.data.design import Design
from noiseridge.core.data.scaling import ScaledFeatures
from noiseridge.core.linear.spectrum import Spectrum, compute_spectrum
from noiseridge.core.linear.translations import translate_penalty
from noiseridge.core.noise import penalty as core
from noiseridge.limits import check_response_limit
from noiseridge.operations.schemas.arrays import NumberRows, Numbers
from noiseridge.operations.schemas.base import (
    RequestModel,
    ResponseModel,
    make_option_error,
    to_option_name,
)
from noiseridge.operations.schemas.per_feature import Variance
from noiseridge.operations.schemas.translations import Translations
from noiseridge.refusals import InvalidInputError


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
            raise InvalidInputError("invalid_request", message, options=("lambda", "alpha", "df"))
        return self

    def compute_lambda(
        self, scaled: ScaledFeatures, pointer: str, spectrum: Spectrum | None = None
    ) -> float:
        """Return lambda. `df` needs `scaled` to be a Design, whose `spectrum` may be given."""
        if self.df is None:
            return self.lambda_ or (self.alpha or 0) / scaled.row_count
        if not isinstance(scaled, Design):
            message = "`df` requires squared error and dense rows. Give `alpha` or `lambda`."
            options = [to_option_name(f"{pointer}/{name}") for name in ("df", "alpha", "lambda")]
            raise InvalidInputError("invalid_request", message, f"{pointer}/df", options=options)
        spectrum = spectrum or compute_spectrum(scaled)
        if self.df > spectrum.rank:
            message = (
                f"`df` is {self.df:g}, but it can be at most the rank of the data, {spectrum.rank}."
            )
            raise make_option_error("df_out_of_range", message, f"{pointer}/df")
        return spectrum.find_strength_for_df(self.df)

    def to_penalty(
        self, design: Design, pointer: str, spectrum: Spectrum | None = None
    ) -> core.PenaltyMatrix:
        """Return the ridge penalty. `spectrum` is that of `design`, if it is already computed."""
        ridge_lambda = self.compute_lambda(design, pointer, spectrum)
        return core.PenaltyMatrix.from_ridge(ridge_lambda, design.feature_count)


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
    def from_core(scaled: ScaledFeatures, penalty: core.PenaltyMatrix) -> Penalty:
        """Return the description of `penalty`, with translations for a Design of one target."""
        strength = penalty.get_ridge_strength(scaled.active)
        form, matrix = "ridge", None
        if strength is None:
            form = "diagonal" if penalty.is_diagonal else "matrix"
        remainder, _ = penalty.split_low_rank()
        is_omitted = remainder.is_diagonal and scaled.feature_count > MAX_REPORTED_MATRIX_SIZE
        if form == "matrix" and not is_omitted:
            matrix = penalty.to_dense()
            hint = "Send fewer features, or give `sigma` instead of `covariance`."
            check_response_limit(matrix.size, hint, options=("noise.sigma", "noise.covariance"))
        translations: object = {}
        # A translation can depend on the target, so several targets have none.
        if isinstance(scaled, Design) and scaled.summary.target_count == 1:
            translations = translate_penalty(scaled, penalty)
        return Penalty.model_validate(
            {
                "form": form,
                "lambda": strength,
                "alpha": None if strength is None else scaled.row_count * strength,
                "diagonal": penalty.diagonal,
                "matrix": matrix,
                "translations": translations,
            }
        )
