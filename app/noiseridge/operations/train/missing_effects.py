"""The effects of missing values, which a model stores apart from its features."""

import numpy as np

from noiseridge.operations.schemas.translations import Translations
from noiseridge.operations.train.schemas import TrainAnswer
from noiseridge.source import Columns
from noiseridge.tables.columns.categories import MISSING_LEVEL


def store_missing_effects(response: TrainAnswer, columns: Columns) -> None:
    """Set the model's `missing_effects`, and remove the missing-value indicators from `response`.

    A category that was never missing in training gets the mean effect of its levels.
    """
    model, dataset = response.model, response.dataset
    assert model.means is not None and model.standard_deviations is not None
    kept = slice(columns.input_feature_count)
    effects = dict(zip(columns.flagged_columns, model.coefficients.T[kept.stop :], strict=True))
    for name, levels in columns.get_indicator_slices().items():
        if columns.fills is not None and MISSING_LEVEL not in columns.categories[name]:
            effects[name] = model.coefficients[:, levels] @ model.means[levels]
    model.missing_effects = {name: values.tolist() for name, values in effects.items()} or None
    if not columns.flagged_columns:
        return
    model.coefficients = np.asfortranarray(model.coefficients[:, kept])
    model.means, model.standard_deviations = model.means[kept], model.standard_deviations[kept]
    model.feature_names = dataset.feature_names = dataset.feature_names[kept]
    dataset.centers, dataset.scales = dataset.centers[kept], dataset.scales[kept]
    for penalty in (target.penalty for target in response.targets):
        penalty.diagonal = penalty.diagonal[kept]
        penalty.matrix = None if penalty.matrix is None else penalty.matrix[kept, kept]
        penalty.translations = Translations()  # No fit to the features alone is this fit.
