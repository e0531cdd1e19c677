"""The endpoints of the operations. `handle_request` has all the stages of a request."""

from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial

from fastapi import APIRouter, Request, Response

from noiseridge.api.admission import SMALL_REQUEST_BYTES, AdmissionController
from noiseridge.api.bodies import RequestBody, receive_json, receive_upload
from noiseridge.api.openapi import OperationRoute
from noiseridge.api.request_logging import ServerTiming
from noiseridge.api.responses import SpooledBody, SpooledResponse
from noiseridge.operations.operation import configure_computation
from noiseridge.operations.parsing import parse_request
from noiseridge.operations.serialization import ResponseFormat
from noiseridge.refusals import InvalidInputError
from noiseridge.tables.source import InputPartition


def add_route(
    router: APIRouter, route: OperationRoute, endpoint: Callable[[Request], Awaitable[Response]]
) -> None:
    """Add `route` to `router`. FastAPI would parse a declared body on the event loop, so the
    `endpoint` takes the raw request."""
    router.add_api_route(route.path, endpoint, methods=["POST"], **route.build_openapi_arguments())


async def handle_request(
    route: OperationRoute, admission: AdmissionController, request: Request
) -> Response:
    """Receive the body, run the operation in a compute slot, and return the response."""
    timing: ServerTiming = request.state.timing
    response_format = _select_response_format(request, route)
    if not route.is_served:  # A served prediction may be small enough for a slot of its own.
        admission.queue.check_capacity()
    with ExitStack() as resources:
        reserve_disk = resources.enter_context(admission.disk_quota.open_lease())
        with ExitStack() as inputs:
            reserve_memory = inputs.enter_context(admission.memory_quota.open_lease())
            if route.is_upload:
                request_body = await receive_upload(
                    request, admission.settings, reserve_memory, reserve_disk, inputs
                )
            else:
                request_body = await receive_json(request, admission.settings, reserve_memory)
            timing.record_stage("receive")
            job = partial(_run_operation, route, request_body, response_format, timing)
            is_small = route.is_served and request_body.byte_count <= SMALL_REQUEST_BYTES
            run_job = admission.run_small_job if is_small else admission.queue.run_job
            body, note_codes = await run_job(job, reserve_disk, request.receive)
        headers = {"Content-Type": response_format.content_type}
        if note_codes:  # The tabular formats have no field for notes.
            headers["Noiseridge-Notes"] = ", ".join(dict.fromkeys(note_codes))
        return SpooledResponse(body, headers, admission.memory_quota, resources)


def _run_operation(
    route: OperationRoute,
    request_body: RequestBody,
    response_format: ResponseFormat,
    timing: ServerTiming,
) -> tuple[SpooledBody, list[str]]:
    """Return the encoded result and the codes of its notes. This runs on a compute thread."""
    timing.record_stage("queue")
    with configure_computation():
        options = parse_request(route.request_model, request_body.json)
        timing.record_stage("parse")
        partitions = [InputPartition(request_body.file)] if request_body.file else []
        on_reduced = partial(timing.record_stage, "reduce")
        result = route.operation.execute(options, partitions, on_reduced)
        timing.record_stage("compute")
        body = SpooledBody(response_format.encode(result))
    timing.record_stage("encode")
    return body, [note.code for note in getattr(result, "notes", ())]


def _select_response_format(request: Request, route: OperationRoute) -> ResponseFormat:
    """Return the format that the query string names, or the route's own if there is no query."""
    if not request.scope["query_string"]:
        return route.response_format
    query = request.query_params
    formats = {candidate.name: candidate for candidate in route.operation.formats}
    if query.keys() != {"format"} or query["format"] not in formats:
        choices = " or ".join(f"format={name}" for name in formats)
        raise InvalidInputError(
            "invalid_query", f"The query string can only be {choices}. Send options in the body."
        )
    return formats[query["format"]]
