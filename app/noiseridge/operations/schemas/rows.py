"""The base class of responses that contain a value for each row."""

import numpy as np

from noiseridge.core.data.dataset import Dataset
from noiseridge.core.numerics.arrays import Mask
from noiseridge.operations.schemas.arrays import Integers
from noiseridge.operations.schemas.base import OperationResponse


class PerRowResponse(OperationResponse):
    row_indices: Integers | None
    """The zero-based index in the input of each row of this response. Null if all were fitted."""


def find_fitted_row_indices(dataset: Dataset | None) -> np.ndarray | None:
    """Return the indices of the training rows, or None if those are all rows or there are none."""
    if dataset is None:
        return None
    is_training = load_training_mask(dataset)
    return None if is_training.all() else np.flatnonzero(is_training)


def load_training_mask(dataset: Dataset) -> Mask:
    """Return the mask of the input rows that are training rows."""
    return np.concatenate(list(dataset.map_blocks(lambda block: block.training_mask)))
