"""Close the connection after a response that precedes `100 Continue`."""

from starlette.types import ASGIApp, Message, Receive, Scope, Send


class ExpectContinueMiddleware:
    """Add `Connection: close` to a response whose request is still waiting to send its body.

    The client then omits the body, so the server would read its next request as that body.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        expectation = dict(scope.get("headers", ())).get(b"expect", b"")
        if expectation.lower() != b"100-continue":
            return await self._app(scope, receive, send)
        is_client_waiting = True

        async def receive_body() -> Message:
            nonlocal is_client_waiting
            is_client_waiting = False  # The server sends `100 Continue` on the first call.
            return await receive()

        async def send_response(message: Message) -> None:
            if is_client_waiting and message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"connection", b"close")]
            await send(message)

        await self._app(scope, receive_body, send_response)
