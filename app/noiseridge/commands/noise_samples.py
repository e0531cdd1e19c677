"""The `--noise-samples` flag: an empirical noise from a file of measured errors."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from noiseridge.operations.columns import preview_columns
from noiseridge.refusals import InvalidInputError, Refusal
from noiseridge.tables.read_options import ReadOptions
from noiseridge.tables.source import InputPartition, read_source


def read_empirical_noise(path: Path, arguments: Namespace) -> dict[str, Any]:
    """Return the `noise` option whose samples are the numeric columns of the file at `path`.

    `--noise` may give the `scale`, and `--decimal` and `--text-encoding` apply to this file too.
    """
    fields = {} if arguments.noise is None else arguments.noise
    is_empirical = isinstance(fields, dict) and fields.get("kind", "empirical") == "empirical"
    if not is_empirical or fields.keys() - {"kind", "scale"}:
        message = 'With --noise-samples, --noise can only set the scale, as in {"scale": 2}.'
        raise InvalidInputError("invalid_request", message, options=("noise", "noise_samples"))
    # Names such as wavelengths look like data, so the header is not left to detection.
    read_options = ReadOptions(
        decimal=arguments.decimal, text_encoding=arguments.text_encoding, header_row=1
    )
    try:
        previews = preview_columns(path, read_options).columns
        names = [column.name for column in previews if column.kind == "number"]
        if not names:
            raise InvalidInputError("no_features", "The file has no numeric column.")
        source = read_source([InputPartition(path)], replace(read_options, features=names), False)
        samples = source.require_dataset("The noise").load_all_rows().training.x.to_dense()
    except Refusal as refusal:
        # The flags that the refusal refers to apply to the training files.
        message = f"In --noise-samples {path}: {refusal}"
        raise InvalidInputError("invalid_data", message, options=("noise_samples",)) from None
    feature_names = list(source.columns.features)
    return {**fields, "kind": "empirical", "samples": samples, "feature_names": feature_names}
