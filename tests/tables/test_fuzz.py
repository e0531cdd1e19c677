"""A corrupted file gives a result or a client error. FUZZ_ROUNDS sets the number of files."""

import datetime
import os
import random

import pandas as pd
import pytest

from tests.service import assert_problem, send_file
from tests.tables.sheets import FRAME, OPTIONS, write_to_bytes

DEFAULT_ROUND_COUNT = 120
ROUND_COUNT = int(os.environ.get("FUZZ_ROUNDS", DEFAULT_ROUND_COUNT))
TOKENS = [
    b'"',
    b",",
    b";",
    b"\n",
    b"\r",
    b"\t",
    b"\0",
    b"\xff",
    b" ",
    b"NA",
    b"1e400",
    b"-",
    b"%",
    b".",
]
TABLE = FRAME.assign(zone=list("abababab"))


def mutate_bytes(content, rng, keep_length):
    """Return `content` with up to four random edits, of single bytes if `keep_length`."""
    content = bytearray(content)
    for _ in range(rng.randint(1, 4)):
        offset = rng.randrange(len(content))
        if keep_length:
            content[offset] = rng.choice([0, 1, 127, 255, rng.randrange(256)])
        else:
            content[offset : offset + rng.choice([0, 0, 1, 12])] = rng.choice(TOKENS)
    return bytes(content)


def write_workbook(buffer):
    """Write `TABLE` with a fixed creation time, so that every run mutates the same bytes."""
    with pd.ExcelWriter(buffer, engine="xlsxwriter") as writer:
        writer.book.set_properties({"created": datetime.datetime(2026, 1, 1)})
        TABLE.to_excel(writer)


# `min_fit_count` applies to 120 files, so that a reader that rejects every file fails. It is about
# half of the observed number, which is low for xlsx because zip checksums detect most edits.
@pytest.mark.parametrize(
    ("write", "keep_length", "min_fit_count"),
    [
        pytest.param(TABLE.to_csv, False, 4, id="csv"),
        pytest.param(TABLE.to_parquet, True, 9, id="parquet"),
        pytest.param(TABLE.to_feather, True, 27, id="feather"),
        pytest.param(write_workbook, True, 2, id="xlsx"),
    ],
)
def test_corrupted_file_gives_result_or_client_error(write, keep_length, min_fit_count):
    original = write_to_bytes(write)
    fit_count = 0
    for seed in range(ROUND_COUNT):
        content = mutate_bytes(original, random.Random(seed), keep_length)
        operation, options = (
            ("ridge", {**OPTIONS, "missing": "drop"}) if seed % 4 else ("columns", {})
        )
        response = send_file(operation, content, **options)
        assert response.status_code in (200, 413, 422), seed
        if not response.is_success:
            assert_problem(response, response.status_code)
        elif operation == "ridge":
            fit_count += 1
    assert fit_count >= min_fit_count * ROUND_COUNT // DEFAULT_ROUND_COUNT
