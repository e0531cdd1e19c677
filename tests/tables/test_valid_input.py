"""Files that resemble invalid ones, and the encodings and archives of other systems."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import noiseridge
from tests.reference import assert_close
from tests.service import assert_rejected, get_note_codes, post_file, post_json
from tests.tables.sheets import (
    FRAME,
    REFERENCE_CSV,
    assert_file_rejected,
    assert_fits,
    fit_file,
    format_csv,
)


@pytest.mark.parametrize(
    ("encoding", "levels"),
    [
        ("cp1250", ["Gdańsk", "Kraków", "Łódź"]),
        ("cp1251", ["Казань", "Москва", "Самара"]),
        ("cp1252", ["Cataluña", "España", "Logroño"]),
        ("cp1252", ["Besançon", "Genève", "Zürich"]),
    ],
)
def test_code_page_gives_the_same_levels_as_utf8(encoding, levels):
    text = pd.DataFrame({"city": levels * 4, "price": range(12)}).to_csv(index=False)
    is_default = encoding == "cp1252"
    actual = fit_file(text.encode(encoding), text_encoding=None if is_default else encoding)
    assert actual["dataset"]["feature_names"] == [f"city={level}" for level in levels]
    assert ("encoding_guessed" in get_note_codes(actual)) == is_default


@pytest.mark.parametrize("newline", ["\n", "\r"])
def test_encoding_is_identified_after_a_long_ascii_head(newline):
    text = ("city,price\n" + f"{'a' * 500},1\n" * 2200 + "Zürich,2\n").replace("\n", newline)
    for encoding in ("utf-8", "cp1252"):
        assert fit_file(text.encode(encoding))["dataset"]["feature_names"][0] == "city=Zürich"


def test_deflate64_archive_is_rejected_by_name():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("table.csv", REFERENCE_CSV)
        archive.getinfo("table.csv").compress_type = 9
    problem = assert_file_rejected(buffer.getvalue())
    assert problem["code"] == "unsupported_format"
    assert "Deflate64" in problem["detail"]


def test_single_quotes_are_removed():
    rows = format_csv(lambda value: f"'{value}'", ",").partition("\n")[2]
    assert_fits(fit_file(f"'Fläche','rooms','price'\n{rows}'?','1','2'\n", missing="drop"))


@pytest.mark.parametrize(
    "columns",
    [
        (np.arange(1, 8), 2 * np.arange(1, 8)),
        (np.arange(1, 8) / 10, np.arange(1, 8) * 0.37),
        (2.0 ** np.arange(25), 3 * 2.0 ** np.arange(25)),
        ([1, -1, 1, -1, 1, 1, -1, -1], [1, 1, -1, -1, 1, 1, -1, -1]),
    ],
)
def test_accidental_sum_is_an_observation(columns):
    frame = pd.DataFrame(dict(zip(["a", "price"], columns, strict=True)))
    assert fit_file(frame.to_csv(index=False))["dataset"]["rows"] == len(frame)


@pytest.mark.parametrize("rate", ["", "NaN", "#DIV/0!"])
def test_row_without_exposure_needs_no_rate(rate):
    text = FRAME.assign(exposure=2).to_csv(index=False)
    options = {"target": "price", "weights": "exposure", "family": "poisson"}
    expected = post_file("train", text, **options)["model"]
    actual = post_file("train", f"{text}80,3,{rate},0\n", **options)["model"]
    assert_close(actual["coefficients"], expected["coefficients"])


def test_array_row_without_exposure_needs_no_rate():
    x, options = np.arange(5.0)[:, None], {"family": "poisson", "penalty": {"alpha": 1}}
    expected = noiseridge.train(x[:4], [1, 2, 4, 7], weights=[2] * 4, **options).model
    actual = noiseridge.train(x, [1, 2, 4, 7, np.nan], weights=[2] * 4 + [0], **options).model
    assert_close(actual.coefficients, expected.coefficients)


def test_svmlight_file_takes_arrays_of_weights_and_groups(tmp_path):
    rng, path = np.random.default_rng(0), str(tmp_path / "rows.svm")
    x, y = sparse.csr_array(rng.integers(0, 3, (40, 3))), rng.normal(size=40)
    dump_svmlight_file(x, y, path)
    arrays = {"weights": rng.uniform(1, 5, 40), "groups": list("abcdefgh") * 5}
    actual = noiseridge.train(path, **arrays).model
    assert_close(actual.coefficients, noiseridge.train(x, y, **arrays).model.coefficients, 1e-6)
    assert actual.first_index == 0


def test_one_dimensional_sparse_array_is_rejected():
    assert (
        "2 dimensions" in assert_rejected("train", sparse.coo_array([1, 0, 2]), [1, 2, 3]).message
    )


def test_large_integers_are_distinct_labels_only_in_a_classifier():
    labels = [2**60 + 1, 2**60 + 2, 2**61]
    frame = pd.DataFrame({"a": np.arange(12.0), "y": np.repeat(labels, 4)})
    x, y = frame[["a"]].to_numpy(), frame.y.to_numpy()
    for options, expected in [({"family": "binomial"}, list(map(str, labels))), ({}, None)]:
        options = {"penalty": {"alpha": 1}, **options}
        assert post_json("train", x, y, **options)["model"]["labels"] == expected
        assert noiseridge.train(x, y, **options).model.labels == expected
        for content in (frame.to_csv(index=False), frame.to_parquet()):
            assert post_file("train", content, target="y", **options)["model"]["labels"] == expected
