"""The registry of operations. Each entry gets its routes and appears in the OpenAPI document."""

from noiseridge.operations import OPERATION_SUMMARIES
from noiseridge.operations.operation import load_operation

OPERATIONS = {name: load_operation(name) for name in OPERATION_SUMMARIES}
