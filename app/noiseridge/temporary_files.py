"""Temporary files for user data. On Linux, not even a killed process leaves them behind."""

import os
import weakref
from contextlib import suppress
from pathlib import Path
from tempfile import mkstemp
from typing import BinaryIO


class TemporaryFile:
    """A file that is written through `file` and, once flushed, can be reopened through `path`.

    Where /proc provides a path for a file descriptor, the file is unlinked at once. Elsewhere it
    is deleted by `close()` or by garbage collection.
    """

    def __init__(self) -> None:
        descriptor, name = mkstemp(prefix="noiseridge-")
        self.file: BinaryIO = os.fdopen(descriptor, "w+b")
        self.path = Path(f"/proc/self/fd/{descriptor}")
        if self.path.exists():
            os.unlink(name)
        else:
            self.path = Path(name)
        self.close = weakref.finalize(self, _delete_file, self.file, name)


def _delete_file(file: BinaryIO, name: str) -> None:
    with suppress(OSError):  # On a full disk, the flush in close() fails too.
        file.close()
    Path(name).unlink(missing_ok=True)
