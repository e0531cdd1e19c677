"""Reading of a text file as UTF-8 chunks of whole lines."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import chardet

from noiseridge.refusals import InvalidInputError, LimitExceededError

_MAX_LINE_LENGTH = 2**24
_MAX_QUOTED_CELL_LINE_COUNT = 1000
# The head of a file ends at this size, provided that it has the minimum number of lines.
_MAX_HEAD_BYTES = 2**20
_MIN_HEAD_LINE_COUNT = 4
_CR_NEWLINE = re.compile(rb"\r[^\n]")
_UTF8_ENCODINGS = ("ascii", "utf-8", "utf-8-sig")
_UNICODE_ENCODINGS = (*_UTF8_ENCODINGS, "utf-16", "utf-16-le", "utf-16-be")
_CODE_PAGES = ("cp1252", "cp1250", "cp1251")
# Windows-1252 is by far the most common code page, so it wins a near tie. chardet alone often takes
# a few Spanish or French words for Windows-1250.
_CONFIDENCE_WEIGHTS = {"cp1252": 1.25}


class TextFile:
    """A text file in one of the encodings that spreadsheet programs write.

    `code_page` is the name of its Windows code page, or None if it is Unicode.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("rb") as file:
            head = sample = file.read(_MAX_HEAD_BYTES)
            # The encodings agree on ASCII, so only the first other text can tell them apart.
            while sample.isascii() and b"\0" not in head and (chunk := file.read(_MAX_HEAD_BYTES)):
                sample = chunk
            sample += b"" if b"\0" in head else file.readline(_MAX_LINE_LENGTH)
        self._encoding = _identify_encoding(sample)
        if self._encoding is None:
            raise _make_not_text_error()
        self.code_page = self._encoding if self._encoding in _CODE_PAGES else None
        # Text mode converts encodings and newlines. A file that needs neither is read as bytes.
        self._use_binary_mode = self._encoding in _UTF8_ENCODINGS and not _CR_NEWLINE.search(head)

    def read_head(self, line_count: int) -> list[str]:
        """Return the first `line_count` lines, or fewer if they exceed `_MAX_HEAD_BYTES`."""
        lines: list[str] = []
        byte_count = 0
        with self._open_file() as file:
            while len(lines) < line_count and (line := _read_line(file)):
                lines.append(line.decode().removeprefix("\ufeff"))
                byte_count += len(line)
                if byte_count >= _MAX_HEAD_BYTES and len(lines) >= _MIN_HEAD_LINE_COUNT:
                    break
        for line_number, text in enumerate(lines, 1):
            if "\0" in text:
                raise _make_not_text_error(f"line {line_number} holds a NUL byte")
        return lines

    def iter_chunks(self, skipped_line_count: int, chunk_size: int) -> Iterator[bytes]:
        """Yield the text after the first `skipped_line_count` lines, about `chunk_size` at a time.

        Each chunk is extended to the end of a line, and to the end of any quoted cell left open.
        """
        with self._open_file() as file:
            for _ in range(skipped_line_count):
                _read_line(file)
            while chunk := _to_bytes(file.read(chunk_size)) + _read_line(file):
                if b'"' in chunk and chunk.count(b'"') % 2:
                    chunk += _read_to_closing_quote(file)
                if not chunk.isascii():
                    chunk.decode()  # This raises UnicodeError if the file mixes encodings.
                yield chunk

    @contextmanager
    def _open_file(self) -> Iterator[IO[Any]]:
        # UTF-8 extends ASCII, so text after an ASCII head may have other characters.
        text_encoding = "utf-8" if self._encoding == "ascii" else self._encoding
        mode, encoding = ("rb", None) if self._use_binary_mode else ("r", text_encoding)
        try:
            with self._path.open(mode, encoding=encoding) as file:
                yield file
        except UnicodeError:
            raise _make_not_text_error() from None


def _identify_encoding(sample: bytes) -> str | None:
    """Return the most probable encoding of `sample`, or None if it is not text."""
    candidates = chardet.detect_all(
        sample,
        ignore_threshold=True,
        max_bytes=len(sample) + 1,
        include_encodings=_UNICODE_ENCODINGS + _CODE_PAGES,
        compat_names=False,
    )
    return max(
        candidates,
        key=lambda each: each["confidence"] * _CONFIDENCE_WEIGHTS.get(each["encoding"] or "", 1),
    )["encoding"]


def _make_not_text_error(
    cause: str = "it is not in one encoding throughout, or not in a supported one",
) -> InvalidInputError:
    message = f"The file is not Parquet, Arrow or xlsx, nor plain text, since {cause}."
    return InvalidInputError("unsupported_format", f'{message} Save it as "CSV UTF-8".')


def _read_line(file: IO[Any]) -> bytes:
    """Return the next line of `file` as UTF-8, or b"" at the end of the file."""
    line = file.readline(_MAX_LINE_LENGTH)
    if len(line) == _MAX_LINE_LENGTH:
        message = "A line is longer than the limit of 16 MB. Send fewer columns."
        raise LimitExceededError("line_too_long", message)
    return _to_bytes(line)


def _read_to_closing_quote(file: IO[Any]) -> bytes:
    """Return the next lines of `file`, through the first with an odd number of quotes."""
    lines: list[bytes] = []
    while len(lines) < _MAX_QUOTED_CELL_LINE_COUNT and (line := _read_line(file)):
        lines.append(line)
        if line.count(b'"') % 2:
            break
    return b"".join(lines)


def _to_bytes(text: str | bytes) -> bytes:
    return text if isinstance(text, bytes) else text.encode()
