"""The stored format of a model. Every released version must remain readable."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, Self, override

import numpy as np
from pydantic import Field, ModelWrapValidatorHandler, model_validator

from noiseridge.core.data.scaling import ScaledFeatures
from noiseridge.core.glm.families import FAMILIES
from noiseridge.core.model import LinearModel, MulticlassLink
from noiseridge.core.residual_quantiles import ResidualQuantiles
from noiseridge.operations.schemas.arrays import NumberRows, Numbers
from noiseridge.operations.schemas.base import MissingValueMarkers, Names, VersionedModel
from noiseridge.operations.schemas.methods import StoredModelMethods
from noiseridge.operations.schemas.prepared_model import PreparedModel
from noiseridge.operations.schemas.stored_imputation import Imputation
from noiseridge.operations.schemas.stored_quantiles import Quantiles
from noiseridge.source import Columns, DecimalSeparator, Encoding

FamilyName = Literal["gaussian", "binomial", "poisson"]
_ColumnType = Literal["number", "boolean", "category"]
_FitValues = Annotated[list[float], Field(fail_fast=True)]


class Model(StoredModelMethods, VersionedModel):
    """The fitted parameters, and the preprocessing to apply to new rows. It contains no training
    rows. Store it unmodified."""

    version: Literal[1, 2, 3]  # type: ignore[assignment]
    """The version of this format. `train` writes 3, and earlier ones are migrated on reading."""
    family: FamilyName
    """The family. The linear predictor is the value, the log odds or the log rate, respectively."""
    names: Names = Field(min_length=1)
    """The name of each fit: its target, or the class whose probability it predicts."""
    feature_names: Names = Field(min_length=1)
    """The feature names, in order."""
    intercepts: Numbers
    """The intercept of each fit, in the units of the data."""
    coefficients: NumberRows
    """A row of coefficients for each fit, in the units of the data."""
    columns: Names | None
    """The input columns that are encoded as the features, in order. Null if they are the
    features."""
    categories: dict[str, Names]
    """The levels of each categorical column."""
    encoding: Encoding
    """The categorical encoding. With `reference`, the first level of a column has no indicator."""
    fills: Annotated[dict[str, float], Field(fail_fast=True)] | None
    """The mean of each numeric column. Null if missing values are not imputed."""
    missing_values: MissingValueMarkers
    """The numbers and strings that denote a missing value, in addition to the default ones."""
    labels: Names | None
    """The class labels, or null for a regression. Two classes have one fit, for the second; more
    classes have one fit each."""
    link: MulticlassLink | None = None
    """How the fits of more than two classes give probabilities. Null for any other model."""
    means: Numbers | None = None
    """The mean of each feature in the training rows. Null in a model from version 1."""
    standard_deviations: Numbers | None = None
    """The standard deviation of each feature in the training rows. Null if `means` is."""
    types: Annotated[list[_ColumnType], Field(fail_fast=True)] | None = None
    """The type of each input column. Null if all are numbers, or in a model from version 1."""
    units: Annotated[list[str | None], Field(fail_fast=True)] | None = None
    """The currency or percent sign that each input column had, if any. Null if none had one."""
    decimal: DecimalSeparator | None = None
    """The decimal separator of the training file. Null if no number needed one."""
    first_index: Annotated[int, Field(ge=0, le=1)] | None = None
    """The index of the first feature in the svmlight training file. Null for other input."""
    first_index_assumed: bool = False
    """Whether `first_index` is 1 only because the training file had no index 0."""
    imputation: Imputation | None = None
    """The parameters of conditional-mean imputation. If null, `fills` are imputed as they are."""
    missing_effects: Annotated[dict[str, _FitValues], Field(fail_fast=True)] | None = None
    """For some input columns, a number for each fit, which is added to the linear predictor where
    that column is missing."""
    residual_quantiles: Annotated[list[Quantiles], Field(fail_fast=True)] | None = None
    """For each fit, the source of its prediction intervals. Null unless the family is `gaussian`
    and training cross-validated."""

    @staticmethod
    def from_core(
        model: LinearModel,
        family: FamilyName,
        columns: Columns,
        names: list[str],
        labels: list[str] | None,
        scaled: ScaledFeatures,
        residual_quantiles: Sequence[ResidualQuantiles],
    ) -> Model:
        """Return the stored form of `model`. `scaled` has the statistics of its training rows."""
        quantiles = [Quantiles.model_construct(**vars(fit)) for fit in residual_quantiles]
        return Model.model_construct(
            version=3,
            family=family,
            names=names,
            feature_names=list(columns.features),
            intercepts=model.intercepts,
            coefficients=np.asfortranarray(model.coefficients),
            columns=list(columns.inputs) if columns.categories else None,
            categories={name: list(levels) for name, levels in columns.categories.items()},
            encoding=columns.encoding,
            fills=None if columns.fills is None else dict(columns.fills),
            missing_values=list(columns.missing_values),
            labels=labels,
            imputation=Imputation.from_core(columns.imputer) if columns.imputer else None,
            link=model.link,
            types=_list_column_types(columns),
            units=list(map(columns.units.get, columns.inputs)) if columns.units else None,
            decimal=columns.decimal,
            first_index=columns.first_index,
            first_index_assumed=columns.first_index_assumed,
            means=scaled.centers + scaled.scales * scaled.means,
            standard_deviations=scaled.scales * np.sqrt(scaled.variances),
            residual_quantiles=quantiles or None,
        )

    @cached_property
    def prepared(self) -> PreparedModel:
        """The state that prediction needs. It is discarded if a field is replaced."""
        feature_count, deviations = len(self.feature_names), self.standard_deviations
        return PreparedModel(
            self.to_core(),
            self.to_columns(),
            np.zeros(feature_count) if self.means is None else self.means,
            np.full(feature_count, np.inf) if deviations is None else deviations,
            self.missing_effects or {},
        )

    @override
    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        vars(self).pop("prepared", None)

    @override
    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        copy = super().model_copy(update=update, deep=deep)
        vars(copy).pop("prepared", None)
        return copy

    def to_core(self) -> LinearModel:
        return LinearModel(FAMILIES[self.family], self.intercepts, self.coefficients, self.link)

    def to_columns(self) -> Columns:
        """Return the description of the columns that new rows must match."""
        inputs = self.columns or self.feature_names
        imputation = self.imputation
        types = zip(inputs, self.types, strict=True) if self.types else ()
        units = zip(inputs, self.units, strict=True) if self.units else ()
        return Columns(
            inputs=inputs,
            targets=self.names,
            categories=self.categories,
            encoding=self.encoding,
            fills=self.fills,
            imputer=imputation.to_core(inputs, self.fills) if imputation and self.fills else None,
            missing_values=self.missing_values,
            boolean_columns=[name for name, kind in types if kind == "boolean"],
            units={name: unit for name, unit in units if unit},
            decimal=self.decimal,
            first_index=self.first_index,
            first_index_assumed=self.first_index_assumed,
        )

    @model_validator(mode="wrap")
    @classmethod
    def _read_document(cls, document: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """Migrate and check a stored model. An instance is not checked again in each call."""
        if isinstance(document, cls):
            return document
        model = validate(document)
        # In any other order, scipy would copy all coefficients for each sparse product.
        model.coefficients = np.asfortranarray(model.coefficients)
        if model.version == 1:
            _migrate_version_1(model)
        model.version = 3  # The fields that version 3 added are null by default.
        if cause := model._find_inconsistency():
            raise ValueError(f"The model is malformed: {cause}. Send it as `train` returned it")
        return model

    def _find_inconsistency(self) -> str | None:
        """Return a description of the first inconsistency between the fields, or None."""
        fit_count, feature_count = len(self.names), len(self.feature_names)
        if self.imputation and not self.imputation.is_valid(len(self.fills or ())):
            return "`imputation` must have a valid, nonsingular model of the columns of `fills`"
        input_count = len(self.columns or self.feature_names)
        for name in ("types", "units"):
            if (entries := getattr(self, name)) is not None and len(entries) != input_count:
                return f"`{name}` must have one entry for each input column"
        columns = self.prepared.columns
        inputs = set(columns.inputs)
        if self.intercepts.shape != (fit_count,):
            return "`intercepts` must have one number for each of `names`"
        if self.coefficients.shape != (fit_count, feature_count):
            return f"`coefficients` must have the shape {fit_count:,} by {feature_count:,}"
        if not (np.isfinite(self.coefficients).all() and np.isfinite(self.intercepts).all()):
            return "a coefficient or an intercept is not finite"
        if len(set(self.feature_names)) < feature_count or len(inputs) < len(columns.inputs):
            return "two features have the same name"
        if columns.features != self.feature_names or not inputs >= self.categories.keys():
            return "`feature_names` is inconsistent with `columns` and `categories`"
        if self.fills is not None and self.fills.keys() != inputs - self.categories.keys():
            return "`fills` must have one number for each numeric column"
        if self.types and self.types != (_list_column_types(columns) or ["number"] * input_count):
            return "`types` is inconsistent with `categories`"
        if (self.means is None) != (self.standard_deviations is None):
            return "`means` and `standard_deviations` must be given together"
        for name in ("means", "standard_deviations"):
            if (values := getattr(self, name)) is not None and values.shape != (feature_count,):
                return f"`{name}` must have one number for each of `feature_names`"
        if self.standard_deviations is not None and not (self.standard_deviations >= 0).all():
            return "`standard_deviations` must not be negative"
        for name, effects in (self.missing_effects or {}).items():
            if self.fills is None or name not in inputs or len(effects) != fit_count:
                return "`missing_effects` needs `fills`, input columns, and a number for each fit"
        if (quantiles := self.residual_quantiles) is not None:
            is_complete = self.family == "gaussian" and len(quantiles) == fit_count
            if not (is_complete and all(map(Quantiles.is_valid, quantiles))):
                return "`residual_quantiles` must have ordered bounds for each gaussian fit"
        if (self.link is None) == (len(self.labels or ()) > 2):
            return "`link` must be set if there are more than two `labels`, and null otherwise"
        if self.labels is not None:
            class_count = len(self.labels)
            expected_fit_count = 1 if class_count == 2 else class_count
            if self.family != "binomial" or class_count < 2 or fit_count != expected_fit_count:
                return "`labels` is inconsistent with `family` and `names`"
        return None


def _list_column_types(columns: Columns) -> list[_ColumnType] | None:
    """Return the type of each input column, or None if all are numbers."""
    types: dict[str, _ColumnType] = dict.fromkeys(columns.boolean_columns, "boolean")
    types.update(dict.fromkeys(columns.categories, "category"))
    return [types.get(name, "number") for name in columns.inputs] if types else None


def _migrate_version_1(model: Model) -> None:
    """Convert `model` in place, to state the behavior that version 1 implies."""
    if model.link is None and len(model.labels or ()) > 2:
        model.link = "one_vs_rest"
    if model.first_index is None:
        model.first_index = 0 if model.feature_names[0] == "x0" else 1
