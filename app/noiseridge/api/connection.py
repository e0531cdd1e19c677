"""uvicorn's HTTP protocol, extended with timeouts and with support for upgrade requests."""

import asyncio
from typing import Any, Literal, override

import httptools
from uvicorn.protocols.http.httptools_impl import MAX_INCOMPLETE_SIZE, HttpToolsProtocol

# Clients keep an idle connection for 5 s, and proxies for up to 60 s. If the server closed it
# first, the close would sometimes race with a new request, and that request would be lost.
KEEP_ALIVE_SECONDS = 75

type _TimeoutName = Literal["headers", "write"]


class HttpConnection(HttpToolsProtocol):
    """A connection that is aborted if its client stalls for `stall_seconds`.

    The "headers" timeout runs until a request's headers are complete, and the "write" timeout
    while the client is not reading the response. bodies.py applies the timeout for the body.

    httptools skips the body of a request that has an Upgrade header, which the HTTP/2 clients of
    Java and curl send. Such a request is therefore parsed a second time, without that header.
    """

    def __init__(self, stall_seconds: float, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._stall_seconds = stall_seconds
        self._timeouts: dict[_TimeoutName, asyncio.TimerHandle] = {}
        self._head_to_reparse = b""  # The request line and the headers other than Upgrade.

    @override
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # Any unsent byte pauses writing, so that the end of a response has a timeout too.
        transport.set_write_buffer_limits(high=0)
        self._start_timeout("headers", self._stall_seconds)

    @override
    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        for name in list(self._timeouts):
            self._cancel_timeout(name)

    @override
    def data_received(self, data: bytes | memoryview) -> None:
        self._unset_keepalive_if_required()
        while data and self.parser is not None:
            self.incomplete_size += len(data)  # uvicorn resets this after the headers.
            try:
                self.parser.feed_data(data)
                if self.incomplete_size > MAX_INCOMPLETE_SIZE:
                    self.send_400_response(f"The headers exceed {MAX_INCOMPLETE_SIZE:,} bytes.")
                return None
            except httptools.HttpParserUpgrade as upgrade:
                if self._head_to_reparse:
                    body_offset = upgrade.args[0]
                    data = self._head_to_reparse + data[body_offset:]
                    self._head_to_reparse = b""
                    self.parser = httptools.HttpRequestParser(self)
                else:
                    # The bytes after a CONNECT request are not HTTP. As in uvicorn, they are
                    # discarded, and the connection closes after the response.
                    self.parser = None  # type: ignore[assignment]
            except httptools.HttpParserError:
                return self.send_400_response("This is not a valid HTTP request.")

    @override
    def on_message_begin(self) -> None:
        super().on_message_begin()
        if "headers" in self._timeouts:  # Replace the keep-alive timeout with the shorter one.
            self._start_timeout("headers", self._stall_seconds)

    @override
    def on_headers_complete(self) -> None:
        other_headers = [(name, value) for name, value in self.headers if name != b"upgrade"]
        if self.parser.should_upgrade() and len(other_headers) < len(self.headers):
            version = self.parser.get_http_version().encode()
            request_line = b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, version)
            lines = [request_line, *map(b": ".join, other_headers)]
            self._head_to_reparse = b"\r\n".join(lines) + b"\r\n\r\n"
        else:
            self._cancel_timeout("headers")
            super().on_headers_complete()

    @override
    def on_message_complete(self) -> None:
        if not self._head_to_reparse:
            super().on_message_complete()

    @override
    def on_response_complete(self) -> None:
        if not self.pipeline and not self.transport.is_closing():
            # Any received byte cancels uvicorn's keep-alive timer, and nothing restarts it.
            self._start_timeout("headers", KEEP_ALIVE_SECONDS)
        super().on_response_complete()

    @override
    def pause_writing(self) -> None:
        super().pause_writing()
        self._start_timeout("write", self._stall_seconds)

    @override
    def resume_writing(self) -> None:
        super().resume_writing()
        self._cancel_timeout("write")

    def _start_timeout(self, name: _TimeoutName, seconds: float) -> None:
        self._cancel_timeout(name)
        self._timeouts[name] = self.loop.call_later(seconds, self.transport.abort)

    def _cancel_timeout(self, name: _TimeoutName) -> None:
        if timer := self._timeouts.pop(name, None):
            timer.cancel()
