"""A corrupted file gives a result or a client error. FUZZ_ROUNDS sets the number of files."""

import datetime
import os
import random
import time

import pandas as pd
import pytest

from tests.service import assert_problem, post_file, send_file
from tests.tables.sheets import FRAME, OPTIONS, make_workbook, write_to_bytes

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


# Each is repeated into a run, on which a pattern that backtracks takes minutes or never ends.
RUN_UNITS = [
    *"1 ,;\t.\"'(%$#-:ec\u0301",
    *("1100,", "1 ", "1.", "1:1 ", "c ", '""', '\\"', "t='s' ", "qid:", "1,000", "\u0301\u0316"),
]
RUN_TEMPLATES = [
    "{}x,b,price\n1,2,3\n4,5,7\n",
    "1{}x\n1\n",
    "a,b,price\n1{}x,2,3\n4,5,7\n",
    'a,b,price\n"1{}x",2,3\nb,5,7\nb,1,1\n',
    'a b price\n"\\"" 1{}x 3\n',
    "1 1:1{}x\n",
]
RUN_LENGTH = 200_000
# This is a guard against hangs, about a hundred times the usual CPU time.
MAX_CPU_SECONDS = 10


@pytest.mark.parametrize("template", RUN_TEMPLATES, ids=range(len(RUN_TEMPLATES)))
def test_long_run_of_characters_does_not_hang(template):
    model = post_file("train", "a,b,price\nx,1,1\ny,2,3\nx,4,2\ny,0,1\n", **OPTIONS)["model"]
    requests = [("ridge", OPTIONS), ("columns", {"target": "a"}), ("predict", {"model": model})]
    rng = random.Random(template)
    for _ in range(ROUND_COUNT // 12):
        unit = rng.choice(RUN_UNITS)
        operation, options = rng.choice(requests)
        start_time = time.process_time()
        response = send_file(
            operation, template.format(unit * (RUN_LENGTH // len(unit))), **options
        )
        assert response.status_code in (200, 413, 422), (operation, unit)
        assert time.process_time() - start_time < MAX_CPU_SECONDS, (operation, unit)


def test_long_runs_in_workbook_cells_do_not_hang():
    rows = [
        [f"{index}{unit * 30_000}"[:32_000]] for unit in ("c ", "t='s' ") for index in range(20)
    ]
    start_time = time.process_time()
    assert post_file("columns", write_to_bytes(make_workbook(s=rows).save))["sheets"] == ["s"]
    assert time.process_time() - start_time < MAX_CPU_SECONDS


def test_header_of_many_integers_is_not_svmlight():
    names = list(map(str, range(1100, 1300, 2)))
    content = ",".join(names) + "\n" + ",".join(["0.5"] * len(names))
    assert post_file("svd", content)["dataset"]["feature_names"] == names
