"""The inference of `weight_kind`, and its effect on cross-validation and the default alpha."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge

import noiseridge
from noiseridge.core.validation.counts import split_counts
from tests.reference import assert_close, make_noise, make_regression
from tests.service import assert_rejected, call_library, get_note_codes, post_file


def make_states(row_count, state_count=30):
    rng = np.random.default_rng(0)
    states = rng.integers(state_count, size=row_count)
    effects, incomes = rng.normal(size=(2, state_count))
    y = effects[states] + rng.logistic(size=row_count)
    return pd.DataFrame({"state": states.astype(str), "income": incomes[states], "y": y})


ROWS = make_states(4000).assign(y=lambda rows: (rows.y > 0).astype(int))
FREQUENCIES = ROWS.value_counts().rename("n").reset_index()
PROPORTIONS = ROWS.groupby(["state", "income"]).y.agg(y="mean", n="size").reset_index()
ARMS = PROPORTIONS.drop(columns="income")
COUNTIES = PROPORTIONS.drop(columns="state")


def train_table(table, **options):
    categorical = ["state"] if "state" in table else []
    weights = "n" if "n" in table else None
    return noiseridge.train(table, target="y", weights=weights, categorical=categorical, **options)


def predict_table(response, table):
    return noiseridge.predict(table, model=response.model).predictions[:, 0]


@pytest.mark.parametrize(
    ("table", "options", "expected"),
    [
        (FREQUENCIES, {}, "counts"),
        (FREQUENCIES, {"family": "gaussian"}, "counts"),
        (FREQUENCIES, {"weight_kind": "relative"}, "relative"),
        (FREQUENCIES, {"groups": np.arange(len(FREQUENCIES)) % 5}, "relative"),
        (FREQUENCIES, {"penalty": {"alpha": 1}}, None),
        (FREQUENCIES.assign(n=FREQUENCIES.n / 7), {}, "relative"),
        (ROWS.assign(n=np.arange(4000) + 900), {}, "relative"),
        (ROWS[:200].assign(n=np.r_[900:1100], y=np.r_[:200]), {"family": "poisson"}, "relative"),
        (ROWS, {}, None),
        (ARMS, {}, "counts"),
        (ARMS, {"family": "poisson"}, "counts"),
        (ARMS, {"family": "gaussian"}, "relative"),
        (ARMS.assign(n=np.linspace(1, 1.01, 30)), {}, "relative"),
        (COUNTIES, {}, "relative"),
        (PROPORTIONS, {"noise": make_noise("dropout", 0.1)}, None),
    ],
    ids=range(15),
)
def test_weight_kind_is_reported(table, options, expected):
    response = train_table(table, **{"family": "binomial"} | options)
    assert response.dataset.weight_kind == expected
    has_note = "weights_are_counts" in {note.code for note in response.notes}
    assert has_note == (expected == "counts")


def test_ambiguous_table_is_rejected_until_the_kind_is_declared():
    options = {"target": "y", "weights": "n", "categorical": ["state"], "family": "binomial"}
    error = assert_rejected("train", PROPORTIONS, **options)
    assert error.code == "ambiguous_weights"
    assert "weight_kind" in error.options
    response = post_file("train", PROPORTIONS.to_csv(index=False), weight_kind="counts", **options)
    predictions = noiseridge.predict(PROPORTIONS, model=response["model"]).predictions[:, 0]
    np.testing.assert_allclose(predictions, PROPORTIONS.y, atol=0.04)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("trial_count", [1e3, 1e9])
def test_proportions_of_many_trials_are_reproduced(family, trial_count):
    table = pd.DataFrame({"state": list("ABCDEF"), "y": [0.1, 0.2, 0.3, 0.5, 0.7, 0.9]})
    response = train_table(table.assign(n=trial_count), family=family)
    np.testing.assert_allclose(predict_table(response, table), table.y, atol=0.02)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_proportions_that_differ_by_chance_are_shrunk(family):
    y = np.random.default_rng(0).binomial(20, 0.4, 40) / 20
    table = pd.DataFrame({"state": np.arange(40), "y": y, "n": 20})
    assert predict_table(train_table(table, family=family), table).std() < 0.4 * y.std()


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize("counts", [[1, 7, 300], [0.2, 2.5, 1e30]])
def test_parts_preserve_each_rows_weight_and_mean(family, counts):
    y = np.array([[0], [3 / 7], [0.99]])
    split = split_counts(y, np.array(counts, float), family, np.arange(3), 5, seed=0)
    np.testing.assert_allclose(np.bincount(split.row_indices, split.weights), counts)
    totals = np.bincount(split.row_indices, split.weights * split.y[:, 0])
    np.testing.assert_allclose(totals, y[:, 0] * counts)


@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
def test_counts_of_one_give_the_unweighted_folds(to_matrix):
    x, y = make_regression(40, 3)
    options = {"tune": "ridge", "levels": [0.1, 1], "cv": {"folds": 4}}
    counted = noiseridge.train(
        to_matrix(x), y, weights=np.ones(40), weight_kind="counts", **options
    )
    expected = noiseridge.train(to_matrix(x), y, **options)
    assert_close(counted.targets[0].validation.errors, expected.targets[0].validation.errors, 1e-6)


def test_scores_of_counts_match_refits_of_the_single_observations(monkeypatch):
    monkeypatch.setattr("noiseridge.core.data.dataset.compute_block_row_count", lambda _: 7)
    x, y = make_regression(30, 3)
    counts = np.random.default_rng(0).integers(1, 9, 30)
    options = {"kind": "ridge", "levels": [0.3], "cv": {"folds": 3}, "weight_kind": "counts"}
    response = noiseridge.path(x, y, weights=counts, **options)
    row_folds = np.argsort(np.random.default_rng(0).permutation(30)) % 3
    split = split_counts(y[:, None], counts.astype(float), "gaussian", row_folds, 3, seed=0)
    rows, folds = np.repeat(
        [split.row_indices, split.assignment.fold_indices], split.weights.astype(int), axis=1
    )
    squared_errors = []
    for fold in range(3):
        training, validation = rows[folds != fold], rows[folds == fold]
        model = Ridge(0.3 * len(training)).fit(x[training], y[training])
        squared_errors += list((model.predict(x[validation]) - y[validation]) ** 2)
    assert_close(response.validation.errors, [np.mean(squared_errors)])
    assert response.dataset.rows == 30


def test_leave_one_out_of_counts_is_rejected():
    options = {"target": "y", "weights": "n", "categorical": ["state"], "cv": {"method": "loo"}}
    assert "weight_kind" in str(assert_rejected("path", FREQUENCIES, kind="ridge", **options))


@pytest.mark.parametrize(
    ("table", "weight_kind", "observation_count"),
    [
        (FREQUENCIES, None, 4000),
        (FREQUENCIES, "relative", len(FREQUENCIES)),
        (ROWS.assign(n=np.arange(4000) + 900), None, 4000),
        (COUNTIES, None, 4000),
        (COUNTIES, "relative", 30),
    ],
    ids=range(5),
)
def test_default_alpha_follows_the_number_of_observations(table, weight_kind, observation_count):
    noise = make_noise("dropout", 0.1)
    response = train_table(table, family="binomial", noise=noise, weight_kind=weight_kind)
    assert_close(response.targets[0].penalty.lambda_, 1 / observation_count)


@pytest.mark.parametrize("table", [make_states(3000), ROWS], ids=["numbers", "classes"])
def test_rows_with_discrete_features_are_not_duplicates(table):
    response = call_library("train", table, target="y", categorical=["state"])
    assert "duplicate_rows" not in get_note_codes(response)


def test_discrete_features_that_determine_the_target_are_not_duplicates():
    x = np.random.default_rng(0).integers(4, size=(300, 3))
    assert "duplicate_rows" not in get_note_codes(call_library("train", x, x.sum(axis=1)))


@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
def test_copies_of_labeled_rows_are_duplicates(to_matrix):
    x, y = make_regression(60, 5)
    rows = np.r_[:60, :20]
    response = call_library("train", to_matrix(x[rows]), y[rows] > np.median(y), tune="ridge")
    assert "duplicate_rows" in get_note_codes(response)
