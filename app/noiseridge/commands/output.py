"""Write a command's result and its notes."""

import os
import shutil
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from noiseridge.temporary_files import TemporaryFile

_DESCRIPTOR_DIRECTORIES = (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))


def write_output(chunks: Iterable[bytes], output: Path | None) -> None:
    """Write `chunks` to `output`, or to standard output if it is None.

    If producing the chunks fails, an existing file is unchanged and a pipe receives nothing.
    """
    if output and not _is_device_or_pipe(output):
        _replace_file(chunks, output.resolve())
    else:
        _write_stream(chunks, output)


def print_notes(notes: Iterable[Any]) -> None:
    """Print the message of each note to standard error."""
    for note in notes:
        print(note.message, file=sys.stderr)


def _is_device_or_pipe(path: Path) -> bool:
    """Return whether `path` must not be replaced. A descriptor such as /dev/fd/3 counts as well."""
    is_descriptor = path.parent in _DESCRIPTOR_DIRECTORIES
    return path.exists() and (is_descriptor or not path.is_file())


def _replace_file(chunks: Iterable[bytes], path: Path) -> None:
    """Create or replace the regular file at `path` atomically, and keep its permissions."""
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with temporary_path.open("xb") as file:
            if path.exists():
                shutil.copymode(path, temporary_path)
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _write_stream(chunks: Iterable[bytes], path: Path | None) -> None:
    """Spool all `chunks`, then copy them to the pipe or device at `path`, or to standard output."""
    spool = TemporaryFile()
    spool.file.writelines(chunks)
    spool.file.seek(0)
    with path.open("ab") if path else nullcontext(sys.stdout.buffer) as stream:
        shutil.copyfileobj(spool.file, stream)
        stream.flush()
