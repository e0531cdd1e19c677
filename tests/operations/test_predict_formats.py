"""A seeded property test: a table gets the same predictions in every format, or is rejected."""

import io
import json
import os
from contextlib import suppress

import numpy as np
import pandas as pd

import noiseridge
from tests.service import send_json

ROUND_COUNT = int(os.environ.get("FUZZ_ROUNDS", "30"))
TRAINING_ROW_COUNT = 40
# The values from which a categorical column is drawn. The last of each is new to the model.
LEVELS = {
    "word": ["north", "south east", "Fläche", 'a "b", c', "west"],
    "code": [10, 20, 300, 7],
    "dose": [0.5, 0.125, 1e-5, 2.0, 0.25],
    "zip": ["02134", "10001", "94103", "00501"],
    "answer": [True, False, True],
}
FORMATS = {
    "csv": lambda frame, file: frame.to_csv(file, index=False),
    "parquet": lambda frame, file: frame.to_parquet(file, index=False),
    "xlsx": lambda frame, file: frame.to_excel(file, index=False),
}


def draw_column(rng, kind, row_count, is_training):
    """Return a list of cells of the column `kind`."""
    if kind in LEVELS:
        levels = LEVELS[kind][:-1] if is_training else LEVELS[kind]
        return [levels[index] for index in rng.integers(len(levels), size=row_count)]
    values = rng.normal(50, 10, row_count)
    match kind:
        case "real":
            return values.round(3).tolist()
        case "count":
            return values.astype(int).tolist()
        case "flag":
            return (values > 50).tolist()
        case "percentage":
            return [f"{value:.1f}%" for value in values]
        case "price":
            return [f"${100 * value:,.2f}" for value in values]
        case "mixed":
            return [str(value) if value > 50 else value for value in values.round(2).tolist()]


def draw_table(rng, kinds, row_count, missing_fraction, is_training):
    """Return a frame of Python objects. Its first column, `id`, has no missing value."""
    columns = {"id": [f"00{index}" for index in range(row_count)]}
    for kind in kinds:
        cells = draw_column(rng, kind, row_count, is_training)
        columns[kind] = [None if rng.random() < missing_fraction else cell for cell in cells]
    return pd.DataFrame(columns, dtype=object)


def write_table(frame, format_name, directory):
    if format_name == "frame":
        return frame
    if format_name == "parquet" and "mixed" in frame:  # A Parquet column has one type.
        frame = frame.assign(mixed=frame.mixed.map(str, na_action="ignore"))
    buffer, path = io.BytesIO(), directory / f"table.{format_name}"
    FORMATS[format_name](frame, buffer)
    path.write_bytes(buffer.getvalue())
    return path


def iter_responses(frame, model, directory, **options):
    """Yield the response for each format of `frame` that is not rejected."""
    for format_name in ("frame", *FORMATS):
        content = write_table(frame, format_name, directory)
        with suppress(noiseridge.Refusal):
            yield json.loads(noiseridge.predict(content, model=model, **options).model_dump_json())
    data = {"records": frame.to_dict("records")}
    response = send_json("predict", data=data, model=model.model_dump(mode="json"), **options)
    assert response.status_code in (200, 422)
    if response.is_success:
        yield response.json()


def test_every_format_gives_the_same_predictions(tmp_path):
    all_kinds = [*LEVELS, "real", "count", "flag", "percentage", "price", "mixed"]
    unanimous_count = 0
    for seed in range(ROUND_COUNT):
        rng = np.random.default_rng(seed)
        kinds = rng.choice(all_kinds, rng.integers(1, 6), replace=False).tolist()
        training = draw_table(rng, kinds, TRAINING_ROW_COUNT, rng.choice([0, 0.05]), True)
        training["y"] = rng.normal(size=TRAINING_ROW_COUNT)
        model = noiseridge.train(
            write_table(training, rng.choice(["frame", *FORMATS]), tmp_path),
            target="y",
            exclude=["id"],
            categorical=[kind for kind in kinds if kind in LEVELS],
            missing=str(rng.choice(["drop", "fill", "mean"])),
            penalty={"alpha": 1},
        ).model
        frame = draw_table(rng, kinds[::-1], rng.integers(1, 9), rng.choice([0, 0.3]), False)

        first, *others = iter_responses(frame, model, tmp_path, missing="drop", passthrough=["id"])
        unanimous_count += len(others) == len(FORMATS) + 1
        for response in (first, *others):
            assert response["passthrough"] == {"id": list(frame.id)}, seed
            actual, expected = (np.array(each["predictions"], float) for each in (response, first))
            np.testing.assert_allclose(actual, expected, rtol=1e-9, err_msg=f"{seed=}")
    assert unanimous_count >= 0.9 * ROUND_COUNT
