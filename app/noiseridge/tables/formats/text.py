"""Reading of a text file as UTF-8 chunks of whole lines."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import filterfalse
from pathlib import Path
from typing import IO, Any

from noiseridge.refusals import InvalidInputError, LimitExceededError

MAX_LINE_LENGTH = 2**24
_MAX_QUOTED_CELL_LINE_COUNT = 1000
# The head of a file ends at this size, provided that it has the minimum number of lines.
_MAX_HEAD_BYTES = 2**20
_MIN_HEAD_LINE_COUNT = 4
_CR_NEWLINE = re.compile(rb"\r[^\n]")
# Western languages do not have four non-ASCII letters in a row.
_NON_ASCII_WORD = re.compile(r"[^\W\x00-\x7f]{4}")
_NON_ASCII_BYTES = re.compile(rb"[\x80-\xff]+")


class TextFile:
    """A text file in `encoding`, or if that is None, in UTF-8, UTF-16 or Windows-1252.

    `is_encoding_guessed` says that Windows-1252 was assumed.
    """

    def __init__(self, path: Path, encoding: str | None) -> None:
        self._path, self._encoding = path, encoding or _choose_default_encoding(path)
        self.is_encoding_guessed = encoding is None and self._encoding == "cp1252"
        with path.open("rb") as file:
            head = file.read(_MAX_HEAD_BYTES)
        # Text mode converts encodings and newlines. A file that needs neither is read as bytes.
        self._use_binary_mode = self._encoding == "utf-8" and not _CR_NEWLINE.search(head)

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
        mode, encoding = ("rb", None) if self._use_binary_mode else ("r", self._encoding)
        try:
            with self._path.open(mode, encoding=encoding) as file:
                yield file
        except UnicodeError:
            raise _make_not_text_error(f"it is not valid {self._encoding} throughout") from None


def is_garbled(text: str | None) -> bool:
    """Return whether `text`, decoded as Windows-1252, is probably in another script."""
    return bool(_NON_ASCII_WORD.search(text or ""))


def _choose_default_encoding(path: Path) -> str:
    """Return the Unicode encoding of the file's first non-ASCII bytes, or else "cp1252".

    Later bytes do not count, so that a UTF-8 file with a stray byte is rejected and not garbled.
    """
    with path.open("rb") as file:
        if file.peek().startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return "utf-16"
        chunks = iter(lambda: file.read(_MAX_HEAD_BYTES) + file.readline(MAX_LINE_LENGTH), b"")
        match = _NON_ASCII_BYTES.search(next(filterfalse(bytes.isascii, chunks), b""))
    is_utf8 = not match or match[0].decode(errors="ignore").encode() == match[0]
    return "utf-8" if is_utf8 else "cp1252"


def _make_not_text_error(cause: str) -> InvalidInputError:
    message = (
        f"The file is not Parquet, Arrow or xlsx, nor plain text, since {cause}. "
        'Set `text_encoding` to its encoding, or save it as "CSV UTF-8".'
    )
    return InvalidInputError("unsupported_format", message, options=("text_encoding",))


def _read_line(file: IO[Any]) -> bytes:
    """Return the next line of `file` as UTF-8, or b"" at the end of the file."""
    line = file.readline(MAX_LINE_LENGTH)
    if len(line) == MAX_LINE_LENGTH:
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
