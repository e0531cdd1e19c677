"""The `noiseridge` command. Subcommands are imported lazily, so that it starts quickly."""

import atexit
import gc
import os
import sys
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from noiseridge.commands import process
from noiseridge.operations import OPERATION_SUMMARIES
from noiseridge.refusals import Refusal
lazy from noiseridge.commands.arguments import restore_stream_names
lazy from noiseridge.commands.flags import add_option_flags, format_flag_hint, format_flags
lazy from noiseridge.operations.operation import load_operation

_DEFAULT_PORT = "8000"
_SIGINT_EXIT_STATUS = process.SIGNAL_STATUS_OFFSET + 2
_SIGPIPE_EXIT_STATUS = process.SIGNAL_STATUS_OFFSET + 13
_FILE_HELP = (
    "CSV, TSV, Parquet, Arrow, xlsx or svmlight, optionally compressed with gzip or zip; "
    "- is standard input"
)
_OUTPUT_HELP = {
    "train": "the model (default: standard output)",
    "predict": "the predictions (default: standard output)",
    "summarize": "the summary (default: standard output)",
}


def main(argv: Sequence[str] | None = None) -> None:
    """Run the subcommand that `argv` names. The default is the arguments of the process."""
    command = next(iter(sys.argv[1:] if argv is None else argv), None)
    if argv is None:  # Process-wide settings are safe only when no other program is the caller.
        # The package has its own thread pool. BLAS would start idle threads with large buffers.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        # The garbage collection of every module's objects at exit would take 0.1 s.
        atexit.register(gc.freeze)
        process.reopen_closed_streams()
        # A summary has users' names, which the encoding of standard output may lack.
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        if command != "serve":  # uvicorn has its own signal handlers.
            process.exit_on_termination()
            gc.set_threshold(10**6)  # Collections would add a tenth to the time of the imports.
    try:
        arguments = _build_parser(command).parse_args(argv)
        if "output" in arguments:
            arguments.has_output_flag = arguments.output is not None
            arguments.output = process.resolve_output_path(arguments.output)
        module_name = command if command in ("serve", "predict", "summarize") else "operation"
        import_module(f"noiseridge.commands.{module_name}").run_command(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(_SIGINT_EXIT_STATUS)
    except BrokenPipeError:
        process.discard_standard_output()
        sys.exit(_SIGPIPE_EXIT_STATUS)
    except Refusal as refusal:
        message = restore_stream_names(refusal.message)
        sys.exit(f"noiseridge: {message}{format_flag_hint(refusal, arguments)}")
    except (OSError, ModuleNotFoundError) as error:
        if argv is None:
            process.discard_standard_output()
        sys.exit(f"noiseridge: {error}")


def _build_parser(command: str | None) -> ArgumentParser:
    """Return a parser that lists every subcommand, but has only the flags of `command`.

    The flags of an operation come from its request model, which takes time to import.
    """
    parser = ArgumentParser(
        prog="noiseridge", description="Regression on noisy features, and the equivalent penalty."
    )
    parser.add_argument("--version", action="version", version=version("noiseridge"))
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    summaries = {
        "serve": "Run the HTTP service",
        **OPERATION_SUMMARIES,
        "summarize": "Reduce files to a stored summary, locally or on a cluster",
    }
    for name, summary in summaries.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if name == command == "serve":
            _add_serve_arguments(subparser)
        elif name == command:
            _add_file_arguments(subparser, name)
    return parser


def _add_serve_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    default_port = os.environ.get("NOISERIDGE_PORT") or _DEFAULT_PORT
    if "://" in default_port:  # Kubernetes sets it to the URL of a Service named noiseridge.
        default_port = _DEFAULT_PORT
    add("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    add("--port", type=int, default=default_port, help="(default: NOISERIDGE_PORT, or 8000)")
    add(
        "--model",
        action="append",
        metavar="NAME=PATH",
        help="serve a model file at /v1/models/NAME/predict; repeatable "
        "(default: NOISERIDGE_MODELS, separated by commas)",
    )
    add("--workers", type=int, help="processes (default: one for each core that memory allows)")


def _add_file_arguments(parser: ArgumentParser, command: str) -> None:
    """Add the input files, the outputs and the options of any `command` but `serve`."""
    add = parser.add_argument
    operation = load_operation("summary" if command == "summarize" else command)
    fields = dict(operation.upload_request.model_fields)
    if command == "summarize":
        del fields["scaling"], fields["intercept"], fields["weight_kind"]  # These belong to a fit.
        add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    else:
        parser.description = operation.description
    if fields.pop("model", None):
        parser.usage = "%(prog)s MODEL FILE [options]"
        add("model", type=Path, metavar="MODEL", help="a model file from `noiseridge train`")
        add("file", type=Path, metavar="FILE", help=_FILE_HELP)
        add("--format", choices=["csv", "json"], default="csv", help="(default: csv)")
    else:
        parser.usage = "%(prog)s FILE [options]"
        parser.epilog = f"Example: {parser.prog} data.csv {format_flags(operation.upload_example)}"
        file_count = "+" if "features" in fields else 1  # `columns` describes a single file.
        add("files", nargs=file_count, type=Path, metavar="FILE", help=_FILE_HELP)
    output_help = _OUTPUT_HELP.get(command, "write the response as JSON; - is standard output")
    add("-o", "--output", type=Path, metavar="FILE", help=output_help)
    if "scaling" in fields:
        add("--plot", type=_parse_plot_path, metavar="FILE", help="a .png, .svg or .pdf file")
    if "noise" in fields:
        add(
            "--noise-samples",
            type=Path,
            metavar="FILE",
            help="measured errors to use as the noise, one in each row, matched by column name",
        )
    add_option_flags(parser, fields)


def _parse_plot_path(text: str) -> Path:
    if not text.lower().endswith((".png", ".svg", ".pdf")):
        raise ArgumentTypeError(f"{text!r} does not end in .png, .svg or .pdf")
    return Path(text)
