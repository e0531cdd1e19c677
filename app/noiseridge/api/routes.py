"""The endpoints of the operations. `handle_request` has all the stages of a request."""

from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial

from fastapi import APIRouter, Request, Response

from noiseridge.api.admission import SMALL_REQUEST_BYTES, AdmissionController
from noiseridge.api.bodies import RequestBody, receive_json, receive_upload
from noiseridge.api.openapi import ROUTES, OperationRoute
from noiseridge.api.request_logging import ServerTiming
from noiseridge.api.responses import SpooledBody, SpooledResponse
from noiseridge.operations.operation import configure_computation
from noiseridge.operations.parsing import parse_request
from noiseridge.operations.serialization import ResponseFormat
from noiseridge.refusals import InvalidInputError
from noiseridge.tables.source import InputPartition


def add_operation_routes(router: APIRouter, admission: AdmissionController) -> None:
    """Add a POST endpoint to `router` for each of `ROUTES`."""
    for route in ROUTES:
        endpoint = _make_endpoint(route, admission)
        router.add_api_route(
            route.path, endpoint, methods=["POST"], **route.build_openapi_arguments()
        )


def _make_endpoint(
    route: OperationRoute, admission: AdmissionController
) -> Callable[[Request], Awaitable[Response]]:
    # FastAPI would parse a declared body on the event loop, so the endpoint takes the raw request.
    async def handle_post(request: Request) -> Response:
        return await handle_request(request, route, admission)

    return handle_post


async def handle_request(
    request: Request, route: OperationRoute, admission: AdmissionController
) -> Response:
    """Receive the body, run the operation in a compute slot, and return the response."""
    timing: ServerTiming = request.state.timing
    response_format = _select_response_format(request, route)
    if not route.is_served:  # A served prediction may be small enough for a slot of its own.
        admission.queue.check_capacity()
    with ExitStack() as resources:
        reserve_disk = resources.enter_context(admission.disk_quota.open_lease())
        if route.is_upload:
            body_context = receive_upload(request, admission, reserve_disk)
        else:
            body_context = receive_json(request, admission)
        async with body_context as request_body:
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
