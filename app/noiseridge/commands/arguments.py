"""Convert command-line arguments to input paths."""

import re
import select
import sys
from collections import Counter
from io import DEFAULT_BUFFER_SIZE, FileIO
from pathlib import Path

from noiseridge.commands.process import STANDARD_STREAM
from noiseridge.refusals import InvalidInputError
from noiseridge.system_resources import SIGNAL_POLL_SECONDS
from noiseridge.temporary_files import TemporaryFile

# These may be redirected from a regular file, but on macOS each reopening shares one offset.
_STANDARD_INPUT_PATHS = (STANDARD_STREAM, Path("/dev/stdin"), Path("/dev/fd/0"))
# The name that each piped input was given, by its copy, which is kept until the process exits.
_spooled_inputs: dict[TemporaryFile, Path] = {}


def resolve_input_paths(inputs: list[Path], *outputs: Path | None) -> list[Path]:
    """Return the absolute path of a regular file for each of `inputs`, which must exist.

    Reject a file that is named twice, so that no output can overwrite an input, and an output
    whose directory does not exist.
    """
    named_paths = [*inputs, *filter(None, outputs)]
    resolved = (path if path == STANDARD_STREAM else path.resolve() for path in named_paths)
    [(path, count)] = Counter(resolved).most_common(1)
    if count > 1:
        raise InvalidInputError("file_named_twice", f"{path} is named twice.")
    for output in filter(None, outputs):
        if not output.resolve().parent.is_dir():
            raise InvalidInputError(
                "no_folder", f"The output directory {output.parent} does not exist."
            )
    return [_spool_stream(path) if is_stream(path) else path.resolve() for path in inputs]


def is_stream(path: Path) -> bool:
    """Return whether `path` is `-`, a pipe or anything else that is not a named regular file."""
    return path in _STANDARD_INPUT_PATHS or not path.resolve().is_file()


def restore_stream_names(message: str) -> str:
    """Return `message` with the path of each piped input's copy replaced by the input's name."""
    names = {str(spool.path): str(path) for spool, path in _spooled_inputs.items()}
    if not names:
        return message
    return re.sub(rf"({'|'.join(map(re.escape, names))})\b", lambda match: names[match[0]], message)


def _spool_stream(path: Path) -> Path:
    """Copy the stream at `path` to a temporary file, since the readers seek and read twice."""
    spool = TemporaryFile()
    _spooled_inputs[spool] = path
    is_stdin = path in _STANDARD_INPUT_PATHS
    with open(sys.stdin.fileno() if is_stdin else path, "rb", 0, closefd=not is_stdin) as stream:
        while chunk := _read_interruptibly(stream):
            spool.file.write(chunk)
    spool.file.flush()
    return spool.path


def _read_interruptibly(stream: FileIO) -> bytes:
    """Return the next bytes of `stream`, or b"" at its end.

    A signal that arrives just before a blocking read, or on another thread, does not interrupt it.
    So this waits in short intervals, except on Windows, where `select` takes only sockets.
    """
    while sys.platform != "win32" and not select.select([stream], [], [], SIGNAL_POLL_SECONDS)[0]:
        pass
    return stream.read(DEFAULT_BUFFER_SIZE)
