"""A damaged model is rejected with its cause, and never makes the service fail."""

import copy
import json
import os

import numpy as np
import pytest

from noiseridge.core.residual_quantiles import COVERAGES
from tests.service import ROOT, assert_problem, post_json, send_json

ROUND_COUNT = int(os.environ.get("FUZZ_ROUNDS", "300"))
CLASSIFIER = json.loads((ROOT / "tests/fixtures/model_v2.json").read_text())
FACTORS = {"covariance": None, "loadings": [[0.9], [0.8], [0]], "residual_variances": [1e-10, 1, 1]}
REGRESSION = CLASSIFIER | {
    "version": 3,
    "family": "gaussian",
    "names": ["u", "v", "w"],
    "labels": None,
    "link": None,
    "imputation": CLASSIFIER["imputation"] | FACTORS,
    "missing_effects": {"a": [1, 2, 3], "zone": [0, 1, 0]},
    "residual_quantiles": [
        {"row_count": 50, "edges": [], "lower": [list(-COVERAGES)], "upper": [list(COVERAGES)]}
        for _ in range(3)
    ],
}
RECORDS = [{"a": None, "share": "30%", "flag": True, "zone": "north"}, {"a": 900}, {"zone": "west"}]
REPLACEMENTS = [0, -1, 1e-20, 5e-324, 1e150, 1.7e308, -1.7e308, None, True, "", "a", [], [[]], {}]


def iter_locations(node):
    """Yield each container in `node`, with each of its keys."""
    if isinstance(node, dict | list):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from iter_locations(node[key])


def damage_model(model, rng):
    model = json.loads(json.dumps(model))
    for _ in range(rng.integers(1, 3)):
        field = str(rng.choice([*model, *["imputation"] * 8]))
        locations = [(model, field), *iter_locations(model[field])] if field in model else []
        for index in rng.permutation(len(locations))[:1]:
            container, key = locations[index]
            if rng.random() < 0.1:
                del container[key]
            else:
                container[key] = copy.deepcopy(REPLACEMENTS[rng.integers(len(REPLACEMENTS))])
    return model


def test_damaged_model_is_rejected_or_gives_finite_predictions():
    statuses = set()
    for seed in range(ROUND_COUNT):
        rng = np.random.default_rng(seed)
        model, options = (CLASSIFIER, {}) if seed % 2 else (REGRESSION, {"interval": 0.9})
        data = {"records": RECORDS} if seed % 3 else {"x": [[None, 0.3, 1, 1, 0]]}
        response = send_json("predict", data=data, model=damage_model(model, rng), **options)
        assert response.status_code in (200, 422), seed
        if response.is_success:
            assert np.isfinite(np.array(response.json()["predictions"], float)).all(), seed
        statuses.add(response.status_code)
    assert statuses == {200, 422}


def test_smallest_residual_variance_of_training_is_accepted():
    assert (
        len(post_json("predict", data={"records": RECORDS}, model=REGRESSION)["predictions"]) == 3
    )


def change_imputation(**fields):
    return {"imputation": REGRESSION["imputation"] | fields}


def change_quantiles(**fields):
    return {"residual_quantiles": [REGRESSION["residual_quantiles"][0] | fields] * 3}


@pytest.mark.parametrize(
    ("change", "field"),
    [
        (change_imputation(residual_variances=[1e-20, 1, 1]), "imputation"),
        (change_imputation(loadings=[[1e30], [1], [1]]), "imputation"),
        (change_imputation(loadings=[[1e4] * 2] * 3, residual_variances=[1e-12] * 3), "imputation"),
        ({"standard_deviations": [1, -1, 1, 1, 1]}, "standard_deviations"),
        ({"types": ["number", "number", "boolean", "number"]}, "types"),
        ({"types": ["category", "number", "boolean", "category"]}, "types"),
        ({"types": ["number", "number", "boolean", "boolean"]}, "types"),
        ({"missing_effects": {"other": [1, 2, 3]}}, "missing_effects"),
        ({"missing_effects": {"a": [1]}}, "missing_effects"),
        ({"residual_quantiles": []}, "residual_quantiles"),
        (change_quantiles(edges=[1]), "residual_quantiles"),
        (change_quantiles(lower=[[2] * len(COVERAGES)]), "residual_quantiles"),
    ],
)
def test_inconsistent_field_is_named(change, field):
    response = send_json("predict", data={"records": RECORDS}, model=REGRESSION | change)
    assert f"`{field}`" in assert_problem(response)["detail"]
