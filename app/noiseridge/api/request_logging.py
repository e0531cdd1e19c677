"""The log line, metrics and Server-Timing header of each request. None contains user data."""

import logging
import time
import traceback
from http import HTTPMethod

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from noiseridge.api.metrics import Metrics
from noiseridge.api.problems import build_problem_response
from noiseridge.core.costs import ComputationCancelledError
from noiseridge.refusals import Refusal

logger = logging.getLogger("noiseridge")

# The label of a request that matches no route. Its path could contain user data.
UNMATCHED_ROUTE = "other"
_CLIENT_CLOSED_REQUEST = 499  # The status that nginx logs for a client disconnect.


class ServerTiming:
    """The durations of the consecutive stages of one request."""

    def __init__(self) -> None:
        self._start_time = self._stage_start_time = time.perf_counter()
        self._stage_seconds: list[tuple[str, float]] = []

    @property
    def elapsed_seconds(self) -> float:
        return time.perf_counter() - self._start_time

    def record_stage(self, stage: str) -> None:
        """Attribute the time since the end of the previous stage to `stage`."""
        now = time.perf_counter()
        self._stage_seconds.append((stage, now - self._stage_start_time))
        self._stage_start_time = now

    def format_header(self) -> bytes:
        """Return the value of the Server-Timing header, with durations in milliseconds."""
        stages = [*self._stage_seconds, ("total", self.elapsed_seconds)]
        return ", ".join(f"{stage};dur={1000 * seconds:.2f}" for stage, seconds in stages).encode()


class RequestLoggingMiddleware:
    """Time, count and log each request, and respond to an unexpected exception with status 500."""

    def __init__(self, app: ASGIApp, metrics: Metrics, route_labels: list[str]) -> None:
        self._app, self._metrics, self._route_labels = app, metrics, route_labels

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        state = scope.setdefault("state", {})
        timing = state["timing"] = ServerTiming()
        status = 0  # Until the response starts.

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [
                    *message["headers"],
                    (b"server-timing", timing.format_header()),
                    (b"x-content-type-options", b"nosniff"),
                ]
            await send(message)

        try:
            await self._app(scope, receive, send_with_headers)
        except ComputationCancelledError:
            status = _CLIENT_CLOSED_REQUEST
        except Exception as error:
            # The message may quote user data, so only the type and the traceback are logged.
            frames = "".join(traceback.format_tb(error.__traceback__))
            logger.error("%s\n%s", type(error).__name__, frames)
            if not status:
                refusal = Refusal("internal_error", "An internal error occurred. Please report it.")
                response = build_problem_response(refusal, 500)
                await response(scope, receive, send_with_headers)
        self._record_request(scope, status, timing.elapsed_seconds)

    def _record_request(self, scope: Scope, status: int, seconds: float) -> None:
        # A mount of static files sets no "route", but sets "root_path" to its own path.
        route = getattr(scope.get("route"), "path", scope.get("root_path"))
        if route not in self._route_labels:
            route = UNMATCHED_ROUTE
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "OTHER"
        error_code = scope["state"].get("error_code", "-")
        self._metrics.record_request(self._route_labels.index(route), status, seconds)
        logger.info("%s %s %d %.1fms %s", method, route, status, 1000 * seconds, error_code)
