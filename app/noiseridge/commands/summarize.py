"""`noiseridge summarize`: reduce files to one stored summary, locally or on a Dask cluster."""

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

lazy from distributed import Client

from noiseridge.commands.arguments import is_stream, resolve_input_paths
from noiseridge.commands.flags import extract_request_fields
from noiseridge.commands.output import print_notes, write_output
from noiseridge.commands.progress import run_with_progress
from noiseridge.core.numerics.blas_threads import single_threaded_blas
from noiseridge.operations.error_mapping import translate_errors
from noiseridge.operations.parsing import validate_request
from noiseridge.operations.schemas.stored_summary import StoredSummary
from noiseridge.operations.schemas.upload import SingleTargetOptions
from noiseridge.operations.serialization import encode_json
from noiseridge.refusals import InvalidInputError
from noiseridge.tables.source import InputPartition, PartitionMapper, list_partitions, read_source


def run_command(arguments: Namespace) -> None:
    """Write the summary of the files to the output, and the notes to standard error."""
    paths = resolve_input_paths(arguments.files, arguments.output)
    if arguments.scheduler and any(map(is_stream, arguments.files)):
        message = "The workers of --scheduler cannot read a pipe. Name files that they can open."
        raise InvalidInputError("unshared_input", message)
    partitions = list_partitions(paths, by_row_group=True)
    fields = extract_request_fields(arguments, SingleTargetOptions)
    read_options = validate_request(SingleTargetOptions, fields).to_read_options()
    read_options = replace(read_options, encoding=arguments.encoding or "one_hot")
    with (
        _open_cluster(arguments.scheduler) if arguments.scheduler else nullcontext(map) as mapper,
        run_with_progress(),
    ):
        source = read_source(partitions, read_options, needs_reduction=True, mapper=mapper)
        with translate_errors(source.columns):
            source = source.ensure_reduction()
            source.build_design("none", intercept=True)  # Rejects values that are out of range.
        write_output([*encode_json(StoredSummary.from_source(source)), b"\n"], arguments.output)
    print_notes(source.notes)


@contextmanager
def _open_cluster(address: str) -> Iterator[PartitionMapper]:
    """Connect to the Dask scheduler at `address`, and yield a `map` that runs on its workers."""
    try:
        client = Client(address)
    except ImportError:  # The lazy import runs on first use.
        raise InvalidInputError(
            "needs_dask", "--scheduler requires the package's `dask` extra."
        ) from None

    def map_partitions(
        task: Callable[[InputPartition], Any], partitions: Sequence[InputPartition]
    ) -> Iterator[Any]:
        """Yield results in partition order, so that rounding does not depend on scheduling."""
        futures = client.map(partial(_run_on_worker, task), partitions, pure=False)[::-1]
        while futures:
            yield futures.pop().result()  # Dropping the future frees its result on the cluster.

    with client:
        yield map_partitions


def _run_on_worker[T](task: Callable[[InputPartition], T], partition: InputPartition) -> T:
    with single_threaded_blas():
        return task(partition)
