"""scikit-learn estimators that wrap `train`. They require the package's `sklearn` extra."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.model_selection import LeaveOneOut, check_cv
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    validate_data,
)

from noiseridge.core.numerics.arrays import is_sparse
from noiseridge.library.frames import is_data_frame, to_arrow_table
from noiseridge.library.functions import Spec, train
from noiseridge.library.inputs import build_request
from noiseridge.operations.operation import configure_computation
from noiseridge.operations.predict.predictions import Predictions
from noiseridge.operations.registry import OPERATIONS
from noiseridge.refusals import InvalidInputError
from noiseridge.tables.columns.categories import normalize_label
from noiseridge.tables.header import generate_column_names

# These notes report what was done. Any other casts doubt on the result, and becomes a warning.
_INFORMATIONAL_NOTE_CODES = frozenset(
    {
        "category_encoded",
        "centred_again",
        "constant_feature",
        "groups_in_order",
        "penalty_rescaled",
        "percent",
        "target_encoded",
        "uncentred_noise",
        "values_filled",
        "weights_are_counts",
    }
)


class NoteWarning(UserWarning):
    """A note of `train` or `predict` that casts doubt on the result, as "code: message"."""


# scikit-learn provides the representation, and needs its estimators to be hashable.
@dataclass(kw_only=True, repr=False, eq=False)
class _NoisyModel(BaseEstimator):  # type: ignore[misc]
    """The parameters are the options of `train`, with its defaults.

    `cv` may also be a number of folds, or a splitter. After `fit`, `answer_` is the response of
    `train`, `model_` is its model, and `level_` is the selected noise level or ridge lambda.
    `coef_` follows `get_feature_names_out`, which has a feature for each level of a category.
    """

    tune: str | None = None
    levels: Any = None
    cv: Any = None
    noise: Spec | None = None
    penalty: Spec | None = None
    scaling: str | None = None
    intercept: bool = True
    missing: Literal["error", "fill", "mean"] = "error"
    weight_kind: str | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing != "error"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the name of each column of `coef_`. `input_features` renames the inputs."""
        check_is_fitted(self)
        columns = self.model_.to_columns()
        names = columns.inputs if input_features is None else input_features
        return np.array(
            [
                name + feature.removeprefix(column)
                for name, column in zip(names, columns.inputs, strict=True)
                for feature in columns.get_feature_names(column)
            ],
            object,
        )

    def _validate_features(self, X: Any, *, reset: bool) -> Any:
        """Return `X` as a float64 matrix, or as an Arrow table if it has nonnumeric columns."""
        table = to_arrow_table(X) if is_data_frame(X) else None
        has_categories = not reset and self.model_.categories
        if table is None or (all(map(_is_numeric, table.schema.types)) and not has_categories):
            return validate_data(
                self,
                X,
                reset=reset,
                accept_sparse="csr",
                dtype=np.float64,
                ensure_min_samples=2 if reset else 1,
                # In a data frame, a missing value gets the error of `train` or `predict`.
                ensure_all_finite=table is None and (self.missing == "error" or "allow-nan"),
            )
        if not len(table):
            raise InvalidInputError("invalid_data", "`X` has no rows.")
        validate_data(self, X, reset=reset, skip_check_array=True)
        return table.rename_columns(self._get_column_names())

    def _get_column_names(self) -> list[str]:
        if hasattr(self, "feature_names_in_"):
            return list(self.feature_names_in_)
        return generate_column_names(self.n_features_in_)

    def _validate_rows(
        self, X: Any, y: Any, weights: Any, **y_options: bool
    ) -> tuple[Any, Any, Any]:
        """Return the training features, target and weights, with no index."""
        self.__dict__.pop("model_", None)  # A failed fit must not leave the previous model.
        # Validating `y` deletes `feature_names_in_`, so it comes first.
        y = validate_data(self, y=y, **y_options)
        x = self._validate_features(X, reset=True)
        if weights is not None:
            weights = check_array(weights, ensure_2d=False, ensure_non_negative=True)
            if weights.ndim != 1 or not weights.any():
                raise ValueError("`sample_weight` needs one weight for each row, not all zero.")
        check_consistent_length(x, y, weights)
        return x, y, weights

    def _train_model(self, x: Any, y: Any, weights: Any, groups: Any, family: str) -> None:
        """Call `train`, and set the fitted attributes with one row for each target."""
        if self.missing == "drop":  # type: ignore[comparison-overlap]
            message = (
                '`missing` cannot be "drop", since an estimator predicts every row. Set it to '
                '"fill", or drop the incomplete rows first.'
            )
            raise InvalidInputError("invalid_request", message, "/missing", options=("missing",))
        options = self.get_params() | {"family": family, "groups": groups, "weights": weights}
        if isinstance(self.cv, Integral):
            options["cv"] = {"folds": self.cv}
        elif isinstance(self.cv, LeaveOneOut):
            options["cv"] = {"method": "loo"}
        elif not isinstance(self.cv, Mapping | BaseModel | None):
            options |= _convert_splits(check_cv(self.cv).split(y, y, groups), len(y))
        if is_sparse(x):
            del options["missing"]
        if not isinstance(x, pa.Table) and hasattr(self, "feature_names_in_"):
            options["feature_names"] = self._get_column_names()
        if isinstance(x, pa.Table) or options.get("missing", "error") != "error":
            # Without this, the table reader would exclude a column that looks like an index.
            options["features"] = self._get_column_names()
        if isinstance(x, pa.Table):
            # The estimators have no `categorical` option, so the category dtype declares a column.
            options["categorical"] = [
                field.name for field in x.schema if pa.types.is_dictionary(field.type)
            ]
        try:
            self.answer_ = train(x, y, progress=False, **options)
        except InvalidInputError as error:
            if "categorical" in error.options:
                error.add_note('In an estimator, use `astype("category")` for `categorical`.')
            raise
        _warn_of_notes(self.answer_.notes)
        self.model_ = self.answer_.model
        self.level_ = self.answer_.targets[0].level
        self.coef_ = self.model_.coefficients
        self.intercept_ = self.model_.intercepts

    def _predict_rows(self, x: Any, interval: float | None = None) -> np.ndarray:
        """Return the linear predictors of `x`, then any bounds, each (row_count, target_count)."""
        check_is_fitted(self)
        x = self._validate_features(x, reset=False)
        with configure_computation():
            options = {"model": self.model_, "interval": interval}
            predictions = Predictions(
                self.model_, *build_request(OPERATIONS["predict"], x, options)
            )
            chunks = list(predictions.map_chunks(lambda rows: [rows.predictors, *rows.bounds]))
        _warn_of_notes(predictions.notes)
        return np.concatenate(chunks, axis=1)


def _convert_splits(splits: Iterable[Any], row_count: int) -> dict[str, Any]:
    """Return the options `cv` and `groups` that give exactly a splitter's `splits`."""
    splits, fold_indices = list(splits), np.zeros(row_count, int)
    for index, (_, test) in enumerate(splits, 1):
        fold_indices[test] = index
    for method, is_training in (("folds", np.not_equal), ("forward", np.less)):
        # Only forward chaining has rows that are never scored.
        if fold_indices.all() == (method == "folds") and all(
            (fold_indices[test] == index).all()
            and np.array_equal(np.sort(train), np.flatnonzero(is_training(fold_indices, index)))
            for index, (train, test) in enumerate(splits, 1)
        ):
            return {"cv": {"method": method, "folds": len(splits)}, "groups": fold_indices}
    message = (
        "The splitter in `cv` must score each row once, by a fit to all other folds, as `KFold` "
        "does, or to all earlier rows, as `TimeSeriesSplit` does without `gap`."
    )
    raise InvalidInputError("invalid_request", message, "/cv", options=("cv",))


def _is_numeric(column_type: pa.DataType) -> bool:
    return bool(
        pa.types.is_floating(column_type)
        or pa.types.is_integer(column_type)
        or pa.types.is_boolean(column_type)
    )


def _warn_of_notes(notes: Iterable[Any]) -> None:
    for note in notes:
        if note.code not in _INFORMATIONAL_NOTE_CODES:
            message = f"{note.code}: {note.message}"
            warnings.warn(message, NoteWarning, skip_file_prefixes=(__file__.removesuffix(".py"),))


@dataclass(kw_only=True, repr=False, eq=False)
class NoisyRegressor(RegressorMixin, _NoisyModel):  # type: ignore[misc]
    """Linear or Poisson regression under noise, for any number of targets."""

    family: str = "gaussian"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self.family == "poisson"
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model. Rows with equal `groups` stay in the same cross-validation fold."""
        x, y, weights = self._validate_rows(X, y, sample_weight, multi_output=True, y_numeric=True)
        y = np.asarray(y.toarray() if is_sparse(y) else y, float)
        self._train_model(x, y, weights, groups, self.family)
        if y.ndim == 1:
            self.coef_, self.intercept_ = self.coef_[0], self.intercept_[0]
        elif self.level_ is not None:
            self.level_ = np.array([target.level for target in self.answer_.targets])  # type: ignore[assignment]
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the predicted means: (row_count,) for a 1-D `y`, or (row_count, target_count)."""
        (predictors,) = self._predict_rows(X)
        means = self.model_.to_core().compute_means(predictors)
        return means[:, 0] if self.coef_.ndim == 1 else means

    def predict_interval(self, X: Any, interval: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """Return lower and upper bounds that cover the fraction `interval` of new targets."""
        _, lower, upper = self._predict_rows(X, interval)
        return (lower[:, 0], upper[:, 0]) if self.coef_.ndim == 1 else (lower, upper)


class NoisyClassifier(ClassifierMixin, _NoisyModel):  # type: ignore[misc]
    """Logistic regression under noise, for two classes or more."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model. Rows with equal `groups` stay in the same cross-validation fold."""
        x, y, weights = self._validate_rows(X, y, sample_weight)
        check_classification_targets(y)
        labels = y if weights is None else y[weights > 0]
        self.classes_ = np.unique(labels)
        if len(self.classes_) < 2:
            raise ValueError("`y` has only one class with positive weight; 2 are required.")
        # Training on indices into `classes_` puts the coefficients in scikit-learn's order. The
        # clip is for labels that occur only in rows of zero weight.
        class_indices = np.searchsorted(self.classes_, y).clip(max=len(self.classes_) - 1)
        self._train_model(x, class_indices, weights, groups, "binomial")
        self._set_class_labels()
        return self

    def _set_class_labels(self) -> None:
        """Replace the class indices with the labels of `train`, so that `model_` can be served."""
        labels = [normalize_label(label) for label in self.classes_]
        self.model_.labels = labels
        self.model_.names = labels[1:] if len(labels) == 2 else labels
        for target, name in zip(self.answer_.targets, self.model_.names, strict=True):
            target.name = name

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the log-odds: (row_count,) for two classes, or (row_count, class_count)."""
        predictors: np.ndarray = self._predict_rows(X)[0]
        return predictors[:, 0] if len(self.classes_) == 2 else predictors

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the log probabilities, (row_count, class_count). They do not underflow."""
        (predictors,) = self._predict_rows(X)
        return self.model_.to_core().compute_log_probabilities(predictors)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the class probabilities, with shape (row_count, class_count)."""
        probabilities: np.ndarray = np.exp(self.predict_log_proba(X))
        return probabilities

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class of each row, with shape (row_count,)."""
        (predictors,) = self._predict_rows(X)
        labels: np.ndarray = self.classes_[self.model_.to_core().predict_classes(predictors)]
        return labels
