"""Show that a long computation is running, if standard error is a terminal or a notebook."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from rich.console import Console
lazy from rich.live import Live
lazy from rich.spinner import Spinner

_DELAY_SECONDS = 2


@contextmanager
def show_progress(is_enabled: bool = True) -> Iterator[None]:
    """Show the elapsed time once the context has lasted `_DELAY_SECONDS`, and erase it on exit."""
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    if not (is_enabled and (is_notebook or _is_terminal())):
        yield
        return
    start_time, finished = time.monotonic(), threading.Event()

    def format_status() -> str:
        return f"noiseridge: computing for {time.monotonic() - start_time:.0f} s"

    display = _display_in_notebook if is_notebook else _display_in_terminal
    timer = threading.Timer(_DELAY_SECONDS, display, (format_status, finished))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        finished.set()
        timer.join()


def _is_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except AttributeError, ValueError:  # The host replaced the stream, or closed it.
        return False


def _display_in_terminal(format_status: Callable[[], str], finished: threading.Event) -> None:
    spinner, console = Spinner("line", format_status()), Console(stderr=True)
    # Redirection would send what other threads print to standard error.
    with Live(
        spinner, console=console, transient=True, redirect_stdout=False, redirect_stderr=False
    ):
        while not finished.wait(1):
            spinner.update(text=format_status())


def _display_in_notebook(format_status: Callable[[], str], finished: threading.Event) -> None:
    """Overwrite one line, since rich's live display would require ipywidgets in a notebook."""
    while not finished.is_set():
        print("\r" + format_status(), end="", flush=True)
        finished.wait(1)
    print("\r" + " " * len(format_status()), end="\r", flush=True)
