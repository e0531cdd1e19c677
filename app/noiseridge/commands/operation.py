"""`noiseridge OPERATION`: run an operation on files, and print a summary of its response."""

import sys
from argparse import Namespace
from itertools import chain

from noiseridge.commands.arguments import resolve_input_paths
from noiseridge.commands.flags import extract_request_fields
from noiseridge.commands.noise_samples import read_empirical_noise
from noiseridge.commands.output import print_notes, write_output
from noiseridge.commands.progress import run_with_progress
from noiseridge.operations.operation import load_operation
from noiseridge.operations.parsing import validate_request
from noiseridge.operations.serialization import encode_json
from noiseridge.presentation import rendering
from noiseridge.presentation.models import describe_training, describe_validation
from noiseridge.tables.source import list_partitions


def run_command(arguments: Namespace) -> None:
    """Print the summary, to standard error if the JSON goes to standard output.

    The JSON is the response, and is written only with -o. For `train` it is always the model.
    """
    operation, is_training = load_operation(arguments.command), arguments.command == "train"
    plot_path = vars(arguments).get("plot")
    if plot_path:
        rendering.require_matplotlib()
    paths = resolve_input_paths(arguments.files, arguments.output, plot_path)
    fields = extract_request_fields(arguments, operation.upload_request)
    with run_with_progress():
        if samples_path := vars(arguments).get("noise_samples"):
            [samples_path] = resolve_input_paths([samples_path], arguments.output, plot_path)
            fields["noise"] = read_empirical_noise(samples_path, arguments)
        request = validate_request(operation.upload_request, fields)
        partitions = list_partitions(paths, by_row_group=False)
        response = operation.execute(request, partitions, lambda: None)
    if is_training:
        descriptions = [*describe_validation(response), describe_training(response, {}, 20)]
    else:
        descriptions = [rendering.describe_response(response, dict(request))]
    if plot_path:
        image = rendering.draw_figure(descriptions[-1]).encode_image(plot_path.name[-3:])
        write_output([image], plot_path)
    if has_json := is_training or arguments.has_output_flag:
        document = response.model if is_training else response
        write_output(chain(encode_json(document), [b"\n"]), arguments.output)
    print_notes(getattr(response, "notes", ()))
    stream = sys.stderr if has_json and not arguments.output else sys.stdout
    print(*map(rendering.format_text, descriptions), sep="\n\n", file=stream)
