"""`noiseridge predict`: apply a stored model to the rows of a file."""

from argparse import Namespace

from noiseridge.commands.arguments import resolve_input_paths
from noiseridge.commands.flags import extract_request_fields
from noiseridge.commands.output import print_notes, write_output
from noiseridge.commands.progress import run_with_progress
from noiseridge.operations.parsing import validate_request
from noiseridge.operations.predict import OPERATION, load_model
from noiseridge.operations.predict.predictions import Predictions
from noiseridge.operations.predict.schemas import PredictUploadOptions
from noiseridge.tables.source import InputPartition


def run_command(arguments: Namespace) -> None:
    """Write the predictions to the output, and the notes to standard error."""
    model_path, data_path = resolve_input_paths([arguments.model, arguments.file], arguments.output)
    formats = {candidate.name: candidate for candidate in OPERATION.formats}
    with run_with_progress():
        fields = extract_request_fields(arguments, PredictUploadOptions)
        fields["model"] = load_model(model_path)
        options = validate_request(PredictUploadOptions, fields)
        predictions = Predictions(options.model, options, [InputPartition(data_path)])
        write_output(formats[arguments.format].encode(predictions), arguments.output)
    print_notes(predictions.notes)
