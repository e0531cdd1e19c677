"""The registry of operations. Each entry gets its routes and appears in the OpenAPI document."""

from noiseridge.operations import (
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
from noiseridge.operations.operation import Operation

_MODULES = (
    equivalence, train, predict, ridge, path, svd, decomposition,
    attenuation, correction, glm, summary, columns,
)  # fmt: skip
OPERATIONS: dict[str, Operation] = {module.OPERATION.name: module.OPERATION for module in _MODULES}
