"""A mutated request gives a schema-valid response or a client error.

FUZZ_ROUNDS sets the number of requests in each test.
"""

import copy
import os
import random

import jsonschema
import numpy as np
import pytest
from scipy.sparse import csr_array

from noiseridge.operations.registry import OPERATIONS
from tests.service import assert_problem, get_client, to_json, to_sparse_fields

DEFAULT_ROUND_COUNT = 120
ROUND_COUNT = int(os.environ.get("FUZZ_ROUNDS", DEFAULT_ROUND_COUNT))
NUMBERS = [0, 1, -1, 0.5, 0.999999999999, 1e-300, 1e-59, 1e-30, 1e30, 1e59, 1e300, 10**30]
NOISE_LEVELS = [abs(number) for number in NUMBERS[:9]]
REPLACEMENT_VALUES = [None, True, "", "é" * 5000, [], {}, [[]], [0], {"a": 0}, *NUMBERS]
SPEC = get_client().http.get("/openapi.json").json()
# The minimum numbers of successes in 120 requests, so that a parser that rejects every request
# fails. Each is at most about half of the observed number.
MIN_SUCCESS_COUNTS = {
    "replace_values": {"default": 8, "predict": 4},
    "make_data_degenerate": {"default": 30, "train": 23, "glm": 18, "correction": 6},
}


def iter_locations(value):
    """Yield (container, key) for every value nested in the JSON array or object `value`."""
    for key in range(len(value)) if isinstance(value, list) else value:
        yield value, key
        if isinstance(value[key], list | dict):
            yield from iter_locations(value[key])


def replace_values(request, rng):
    """Return `request` with one or two of its values replaced, at any depth."""
    for _ in range(rng.randint(1, 2)):
        container, key = rng.choice(list(iter_locations(request)))
        container[key] = copy.deepcopy(rng.choice(REPLACEMENT_VALUES))
    return request


def make_data_degenerate(request, rng):
    """Return `request` with tiny, constant, collinear or badly scaled data, and random options."""
    row_count = rng.choice([1, 2, 3, 6])
    patterns = [
        np.zeros(row_count),
        np.ones(row_count),
        np.arange(row_count),
        np.eye(row_count)[0],
        np.arange(row_count) % 2,
        np.arange(row_count) ** 2,
    ]
    a, b, y, column_weights = (
        rng.choice(patterns) * rng.choice([1, 1, 1, 1e-55, 1e55]) for _ in range(4)
    )
    if "model" in request:
        return {**request, "data": {"x": np.column_stack([a, b]) * rng.choice([1, 1e250])}}
    request["data"].update(
        x=np.column_stack([a, b]), y=y, weights=rng.choice([None, None, column_weights])
    )
    if rng.random() < 0.3:
        request["data"]["holdout"] = np.arange(row_count) == 1
    if "noise" in request and rng.random() < 0.7:
        kind, name = rng.choice(
            [("additive", "sigma"), ("multiplicative", "sigma"), ("dropout", "rate")]
        )
        request["noise"] = {"kind": kind, name: [rng.choice(NOISE_LEVELS) for _ in range(2)]}
    if "family" in request or "tune" in request or "error" in request:
        families = ["binomial", "poisson"]
        if "family" not in request:
            families.append("gaussian")
        request["family"] = rng.choice(families)
    if "error" in request:
        measure = rng.choice(["sigma", "reliability"])
        error_models = [
            {measure: {"a": rng.choice(NOISE_LEVELS)}},
            {"replicates": {"c": ["a", "b"]}},
        ]
        request["error"] = rng.choice([*error_models, {"sigma_columns": {"a": "b"}}])
    if "levels" in request:
        request["tune" if "tune" in request else "kind"] = rng.choice(
            ["ridge", "dropout", "additive"]
        )
        request["levels"] = rng.choice([None, [0, 0.5]])
        request["cv"] = {
            "method": rng.choice([None, "folds", "forward"]),
            "folds": rng.choice([None, 2]),
        }
    if rng.random() < 0.2:
        request["data"]["groups"] = np.arange(row_count) // 2
    if rng.random() < 0.2:
        x = csr_array(request["data"].pop("x").astype(float))
        request["data"]["sparse"] = to_sparse_fields(x)
    return {
        **request,
        "intercept": rng.random() < 0.5,
        "scaling": rng.choice(["none", "standardize"]),
    }


@pytest.mark.parametrize("mutate", [replace_values, make_data_degenerate])
@pytest.mark.parametrize(
    "operation",
    [operation for operation in OPERATIONS.values() if operation.json_request],
    ids=lambda operation: operation.name,
)
def test_mutated_request_gives_valid_response_or_client_error(operation, mutate):
    schema = {**SPEC, "$ref": f"#/components/schemas/{operation.response_model.__name__}"}
    validator = jsonschema.Draft202012Validator(schema)
    success_count = 0
    for seed in range(ROUND_COUNT):
        text = to_json(mutate(copy.deepcopy(operation.example), random.Random(seed)))
        response = get_client().send_text(operation.name, text)
        assert response.status_code in (200, 413, 422), text
        if response.is_success:
            success_count += 1
            assert not [error.json_path for error in validator.iter_errors(response.json())], text
        else:
            assert_problem(response, response.status_code)
    min_counts = MIN_SUCCESS_COUNTS[mutate.__name__]
    min_count = min_counts.get(operation.name, min_counts["default"])
    assert success_count >= min_count * ROUND_COUNT // DEFAULT_ROUND_COUNT
