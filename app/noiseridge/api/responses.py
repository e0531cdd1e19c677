"""Send responses with bounded memory, however large the body or slow the client."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import ExitStack

from fastapi import Response
from starlette.types import Receive, Scope, Send

from noiseridge.api.admission import ByteQuota
from noiseridge.limits import check_response_bytes_limit, get_limits, reserve_disk_space
from noiseridge.temporary_files import TemporaryFile

_SEND_CHUNK_BYTES = 2**20
_MAX_IN_MEMORY_BYTES = 2**25
_MAX_MEMORY_FRACTION = 1 / 16  # Of the request's memory limit.


class SpooledBody:
    """A response body, held in `chunks` or, if it is large, in `temporary_file`.

    The whole body is encoded before any of it is sent, so that an error during encoding can still
    become a problem document.
    """

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self.chunks: list[bytes] = []
        self.temporary_file: TemporaryFile | None = None
        self.byte_count = 0
        spill_bytes = min(_MAX_IN_MEMORY_BYTES, get_limits().memory_bytes * _MAX_MEMORY_FRACTION)
        for chunk in chunks:
            self.byte_count += len(chunk)
            check_response_bytes_limit(self.byte_count)
            self.chunks.append(chunk)
            if self.byte_count > spill_bytes:
                reserve_disk_space(sum(map(len, self.chunks)))
                self.temporary_file = self.temporary_file or TemporaryFile()
                self.temporary_file.file.writelines(self.chunks)
                self.chunks = []
        if self.temporary_file:
            self.temporary_file.file.seek(0)
        elif self.byte_count < _SEND_CHUNK_BYTES:
            self.chunks = [b"".join(self.chunks)]

    async def iter_chunks(self) -> AsyncIterator[bytes]:
        """Yield the body in chunks of at most `_SEND_CHUNK_BYTES`."""
        if self.temporary_file:
            file = self.temporary_file.file
            while chunk := await asyncio.to_thread(file.read, _SEND_CHUNK_BYTES):
                yield chunk
        else:
            for chunk in self.chunks:
                for offset in range(0, len(chunk), _SEND_CHUNK_BYTES):
                    yield chunk[offset : offset + _SEND_CHUNK_BYTES]


class SpooledResponse(Response):
    """A response whose body counts toward the memory or disk quota until it has been sent.

    It takes over the contents of `resources`, which holds the request's disk lease.
    """

    def __init__(
        self,
        body: SpooledBody,
        headers: dict[str, str],
        memory_quota: ByteQuota,
        resources: ExitStack,
    ) -> None:
        super().__init__(headers={**headers, "Content-Length": str(body.byte_count)})
        self._spooled_body = body
        if body.temporary_file:
            resources.callback(body.temporary_file.close)
        else:
            resources.close()
            reserve_memory = resources.enter_context(memory_quota.open_lease())
            reserve_memory(body.byte_count)
        self._resources = resources.pop_all()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._resources:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            async for chunk in self._spooled_body.iter_chunks():
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body"})
