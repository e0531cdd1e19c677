"""The default model depends on the data, and not on how it is written down."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import noiseridge
from tests.reference import assert_close
from tests.service import post_file, post_json

LAYOUTS = ["dense", "coded", "sparse"]
FAMILIES = ["gaussian", "binomial"]


def make_table(layout, family, row_count=240):
    """Return rows whose seed depends on the case. With `coded`, a category has many levels."""
    rng = np.random.default_rng([LAYOUTS.index(layout), FAMILIES.index(family)])
    level_count = 70 if layout == "coded" else 4
    zones = rng.permutation(row_count) % level_count
    size, is_member = rng.normal(size=row_count), rng.random(row_count) < 0.4
    y = size + is_member + rng.normal(size=level_count)[zones] + rng.normal(size=row_count)
    return pd.DataFrame(
        {
            "size": size,
            "is_member": is_member,
            "zone": pd.Categorical([f"z{zone:02}" for zone in zones]),
            "y": y if family == "gaussian" else y > 0,
        }
    )


def encode_features(table):
    return pd.get_dummies(table[["size", "is_member", "zone"]]).astype(float)


def fit_and_predict(layout, table, new_table=None, **options):
    """Return the default model's predictions for `new_table`, or else for `table`."""
    x, new_x = (
        rows.drop(columns="y") for rows in (table, table if new_table is None else new_table)
    )
    if layout == "sparse":
        x, new_x = (sparse.csr_array(encode_features(rows).to_numpy()) for rows in (x, new_x))
    model = noiseridge.train(x, table.y.to_numpy(), **options).model
    return noiseridge.predict(new_x, model=model).predictions


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("family", FAMILIES)
class TestDefaultModel:
    def test_row_order_changes_nothing(self, layout, family):
        table = make_table(layout, family)
        # Random folds follow the order of the rows, but those of groups do not.
        groups = np.arange(len(table)) % 5
        order = np.random.default_rng(0).permutation(len(table))
        actual = fit_and_predict(layout, table.iloc[order], table, groups=groups[order])
        assert_close(actual, fit_and_predict(layout, table, groups=groups), 1e-3)

    def test_scale_of_relative_weights_changes_nothing(self, layout, family):
        table = make_table(layout, family)
        weights = np.random.default_rng(0).integers(500, 2000, len(table))
        actual, expected = (
            fit_and_predict(layout, table, weights=weights * scale) for scale in (1, 1e-4)
        )
        assert_close(actual, expected, 1e-3)

    def test_weights_near_one_give_the_unweighted_model(self, layout, family):
        table = make_table(layout, family)
        weights = np.r_[1.001, np.ones(len(table) - 1)]
        actual = fit_and_predict(layout, table, weights=weights)
        assert_close(actual, fit_and_predict(layout, table), 0.01)

    def test_frequency_table_gives_the_model_of_its_rows(self, layout, family):
        rows = make_table(layout, family, row_count=6000)
        rows = rows.assign(size=np.sign(rows["size"]), y=rows.y.round())
        counts = rows.value_counts()
        counts = counts[counts > 0]
        table = counts.index.to_frame(index=False)
        actual = fit_and_predict(layout, table, weights=counts.to_numpy())
        assert_close(actual, fit_and_predict(layout, rows, table), 0.05)


@pytest.mark.parametrize("layout", ["dense", "coded"])
@pytest.mark.parametrize("family", FAMILIES)
class TestColumns:
    def test_uploaded_category_and_booleans_equal_numbers_in_json(self, layout, family):
        table = make_table(layout, family)
        uploaded = post_file("train", table.to_csv(index=False), target="y")["model"]
        x, y = encode_features(table).to_numpy(), table.y.to_numpy(float)
        encoded = post_json("train", x, y)["model"]
        assert uploaded["family"] == encoded["family"] == family
        assert_close(uploaded["coefficients"], encoded["coefficients"], 1e-3)

    def test_units_of_a_column_change_nothing(self, layout, family):
        table = make_table(layout, family)
        table.loc[table.y.rank(pct=True, method="first") > 0.9, "size"] = np.nan
        converted = table.assign(size=1e4 * table["size"] + 273)
        actual, expected = (fit_and_predict(layout, t, missing="fill") for t in (converted, table))
        assert_close(actual, expected, 1e-3)


def test_leave_one_out_does_not_depend_on_row_order():
    table = make_table("dense", "gaussian")
    assert_close(
        fit_and_predict("dense", table[::-1], table), fit_and_predict("dense", table), 1e-6
    )
