"""Receive a request body within the limits: JSON into memory, and an uploaded file onto disk."""

import asyncio
import time
import zlib
from collections.abc import AsyncIterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from fastapi import Request
from multipart import MultipartError, MultipartSegment, PushMultipartParser, parse_options_header

from noiseridge.api.admission import make_disk_error
from noiseridge.api.problems import RequestTimeoutError
from noiseridge.core.costs import ComputationCancelledError
from noiseridge.limits import MB, ReserveBytes
from noiseridge.refusals import InvalidInputError, LimitExceededError, quote_text
from noiseridge.settings import Settings
from noiseridge.temporary_files import TemporaryFile

# A body whose average rate is lower than this times out.
_MIN_BYTES_PER_SECOND = 10_000
_GZIP_WBITS = zlib.MAX_WBITS | 16
# A body is decompressed, and written to disk, on another thread in chunks of this size.
_CHUNK_BYTES = 2**21


@dataclass
class RequestBody:
    """`json` is a whole JSON request or an upload's options, and `file` is the uploaded file."""

    json: bytearray
    file: Path | None = None

    @property
    def byte_count(self) -> int:
        return len(self.json) + (self.file.stat().st_size if self.file else 0)


@dataclass(frozen=True)
class _SizeLimit:
    """The maximum size of a body, and the hint for a client that exceeds it."""

    max_mb: float
    hint: str

    def check_size(self, byte_count: int) -> None:
        if byte_count > self.max_mb * MB:
            message = f"The body is larger than {self.max_mb:,g} MB. {self.hint}"
            raise LimitExceededError("body_too_large", message)


async def receive_json(
    request: Request, settings: Settings, reserve_memory: ReserveBytes
) -> RequestBody:
    """Return the body of a JSON request."""
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise InvalidInputError(
            "invalid_json", "This route takes JSON. For a file, add /upload to the path."
        )
    limit = _SizeLimit(settings.max_json_mb, "Upload the data as a file instead.")
    content = bytearray()
    async for chunk in _iter_decoded_chunks(request, limit, settings.stall_seconds):
        reserve_memory(len(chunk))
        content += chunk
    return RequestBody(content)


async def receive_upload(
    request: Request,
    settings: Settings,
    reserve_memory: ReserveBytes,
    reserve_disk: ReserveBytes,
    resources: ExitStack,
) -> RequestBody:
    """Return the options and the file of a multipart request. `resources` deletes the file."""
    options_limit = _SizeLimit(settings.max_json_mb, "Send a shorter `options` part.")
    options, batch = bytearray(), bytearray()
    try:
        spool = TemporaryFile()
        # Freeing the disk blocks of a large file is slow, so the response does not wait for it.
        resources.callback(lambda: asyncio.get_running_loop().run_in_executor(None, spool.close))
        async for part_name, chunk in _iter_form_chunks(request, settings):
            if part_name == "options":
                reserve_memory(len(chunk))
                options += chunk
                options_limit.check_size(len(options))
                continue
            reserve_disk(len(chunk))
            batch += chunk
            if len(batch) >= _CHUNK_BYTES:
                await asyncio.to_thread(spool.file.write, batch)
                batch = bytearray()
        spool.file.write(batch)
        spool.file.flush()
    except OSError:
        raise make_disk_error() from None
    return RequestBody(options or bytearray(b"{}"), spool.path)


async def _iter_form_chunks(
    request: Request, settings: Settings
) -> AsyncIterator[tuple[str, bytes]]:
    """Yield (part name, chunk) pairs of a form that has a `file` and, optionally, `options`."""
    media_type, parameters = parse_options_header(request.headers.get("content-type", ""))
    if media_type != "multipart/form-data" or not parameters.get("boundary"):
        raise _make_upload_error("The body is not a multipart form.")
    limit = _SizeLimit(settings.max_upload_mb, "Split the file into several requests.")
    remaining_parts = {"file", "options"}
    try:
        # The file name is unused and may be in any encoding. Latin-1 can decode every byte.
        with PushMultipartParser(parameters["boundary"], header_charset="latin-1") as parser:
            async for chunk in _iter_decoded_chunks(request, limit, settings.stall_seconds):
                for event in parser.parse(chunk):
                    if isinstance(event, MultipartSegment):
                        part_name = event.name
                        if part_name not in remaining_parts:
                            raise _make_upload_error(
                                f"The part {quote_text(part_name)} is unknown or repeated."
                            )
                        remaining_parts.remove(part_name)
                    elif event:
                        yield part_name, event
    except MultipartError, UnicodeError:
        raise _make_upload_error("The form is malformed.") from None
    if "file" in remaining_parts:
        raise _make_upload_error("The form has no `file` part.")


def _iter_decoded_chunks(
    request: Request, limit: _SizeLimit, stall_seconds: float
) -> AsyncIterator[bytes]:
    """Return the chunks of the body, decompressed according to its Content-Encoding."""
    encoding = request.headers.get("content-encoding", "identity").strip().lower()
    if encoding not in ("identity", "gzip", "x-gzip"):
        raise InvalidInputError(
            "unsupported_encoding",
            f"Content-Encoding {quote_text(encoding)} is not supported. Use gzip, or none.",
        )
    chunks = _iter_raw_chunks(request, limit, stall_seconds)
    return chunks if encoding == "identity" else _decompress_chunks(chunks, limit)


async def _decompress_chunks(
    chunks: AsyncIterator[bytes], limit: _SizeLimit
) -> AsyncIterator[bytes]:
    """Yield the content of a gzip stream. `limit` applies to the decompressed size."""
    decompressor, byte_count = zlib.decompressobj(_GZIP_WBITS), 0
    with suppress(zlib.error):
        async for compressed in chunks:
            while compressed:
                if decompressor.eof:  # A gzip stream can have several members.
                    decompressor = zlib.decompressobj(_GZIP_WBITS)
                chunk = await asyncio.to_thread(decompressor.decompress, compressed, _CHUNK_BYTES)
                compressed = decompressor.unconsumed_tail or decompressor.unused_data
                byte_count += len(chunk)
                limit.check_size(byte_count)
                if chunk:
                    yield chunk
        if decompressor.eof:
            return
    raise InvalidInputError(
        "damaged_body", "Content-Encoding is gzip, but the body is truncated or is not valid gzip."
    )


async def _iter_raw_chunks(
    request: Request, limit: _SizeLimit, stall_seconds: float
) -> AsyncIterator[bytes]:
    """Yield the chunks of the body as they arrive, and count them: Content-Length is optional."""
    limit.check_size(int(request.headers.get("content-length", 0)))
    start_time, byte_count, has_more = time.monotonic(), 0, True
    while has_more:
        # A client that is behind the minimum rate has that much less time for its next chunk.
        lag_seconds = time.monotonic() - start_time - byte_count / _MIN_BYTES_PER_SECOND
        try:
            async with asyncio.timeout(stall_seconds - max(lag_seconds, 0)):
                message = await request.receive()
        except TimeoutError:
            raise RequestTimeoutError(
                "stalled", "The request body timed out: it stalled, or arrived too slowly."
            ) from None
        if message["type"] == "http.disconnect":
            raise ComputationCancelledError
        chunk = message.get("body", b"")
        has_more = message.get("more_body", False)
        byte_count += len(chunk)
        limit.check_size(byte_count)
        if chunk:
            yield chunk


def _make_upload_error(cause: str) -> InvalidInputError:
    hint = "Send multipart/form-data with the parts `file` and `options`."
    return InvalidInputError("invalid_upload", f"{cause} {hint}")
