"""A summary records that values were imputed, so that `correction` can reject it."""

import json

import numpy as np
import pytest

import noiseridge

ERROR = {"sigma": {"a": 0.3}}


def make_summary(missing, missing_row_count):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 2))
    y = x.sum(axis=1) + rng.normal(size=50)
    x[:missing_row_count, 0] = np.nan
    response = noiseridge.summary(x, y, feature_names=["a", "b"], missing=missing)
    return json.loads(response.summary.model_dump_json())


@pytest.mark.parametrize("missing", ["fill", "mean"])
def test_correction_rejects_a_summary_that_was_merged_with_an_imputed_one(missing):
    parts = [make_summary("error", 0), make_summary(missing, 15)]
    merged = noiseridge.summary(summaries=parts).summary

    with pytest.raises(noiseridge.Refusal, match='imputed values in "a"'):
        noiseridge.correction(summaries=[merged], error=ERROR)
    assert noiseridge.train(summaries=[merged]).dataset.rows == 100


@pytest.mark.parametrize(("missing", "missing_row_count"), [("fill", 0), ("drop", 15)])
def test_correction_accepts_a_summary_without_imputed_values(missing, missing_row_count):
    summary = make_summary(missing, missing_row_count)

    actual = noiseridge.correction(summaries=[summary], error=ERROR)

    assert "imputed_columns" not in summary
    assert actual.dataset.rows == 50 - missing_row_count
