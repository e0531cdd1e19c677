"""Convert errors to RFC 9457 problem documents."""

from collections.abc import Mapping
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
)

PROBLEM_MEDIA_TYPE = "application/problem+json"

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


# The status and the headers of the response to each type of error.
_HEAD_BY_ERROR_TYPE: dict[type[Refusal], tuple[int, dict[str, str]]] = {
    InvalidInputError: (422, {}),
    LimitExceededError: (413, {}),
    NotFoundError: (404, {}),
    RequestTimeoutError: (408, {"Connection": "close"}),
    ServiceUnavailableError: (503, {"Retry-After": "2"}),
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
    refusal: Refusal, status: int, headers: Mapping[str, str] | None = None
) -> Response:
    """Return a response that holds the `Problem` of `refusal`, with its texts truncated."""
    problem = Problem(
        title=HTTPStatus(status).phrase,
        status=status,
        code=refusal.code,
        detail=_truncate_middle(refusal.message, _MAX_DETAIL_BYTES),
        errors=_list_faults(refusal),
        options=refusal.options,
        columns=[
            _truncate_middle(name, _MAX_NAME_BYTES) for name in refusal.columns[:_MAX_COLUMN_COUNT]
        ],
        suggested_options=refusal.suggested_options,
    )
    return Response(problem.model_dump_json(), status, headers, PROBLEM_MEDIA_TYPE)


async def handle_refusal(request: Request, error: Exception) -> Response:
    """Return the problem document for a `Refusal`, and record its code for the log."""
    assert isinstance(error, Refusal)
    status, headers = next(
        head for error_type, head in _HEAD_BY_ERROR_TYPE.items() if isinstance(error, error_type)
    )
    request.state.error_code = error.code
    return build_problem_response(error, status, headers)


async def handle_http_exception(request: Request, error: Exception) -> Response:
    """Return the problem document for a routing error, such as 404 or 405."""
    assert isinstance(error, HTTPException)
    status = HTTPStatus(error.status_code)
    refusal = Refusal(status.name.lower(), f"{status.phrase}. /docs lists the routes.")
    return build_problem_response(refusal, status, error.headers)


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
