"""Convert errors to RFC 9457 problem documents."""

from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from starlette.exceptions import HTTPException

from noiseridge.operations.schemas.base import ResponseModel, make_optional_field
from noiseridge.refusals import (
    InvalidFieldsError,
    InvalidInputError,
    LimitExceededError,
    Refusal,
    SuggestedOptions,
)

PROBLEM_MEDIA_TYPE = "application/problem+json"
_RETRY_AFTER_SECONDS = 2

# These limits keep a problem document under 4 kB, but for `suggested_options`, which must be whole.
_MAX_DETAIL_BYTES = 1600
_MAX_TOTAL_FAULT_DETAIL_BYTES = 1200
_MAX_NAME_BYTES = 200
_MAX_COLUMN_COUNT = 4


class ServiceUnavailableError(Refusal):
    """The worker has no capacity for the request at present."""


class RequestTimeoutError(Refusal):
    """The request body stalled, or arrived too slowly."""


class NotFoundError(Refusal):
    """The path names a resource that does not exist."""


_STATUS_BY_ERROR_TYPE: dict[type[Refusal], int] = {
    InvalidInputError: 422,
    LimitExceededError: 413,
    NotFoundError: 404,
    RequestTimeoutError: 408,
    ServiceUnavailableError: 503,
}


class Fault(ResponseModel):
    """One error, and its location in the request."""

    detail: str
    """The error, and how to fix it."""
    pointer: str | None = make_optional_field()
    """A JSON Pointer into the body, or into an upload's `options`."""
    column: str | None = make_optional_field()
    """The name of the column in the file."""
    line: int | None = make_optional_field()
    """The line number in a text file, or the row number in another format, starting at 1."""


class Problem(ResponseModel):
    """An error response, in the format of RFC 9457."""

    title: str
    """The reason phrase of the HTTP status."""
    status: int
    """The HTTP status code."""
    code: str
    """A stable identifier of this type of error."""
    detail: str
    """The error, and how to fix it."""
    errors: list[Fault]
    """The invalid fields or values, if there are any."""
    options: list[str]
    """The request options that can fix the problem, such as `cv.method`."""
    columns: list[str]
    """The first few columns or features that the problem concerns."""
    suggested_options: dict[str, Any] | None
    """Values of `exclude`, `categorical` and `missing` with which the file is accepted, to replace
    those of the request. Null if the file must be edited, or only the user can choose the fix."""


def build_problem_response(
    status: int,
    code: str,
    detail: str,
    faults: Sequence[Fault] = (),
    options: Sequence[str] = (),
    columns: Sequence[str] = (),
    suggested_options: SuggestedOptions | None = None,
) -> Response:
    """Return a response that holds a `Problem`, with `detail` and `columns` truncated."""
    problem = Problem(
        title=HTTPStatus(status).phrase,
        status=status,
        code=code,
        detail=_truncate_middle(detail, _MAX_DETAIL_BYTES),
        errors=list(faults),
        options=list(options),
        columns=[_truncate_middle(name, _MAX_NAME_BYTES) for name in columns[:_MAX_COLUMN_COUNT]],
        suggested_options=suggested_options,
    )
    return Response(problem.model_dump_json(), status, media_type=PROBLEM_MEDIA_TYPE)


async def handle_refusal(request: Request, error: Exception) -> Response:
    """Return the problem document for a `Refusal`, and record its code for the log."""
    assert isinstance(error, Refusal)
    status = next(
        status
        for error_type, status in _STATUS_BY_ERROR_TYPE.items()
        if isinstance(error, error_type)
    )
    request.state.error_code = error.code
    response = build_problem_response(
        status,
        error.code,
        error.message,
        _list_faults(error),
        error.options,
        error.columns,
        error.suggested_options,
    )
    if isinstance(error, ServiceUnavailableError):
        response.headers["Retry-After"] = str(_RETRY_AFTER_SECONDS)
    if isinstance(error, RequestTimeoutError):
        response.headers["Connection"] = "close"
    return response


async def handle_http_exception(request: Request, error: Exception) -> Response:
    """Return the problem document for a routing error, such as 404 or 405."""
    assert isinstance(error, HTTPException)
    status = HTTPStatus(error.status_code)
    detail = f"{status.phrase}. /docs lists the routes."
    response = build_problem_response(status, status.name.lower(), detail)
    response.headers.update(error.headers or {})
    return response


def _list_faults(refusal: Refusal) -> list[Fault]:
    """Return a `Fault` for each error in `refusal` that has a location."""
    errors = refusal.errors if isinstance(refusal, InvalidFieldsError) else [refusal]
    return [
        Fault(
            detail=_truncate_middle(error.message, _MAX_TOTAL_FAULT_DETAIL_BYTES // len(errors)),
            pointer=error.pointer and _truncate_middle(error.pointer, _MAX_NAME_BYTES),
            column=error.column and _truncate_middle(error.column, _MAX_NAME_BYTES),
            line=error.line,
        )
        for error in errors
        if error.pointer is not None or error.column or error.line
    ]


def _truncate_middle(text: str, max_bytes: int) -> str:
    """Return `text` cut to about `max_bytes` of UTF-8. The end is kept, as it holds the hint."""
    encoded = text.encode(errors="replace")
    if len(encoded) > max_bytes:
        encoded = encoded[: max_bytes // 2] + b" ... " + encoded[-max_bytes // 2 :]
    return encoded.decode(errors="ignore")
