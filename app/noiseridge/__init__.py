"""Regression on noisy features, and the equivalent penalty.

Each operation of the service is a function here, with the same options and the same response.
"""

# The import is lazy so that the command line starts without loading numpy, scipy and polars.
lazy from noiseridge.library.functions import (
    Model,
    Refusal,
    attenuation,
    columns,
    correction,
    decomposition,
    equivalence,
    glm,
    path,
    predict,
    ridge,
    summary,
    svd,
    train,
)

__all__ = [
    "Model", "Refusal", "attenuation", "columns", "correction", "decomposition", "equivalence",
    "glm", "path", "predict", "ridge", "summary", "svd", "train",
]  # fmt: skip
