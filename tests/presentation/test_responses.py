"""Responses as text, HTML, data frames and figures."""

import json
import pickle
import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse

import noiseridge
from noiseridge.operations.registry import OPERATIONS
from tests.service import EXAMPLE_MODEL, NO_SIMULATION

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.normal(size=(60, 2)) * [1, 100], columns=["a", "b"])
FRAME["y"] = RNG.poisson(np.exp(FRAME.a / 2) + 2)
DROPOUT = {"kind": "dropout", "rate": 0.2}
MAX_LINE_COUNT = 36

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def fix_terminal_width(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")


def run_operation(name, frame=FRAME, **options):
    return getattr(noiseridge, name)(frame, target="y", **options)


def get_prose(response):
    return " ".join(repr(response).split())


def assert_renders(response):
    """Check that the text fits a screen, and that both frames and the figure can be made."""
    lines = repr(response).splitlines()
    assert len(lines) <= MAX_LINE_COUNT and max(map(len, lines)) <= 100
    assert all(map(str.isprintable, lines)) and "nan" not in get_prose(response).split()
    assert len(response.to_pandas()) == len(response.to_polars())
    assert response.plot()._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", OPERATIONS)
def test_every_response_prints_and_converts_after_pickling(name):
    response = getattr(noiseridge, name)(FRAME, **OPERATIONS[name].upload_example)
    restored = pickle.loads(pickle.dumps(response))
    assert str(restored) == repr(response) and "array(" not in repr(response)
    assert restored.model_dump().keys() <= type(response).model_fields.keys()
    assert "<table>" in restored._repr_html_()
    if name in ("predict", "summary", "columns"):
        with pytest.raises(noiseridge.Refusal) as raised:
            response.plot()
        assert raised.value.code == "no_plot"
    else:
        assert_renders(restored)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        (
            "equivalence",
            {"noise": DROPOUT, "scaling": "standardize", "simulation": {"copies": 500}},
            "dropout noise at rate 0.2 is equivalent to a ridge penalty of lambda 0.25 (alpha 15). "
            "The fit to 500 noisy copies agrees with that penalty's fit",
        ),
        (
            "equivalence",
            {"noise": DROPOUT, "simulation": {"compare_to": {"lambda": 100}}},
            "differs from the reference fit",
        ),
        (
            "equivalence",
            {"noise": {"kind": "additive", "sigma": {"a": 1}}, "simulation": NO_SIMULATION},
            "is equivalent to a penalty for each feature. feature ridge ols",
        ),
        ("equivalence", {"noise": {"kind": "additive", "sigma": 0}}, "lambda 0 (alpha 0)"),
        (
            "equivalence",
            {"noise": {"kind": "empirical", "samples": [[1, 2]]}},
            "empirical noise from 1 sample is equivalent to a penalty matrix",
        ),
        ("ridge", {"penalty": {"lambda": 1e6}, "scaling": "standardize"}, "rate 0.999999."),
        ("glm", {"family": "poisson", "noise": DROPOUT, "fits": ["unpenalized"]}, "Poisson"),
        ("train", {"penalty": {"lambda": 0}}, "60 rows of 2 features. Intercept-only baseline"),
        ("train", {"penalty": {"lambda": 1}, "cv": {"folds": 3}}, "features. Cross-validation:"),
        ("train", {"tune": "dropout", "levels": [0]}, "Chose rate 0."),
        ("path", {"kind": "ridge", "levels": [1e9, 0, 1e12]}, "lambda 0 by leave-one-out"),
        ("correction", {"error": {"sigma": [0, 0]}}, "error of 0 features"),
        ("correction", {"error": {"sigma": {"b": 9}}}, 'The coefficient of "b" goes'),
    ],
)
def test_sentences_hold_in_edge_cases(name, options, expected):
    response = run_operation(name, **options)
    assert expected in get_prose(response)
    assert_renders(response)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("path", {"kind": "dropout"}, "by generalized cross-validation"),
        ("correction", {"error": {"sigma": {"a": 0.1}}}, "feature naive corrected (intercept)"),
        ("train", {}, "Chose"),
    ],
)
def test_summaries_render_without_rows(name, options, expected):
    response = getattr(noiseridge, name)(summaries=[run_operation("summary").summary], **options)
    assert expected in get_prose(response)
    assert_renders(response)


@pytest.mark.parametrize("name", ["svd", "decomposition", "train"])
def test_constant_features_render(name):
    assert_renders(run_operation(name, FRAME.assign(a=1, b=2), scaling="center"))


def test_glm_without_any_fit_renders():
    frame = FRAME.assign(y=FRAME.a > 0)
    response = run_operation("glm", frame, family="binomial", noise=DROPOUT, fits=["unpenalized"])
    assert "separable" in get_prose(response)
    assert_renders(response)


def test_unbounded_interval_reaches_the_edge_of_the_plot():
    response = run_operation("correction", error={"sigma": {"a": 0.3}})
    response.corrected.confidence_intervals[0, 1] = np.inf
    [axes] = response.plot().axes
    assert " to inf)" in get_prose(response)
    assert axes.collections[1].get_segments()[0][1, 0] == axes.get_xlim()[1]


def test_coefficients_by_name_equal_statsmodels():
    expected = sm.OLS(FRAME.y, sm.add_constant(FRAME[["b", "a"]])).fit().params
    expected = expected.rename({"const": "(intercept)"}).to_dict()
    response = run_operation("equivalence", noise=DROPOUT)
    assert response.to_pandas().ols.to_dict() == pytest.approx(expected)
    assert dict(response.to_polars()["feature", "ols"].rows()) == pytest.approx(expected)
    model = run_operation("train", penalty={"lambda": 0}).model
    assert model.to_pandas().y.to_dict() == pytest.approx(expected)


def test_plot_shows_scaled_coefficients_and_monte_carlo_errors():
    response = run_operation("equivalence", noise=DROPOUT, scaling="standardize")
    [axes] = response.plot().axes
    deviations = FRAME[["a", "b"]].std(ddof=0).to_numpy()
    widths = [np.ptp(segment[:, 0]) for segment in axes.collections[0].get_segments()]
    assert axes.lines[0].get_xdata() == pytest.approx(response.ridge.coefficients * deviations)
    assert widths == pytest.approx(4 * response.noisy.monte_carlo_errors * deviations)


def test_wide_model_shows_its_largest_effects_and_counts_the_others():
    x = sparse.random_array((50, 100_000), density=1e-3, rng=0).tolil()
    y = np.arange(50.0)
    x[:, 77_777] = 1000 * y[:, np.newaxis]  # The smallest units, and the largest effect.
    response = noiseridge.train(x.tocsr(), y, penalty={"lambda": 1})
    assert repr(response).partition("(intercept)")[2].split()[1] == "x77778"
    assert "Not shown: 99,985 features" in repr(response)
    assert len(response.to_pandas()) == 100_001
    assert_renders(response)


def test_many_classes_with_long_names_fit_the_screen():
    labels = [f"{'a long class name ' * 5}{index % 30}" for index in range(60)]
    response = run_operation("train", FRAME.assign(y=labels), penalty={"alpha": 1})
    assert "Not shown: 28 columns." in repr(response)
    assert len({label.get_text() for label in response.plot().axes[0].get_yticklabels()}) == 15
    assert_renders(response)


def test_effect_of_absence_is_a_row_of_the_model():
    fields = {"version": 3, "fills": {"a": 0.0, "b": 0.0}, "missing_effects": {"b": [5.0]}}
    model = noiseridge.Model.model_validate(EXAMPLE_MODEL | fields)
    assert model.to_pandas().y["b (missing)"] == 5
    assert model.plot().axes[0].get_yticklabels()[0].get_text() == "b (missing)"


def test_names_stay_text():
    names = ["<img src=x>[red]:cat:", "_$\\frac$ \x1b[2J"]
    frame = FRAME.set_axis([*names, "y"], axis=1)
    response = run_operation("train", frame)
    parser, tags = HTMLParser(), set()
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.feed(response._repr_html_())

    assert names[0] in repr(response) and "img" not in tags
    assert list(response.to_pandas().index[1:]) == names
    assert_renders(response)  # matplotlib would fail to parse \frac.
    path_figure = run_operation("path", frame, kind="ridge").plot()
    assert len(path_figure.axes[0].get_legend().get_texts()) == 2
    assert path_figure._repr_png_()


def test_predictions_keep_the_index_and_the_passthrough_columns():
    model = run_operation("train", FRAME.assign(y=np.where(FRAME.y > 3, "hi", "lo"))).model
    index = pd.MultiIndex.from_product([["q", "p"], [7, 3]])
    rows = FRAME.head(4).set_axis(index).assign(a=[0, np.nan, 1, 2], lo=list("wxyz"))
    response = model.predict(rows, missing="drop", passthrough=["lo"])
    frame = response.to_pandas()

    assert frame.index.equals(index) and list(frame.lo) == list("wxyz")
    assert list(frame) == response.to_polars().columns == ["lo", "label", "lo_predicted"]
    np.testing.assert_array_equal(frame.lo_predicted, response.predictions[:, 0])
    assert "Predicted 3 rows, and dropped 1" in repr(response)


def test_prediction_bounds_are_columns():
    response = run_operation("train").model.predict(FRAME, interval=0.8)
    assert list(response.to_pandas()) == ["y", "lower", "upper"]
    expected = np.hstack([response.predictions, response.lower, response.upper])
    np.testing.assert_array_equal(response.to_polars().to_numpy(), expected)


def test_correction_has_its_confidence_level_and_the_error_of_its_intercept():
    response = run_operation("correction", error={"sigma": {"a": 0.3}}, confidence_level=0.9)
    frame, fit = response.to_pandas(), response.corrected
    assert "(90% interval" in get_prose(response)
    np.testing.assert_allclose(frame.standard_error**2, np.diag(fit.covariance))
    np.testing.assert_array_equal(frame.loc["b", ["lower", "upper"]], fit.confidence_intervals[1])


def test_training_reports_auc_and_the_score_under_noise():
    classifier = run_operation("train", FRAME.assign(y=FRAME.y > 3))
    assert f"AUC {classifier.metrics[0].cross_validation.auc:.3f}" in repr(classifier)
    noisy = run_operation("train", noise=DROPOUT, cv={"method": "loo"})
    assert f"noise in new rows: RMSE {noisy.metrics[0].under_noise.rmse:.5g}" in repr(noisy)


def test_response_parsed_from_json_renders_without_its_request():
    response = run_operation("equivalence", noise=DROPOUT)
    parsed = type(response).model_validate(json.loads(response.model_dump_json()))
    assert repr(parsed).startswith("Training with the noise is equivalent")


def test_million_predictions_print_their_first_rows():
    response = noiseridge.predict(np.zeros((10**6, 2)), model=EXAMPLE_MODEL)
    assert repr(response).endswith("0.24\nNot shown: 999,985 rows.")


def test_saved_model_loads_and_predicts_the_same(tmp_path):
    model = run_operation("train", FRAME.rename(columns={"a": "größe"})).model
    model.save(tmp_path / "model.json")
    loaded = noiseridge.Model.load(str(tmp_path / "model.json"))
    assert loaded.model_dump_json() == model.model_dump_json()
    assert repr(loaded).startswith('A gaussian model of "y", with 2 features.')
    expected = model.intercepts + model.coefficients @ [1, 2]
    assert loaded.predict([{"größe": 1, "b": 2}]).predictions[0] == pytest.approx(expected)


@pytest.mark.parametrize(("module", "method"), [("matplotlib", "plot"), ("pandas", "to_pandas")])
def test_missing_library_gives_one_line(module, method, monkeypatch):
    response = run_operation("svd")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"^This needs {module}\. .*pip install \S+$"):
        getattr(response, method)()
