"""The effects that `train` gives to missing values, against fits with explicit indicators."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import noiseridge
from tests.reference import assert_close, make_noise


def make_table(row_count=600, level_count=3, effect=3):
    """Return a table in which the absence of `income` has `effect`, and that of `age` has none."""
    rng = np.random.default_rng(0)
    age, income, error = rng.normal(size=(3, row_count))
    is_absent = rng.random(row_count) < 0.2
    zones = np.minimum(rng.integers(2 * level_count, size=row_count), level_count - 1)
    return pd.DataFrame(
        {
            "age": np.where(rng.random(row_count) < 0.1, np.nan, age),
            "zone": pd.Categorical([f"z{zone}" for zone in zones]),
            "income": np.where(is_absent, np.nan, income),
            "y": age + income + zones % 3 + effect * is_absent + error,
        }
    )


def train_table(table, **options):
    return noiseridge.train(table, target="y", missing="fill", **options)


def predict_table(model, table):
    return noiseridge.predict(table, model=model).predictions


@pytest.mark.parametrize("level_count", [3, 70], ids=["dense", "coded"])
@pytest.mark.parametrize("sample_size", [300, 600])
def test_effect_is_the_coefficient_of_an_indicator(level_count, sample_size, monkeypatch):
    monkeypatch.setattr("noiseridge.tables.imputation.get_sample_size", lambda _: sample_size)
    monkeypatch.setattr("noiseridge.tables.formats.columnar.compute_block_row_count", lambda _: 77)
    table = make_table(level_count=level_count)
    response = train_table(table, penalty={"alpha": 2}, scaling="none")
    model = response.model
    x = pd.get_dummies(table, prefix_sep="=", dtype=float)[model.feature_names]
    x[["age", "income"]] = model.to_columns().imputer.fill_missing(x[["age", "income"]].to_numpy())
    x["is_absent"] = table.income.isna()
    expected = Ridge(2).fit(x, table.y)
    assert model.missing_effects.keys() == {"income", "zone"}
    assert_close(model.missing_effects["income"], expected.coef_[-1:])
    stored = noiseridge.Model.model_validate_json(model.model_dump_json())
    assert_close(predict_table(stored, table)[:, 0], expected.predict(x))
    lists = (
        response.dataset.feature_names,
        response.dataset.scales,
        response.targets[0].penalty.diagonal,
    )
    assert {len(values) for values in lists} == {2 + table.zone.nunique()}


@pytest.mark.parametrize("effect", [0, 4])
@pytest.mark.parametrize("class_count", [2, 3])
def test_classifier_has_an_effect_only_if_absence_predicts_the_class(effect, class_count):
    table = make_table(effect=effect).drop(columns="zone")
    model = train_table(table.assign(y=pd.qcut(table.y, class_count).astype(str))).model
    effect_counts = {name: len(values) for name, values in (model.missing_effects or {}).items()}
    assert effect_counts == ({"income": len(model.names)} if effect else {})


def test_absence_that_another_feature_explains_has_no_effect():
    table = make_table(effect=0).dropna().drop(columns="zone")
    table["unused"] = np.where(table.age > 0.5, np.nan, np.sin(np.arange(len(table))))
    assert train_table(table).model.missing_effects is None


@pytest.mark.parametrize(
    "noise",
    [
        make_noise("dropout", 0.01),
        make_noise("dropout", [0.1, 0]),
        make_noise("additive", {"age": 0.1}),
        {"kind": "additive", "covariance": [[0.2, 0.1], [0.1, 0.2]]},
        {"kind": "empirical", "samples": [[0.1, 0.2]]},
    ],
    ids=range(5),
)
def test_noise_is_given_for_the_listed_features_only(noise):
    table = make_table().drop(columns="zone")
    response = train_table(table, noise=noise, scaling="none", cv={"folds": 3})
    assert response.model.missing_effects["income"] == [pytest.approx(3, abs=0.3)]
    matrix = response.targets[0].penalty.matrix
    assert matrix is None or matrix.shape == (2, 2)


@pytest.mark.parametrize("encoding", ["one_hot", "reference"])
def test_category_that_was_never_missing_gets_its_mean_effect(encoding):
    table = make_table().assign(weight=np.linspace(1, 9, 600))
    model = train_table(table, encoding=encoding, weights="weight").model
    predictions = predict_table(model, table), predict_table(model, table.assign(zone=None))
    assert_close(*(table.weight @ values for values in predictions))
