"""A small reference table, and helpers that serialize it and fit it through the upload route."""

import io

import numpy as np
import openpyxl
import pandas as pd

from tests.reference import assert_close, fit_normal_equations
from tests.service import assert_problem, get_parameters, post_file, send_file

FRAME = pd.DataFrame(
    {
        "Fläche": [81.5, 120.25, 64, 99.75, 150, 72.5, 110.125, 58],
        "rooms": [3, 5, 2, 4, 7, 2, 4, 1],
        "price": [1450.5, 2210, 990.25, 1875, 3120.75, 1200, 2040.5, 870],
    }
)
OPTIONS = {"target": "price", "penalty": {"alpha": 2}}
REFERENCE_CSV = FRAME.to_csv(index=False, lineterminator="\n")


def write_to_bytes(write, **options):
    """Return the bytes that `write(buffer, **options)` writes."""
    buffer = io.BytesIO()
    write(buffer, **options)
    return buffer.getvalue()


def make_workbook(**sheets):
    """Return an openpyxl workbook with one sheet for each keyword, whose value lists the rows."""
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return workbook


def format_csv(format_value, separator):
    """Return `FRAME` as delimited text, with `format_value` applied to each number."""
    cells = [list(FRAME), *([format_value(value) for value in row] for row in FRAME.to_numpy())]
    return "".join(separator.join(row) + "\n" for row in cells)


def fit_file(content, **options):
    return post_file("ridge", content, **{**OPTIONS, **options})


def assert_file_rejected(content, status=422, **options):
    return assert_problem(send_file("ridge", content, **{**OPTIONS, **options}), status)


def assert_fits(actual, frame=FRAME):
    """Assert that the response `actual` is the ridge fit of `frame` under `OPTIONS`."""
    x = frame.drop(columns="price")
    assert actual["dataset"]["feature_names"] == list(x)
    expected = fit_normal_equations(
        x.to_numpy(float), frame.price.to_numpy(float), 2 * np.eye(x.shape[1])
    )
    assert_close(get_parameters(actual["ridge"]), expected)
