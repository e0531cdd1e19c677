"""The definition of an operation, from which its routes, limits and errors are derived."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, create_model

from noiseridge.core.numerics.blas_threads import single_threaded_blas
from noiseridge.operations import OPERATION_SUMMARIES
from noiseridge.operations.error_mapping import translate_errors
from noiseridge.operations.memory import check_request_limits
from noiseridge.operations.schemas.base import OperationResponse, Options
from noiseridge.operations.schemas.data import Data
from noiseridge.operations.schemas.upload import ColumnOptions, SingleTargetOptions
from noiseridge.operations.serialization import JSON, ResponseFormat
from noiseridge.refusals import InvalidInputError
from noiseridge.source import Source
from noiseridge.tables.source import InputPartition, read_source

EXAMPLE_DATA = {
    "x": [[1, 2], [2, 1], [3, 5], [4, 3], [5, 8], [6, 5]],
    "y": [1, 3, 2, 6, 4, 8],
    "feature_names": ["a", "b"],
}

type Executor = Callable[[Any, Sequence[InputPartition], Callable[[], None]], Any]


@dataclass(frozen=True)
class Operation:
    """An operation as the HTTP API, the Python library and the commands see it.

    `execute` takes a validated request, its input files (none for a JSON request) and a callback
    to call once the data has been read. It returns a value that each of `formats` can encode.
    `example` and `upload_example` are valid requests.
    """

    name: str
    summary: str
    description: str
    json_request: type[BaseModel] | None
    upload_request: type[BaseModel]
    response_model: type[BaseModel]
    execute: Executor
    example: Mapping[str, Any]
    upload_example: Mapping[str, Any]
    formats: Sequence[ResponseFormat] = (JSON,)


def load_operation(name: str) -> Operation:
    """Import and return the operation `name`, which is a key of `OPERATION_SUMMARIES`."""
    operation: Operation = import_module(f"noiseridge.operations.{name}").OPERATION
    return operation


@contextmanager
def configure_computation() -> Iterator[None]:
    """Set up the context in which every interface runs an operation.

    BLAS uses one thread, and core errors become refusals. A floating-point error is a bug, so it
    raises an exception.
    """
    with (
        single_threaded_blas(),
        translate_errors(),
        np.errstate(over="raise", invalid="raise", divide="raise"),
    ):
        yield


def define_operation(
    *,
    name: str,
    options_model: type[Options],
    response_model: type[OperationResponse],
    run: Callable[[Source, Any], OperationResponse],
    example_options: Mapping[str, Any],
    data_model: type[Data] = Data,
    column_options: type[ColumnOptions] = SingleTargetOptions,
    formats: Sequence[ResponseFormat] = (JSON,),
) -> Operation:
    """Return an operation that reads a data set into a `Source`, and passes it to `run`.

    The docstring of `run` is the operation's public description. `data_model` describes the `data`
    of a JSON request, and `column_options` the column roles of an upload. With their defaults,
    there must be one target, of numbers. `example_options` must be valid for `EXAMPLE_DATA`.
    """

    def execute_request(
        request: Any, partitions: Sequence[InputPartition], on_data_read: Callable[[], None]
    ) -> OperationResponse:
        check_limits = partial(check_request_limits, name, vars(request))
        source = _load_source(request, partitions, column_options.fits_target, check_limits)
        source, targets = replace(source, weight_kind=request.weight_kind), source.columns.targets
        if len(targets) > 1 and column_options is SingleTargetOptions:
            message = f"The data has {len(targets):,} targets. Only `train` accepts more than one."
            raise InvalidInputError("many_targets", message, "/target", columns=targets)
        if source.columns.labels and data_model is Data:
            message = f"The target has labels, but `{name}` requires numbers."
            raise InvalidInputError("invalid_data", message, "/data/y", columns=targets)
        check_limits(source)
        with translate_errors(source.columns):
            is_dense_regression = not (source.is_sparse or source.columns.labels)
            if request.can_reduce_while_reading() and is_dense_regression:
                source = source.ensure_reduction()
            on_data_read()
            return run(source, request)

    upload_bases: Any = (options_model, column_options)
    return Operation(
        name=name,
        summary=OPERATION_SUMMARIES[name],
        description=inspect.getdoc(run) or "",
        json_request=create_model(
            f"{name.title()}Request",
            __base__=options_model,
            __doc__=f"The data and the options of `{name}`.",
            data=(data_model, Field(description="The rows, or summaries of them.")),
        ),
        upload_request=create_model(
            f"{name.title()}UploadOptions",
            __base__=upload_bases,
            __doc__=f"The column roles and the options of `{name}`.",
        ),
        response_model=response_model,
        execute=execute_request,
        example={"data": EXAMPLE_DATA, **example_options},
        upload_example={"target": "y", **example_options},
        formats=formats,
    )


def _load_source(
    request: Any,
    partitions: Sequence[InputPartition],
    needs_target: bool,
    check_source: Callable[[Source], None],
) -> Source:
    """Return the rows of `partitions`, or the `data` of `request` if there are none."""
    family = getattr(request, "family", "gaussian")
    has_classes = family == "binomial" or bool(getattr(request, "positive_label", None))
    if not partitions:
        data: Data = request.data
        return data.to_source(needs_target, request.encoding, has_classes)
    read_options = replace(
        request.to_read_options(),
        encoding=request.encoding,
        labeled_target=family in (None, "binomial"),
        has_classes=has_classes,
        **request.get_read_overrides(),
    )
    needs_reduction = request.can_reduce_while_reading()
    source = read_source(partitions, read_options, needs_reduction, check_source=check_source)
    source = replace(source, has_weights=request.weights is not None)
    return _apply_row_arrays(source, partitions[0].row_arrays)


def _apply_row_arrays(source: Source, row_arrays: Mapping[str, Any]) -> Source:
    """Return the rows of a svmlight file with `row_arrays`, which are fields of `Data`."""
    if not row_arrays:
        return source
    if source.dataset is None or not source.is_sparse:
        name = next(iter(row_arrays))
        message = f"`{name}` can be an array only for a svmlight file. Name a column of the file."
        raise InvalidInputError("invalid_request", message, f"/{name}", options=(name,))
    rows = source.dataset.load_all_rows().training
    return Data.model_construct(**row_arrays).build_source(rows.x, rows.y[:, 0], source.columns)
