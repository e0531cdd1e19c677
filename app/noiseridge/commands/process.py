"""The standard streams and the signals of a command's process."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from noiseridge.refusals import InvalidInputError

# As a file name, this means standard input or standard output.
STANDARD_STREAM = Path("-")
# By shell convention, the exit status after a signal is this plus the signal's number.
SIGNAL_STATUS_OFFSET = 128


def reopen_closed_streams() -> None:
    """Attach the null device to each standard stream that was closed when the process started.

    Otherwise the next file to be opened would receive its descriptor, and `print` would send the
    messages for a closed standard error to standard output.
    """
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115


def resolve_output_path(output: Path | None) -> Path | None:
    """Return `output`, or None if it names standard output, as `-` and `/dev/stdout` do."""
    if output is not None and output != STANDARD_STREAM and not _is_standard_output(output):
        return output
    if sys.__stdout__ is None:
        raise InvalidInputError(
            "closed_output", "Standard output is closed. Name an output file with -o."
        )
    return None


def _is_standard_output(path: Path) -> bool:
    with suppress(OSError):
        is_same_file = os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno()))
        return is_same_file and path != Path(os.devnull)
    return False


def discard_standard_output() -> None:
    """Redirect standard output to the null device, so that the flush at exit cannot fail."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def exit_on_termination() -> None:
    """Make SIGTERM and SIGHUP raise SystemExit, so that partial output is deleted."""
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)  # Windows has no SIGHUP.
        if number and signal.getsignal(number) == signal.SIG_DFL:  # `nohup` ignores SIGHUP.
            signal.signal(number, lambda received, _: sys.exit(SIGNAL_STATUS_OFFSET + received))
