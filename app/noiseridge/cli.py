"""The `noiseridge` command. Subcommands are imported lazily, so that it starts quickly."""

import atexit
import gc
import json
import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from noiseridge.commands import process
from noiseridge.refusals import Refusal
lazy from noiseridge.commands import predict, serve, summarize, train
lazy from noiseridge.commands.arguments import restore_stream_names

_DEFAULT_PORT = "8000"
_SIGINT_EXIT_STATUS = process.SIGNAL_STATUS_OFFSET + 2
_SIGPIPE_EXIT_STATUS = process.SIGNAL_STATUS_OFFSET + 13
_FILE_HELP = (
    "CSV, TSV, Parquet, Arrow, xlsx or svmlight, optionally compressed with gzip or zip; "
    "- is standard input"
)


def main(argv: Sequence[str] | None = None) -> None:
    """Run the subcommand that `argv` names. The default is the arguments of the process."""
    arguments = _build_parser().parse_args(argv)
    if argv is None:  # Process-wide settings are safe only when no other program is the caller.
        # The package has its own thread pool. BLAS would start idle threads with large buffers.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        # The garbage collection of every module's objects at exit would take 0.1 s.
        atexit.register(gc.freeze)
        process.reopen_closed_streams()
        if arguments.command != "serve":  # uvicorn has its own signal handlers.
            process.exit_on_termination()
    try:
        if "output" in arguments:
            arguments.output = process.resolve_output_path(arguments.output)
        _dispatch_command(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(_SIGINT_EXIT_STATUS)
    except BrokenPipeError:
        process.discard_standard_output()
        sys.exit(_SIGPIPE_EXIT_STATUS)
    except Refusal as refusal:
        message = restore_stream_names(refusal.message)
        sys.exit(f"noiseridge: {message}{_format_flag_hint(refusal, arguments)}")
    except OSError as error:
        if argv is None:
            process.discard_standard_output()
        sys.exit(f"noiseridge: {error}")


def _dispatch_command(arguments: Namespace) -> None:
    """Import and run one subcommand. A dict of the modules would resolve all the lazy imports."""
    match arguments.command:
        case "serve":
            serve.run_command(arguments)
        case "train":
            train.run_command(arguments)
        case "predict":
            predict.run_command(arguments)
        case "summarize":
            summarize.run_command(arguments)


def _format_flag_hint(refusal: Refusal, arguments: Namespace) -> str:
    """Return a line that lists this subcommand's flags for `refusal.options`, if it has any."""
    # The flag of a nested option has its last name: "cv.method" is --method.
    names = (option.rpartition(".")[2] for option in refusal.options)
    flags = [f"--{name.replace('_', '-')}" for name in names if name in arguments]
    return f"\nRelated flags: {', '.join(flags)}." if flags else ""


def _build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="noiseridge", description="Regression on noisy features, and the equivalent penalty."
    )
    parser.add_argument("--version", action="version", version=version("noiseridge"))
    subparsers = parser.add_subparsers(dest="command", required=True)

    def add_command(name: str, usage: str, description: str) -> ArgumentParser:
        return subparsers.add_parser(
            name, usage=f"noiseridge {name} {usage}", help=description, description=description
        )

    _add_serve_arguments(add_command("serve", "[options]", "run the HTTP service"))

    files_usage = "FILE [FILE ...] --target COLUMN [options]"
    train_parser = add_command("train", files_usage, "train a model")
    _add_training_arguments(train_parser)
    _add_column_arguments(train_parser, allows_multiple_targets=True)

    predict_parser = add_command("predict", "MODEL FILE [options]", "predict new rows with a model")
    _add_predict_arguments(predict_parser)

    summarize_parser = add_command("summarize", files_usage, "reduce files to one summary")
    _add_column_arguments(summarize_parser, allows_multiple_targets=False)
    summarize_parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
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


def _add_predict_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a model file from `noiseridge train`")
    add("file", type=Path, metavar="FILE", help=_FILE_HELP)
    add("--format", choices=["csv", "json"], default="csv", help="(default: csv)")
    add("--missing", choices=["error", "drop"], help="drop predicts NaN for an incomplete row")
    add("--passthrough", nargs="+", metavar="COLUMN", help="input columns to copy to the output")
    _add_file_arguments(parser)


def _add_training_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("model").add_argument
    add(
        "--family",
        choices=["gaussian", "binomial", "poisson"],
        help="(default: binomial for labels, else gaussian)",
    )
    add(
        "--tune",
        choices=["additive", "multiplicative", "dropout", "ridge"],
        help="the noise or penalty whose level is selected by cross-validation "
        "(default without --noise and --penalty: ridge for dense binomial and poisson fits, "
        "else dropout)",
    )
    add("--levels", nargs="+", type=float, metavar="LEVEL", help="the candidate levels")
    add(
        "--noise",
        type=_parse_json,
        metavar="JSON",
        help='a fixed noise, such as {"kind": "dropout", "rate": 0.2}',
    )
    add(
        "--noise-samples",
        type=Path,
        metavar="FILE",
        help="measured errors to use as the noise, one in each row, matched by column name",
    )
    add("--penalty", type=_parse_json, metavar="JSON", help='a ridge penalty, such as {"alpha": 1}')
    add(
        "--scaling",
        choices=["none", "center", "standardize", "standardize_continuous", "unit_norm"],
        help="(default: standardize, or none for sparse data and for --no-intercept alone)",
    )
    add("--no-intercept", dest="intercept", action="store_false", help="fit no intercept")
    add("--positive-label", metavar="TEXT", help="the label of the positive class")

    add = parser.add_argument_group("cross-validation").add_argument
    add("--groups", metavar="COLUMN", help="rows with the same value stay in the same fold")
    add("--method", "--cv", choices=["loo", "folds", "forward"], help="how the rows are split")
    add("--folds", type=int, metavar="COUNT", help="(default: 10 for gaussian, else 5)")
    add("--seed", type=int, help="the seed of the fold assignment (default: 0)")
    add("--rule", choices=["best", "one_standard_error"], help="(default: best)")


def _add_column_arguments(parser: ArgumentParser, *, allows_multiple_targets: bool) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help=_FILE_HELP)
    add = parser.add_argument_group("columns").add_argument
    target_nargs = "+" if allows_multiple_targets else None
    add("--target", nargs=target_nargs, metavar="COLUMN", help="the column to predict")
    add("--features", nargs="+", metavar="COLUMN", help="(default: every other column)")
    add("--exclude", nargs="+", metavar="COLUMN", help="columns that are not features")
    add("--categorical", nargs="+", metavar="COLUMN", help="columns to encode as indicators")
    add("--encoding", choices=["one_hot", "reference"], help="of categories (default: one_hot)")
    add("--weights", metavar="COLUMN", help="the column of row weights")
    add("--holdout", nargs=2, metavar=("COLUMN", "VALUE"), help="rows to score but not fit")
    add(
        "--missing",
        choices=["error", "drop", "fill", "mean"],
        help="for incomplete rows (default: error)",
    )
    _add_file_arguments(parser)


def _add_file_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="(default: standard output)"
    )
    add = parser.add_argument_group("file parsing").add_argument
    add("--missing-values", nargs="+", metavar="TEXT", help="extra missing markers, such as -999")
    add("--not-missing", nargs="+", metavar="TEXT", help="markers to read as values, such as NA")
    add("--decimal", choices=[".", ","], metavar="SEPARATOR", help="the decimal separator, . or ,")
    add("--sheet", help="the sheet of a workbook")
    add("--header-row", type=int, metavar="NUMBER", help="from 1, or 0 if there is no header")
    add("--first-index", type=int, choices=[0, 1], help="of the features in a svmlight file")


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise ArgumentTypeError(f"{text!r} is not valid JSON: {error}") from None
