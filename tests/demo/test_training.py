"""Tests of training and prediction in the demo, against the responses of the API."""

import json

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from sklearn.metrics import roc_auc_score

from tests.demo.actions import (
    COMMA_CSV,
    choose_file,
    click_button,
    get_role_menu,
    make_iris_csv,
    open_link,
    open_training,
    read_chart_csv,
    read_table,
    save_download,
    score_new_rows,
    wait_for_summary,
)
from tests.reference import assert_close
from tests.service import EXAMPLES
from tests.tables.sheets import make_workbook, write_to_bytes


def download_model(page):
    path = save_download(page, lambda: click_button(page, "Download the model"))
    return json.loads(path.read_text())


def read_first_prediction(page):
    return float(read_table(page, "#preview")[1][-1])


def test_classifier_metrics_model_and_predictions_match_api(page, server):
    content = make_iris_csv(3)
    open_training(page, content)
    get_role_menu(page, "part").select_option("holdout")
    wait_for_summary(page, "from 120 rows. The model is softmax regression for 3 classes")
    holdout = {"column": "part", "value": "test"}
    expected = server.post_file("train", content, target="label", holdout=holdout)
    header, *rows = read_table(page, "#report")
    assert header == ["Score", "Log loss", "Accuracy"]
    for row, field in zip(rows, ["cross_validation", "holdout", "baseline"], strict=True):
        score = expected["metrics"][0][field]
        assert float(row[1]) == pytest.approx(score["log_loss"], rel=5e-3)
        assert float(row[2].rstrip("%")) == pytest.approx(100 * score["accuracy"], rel=5e-3)
    model = download_model(page)
    assert_close(model["coefficients"], expected["model"]["coefficients"])

    score_new_rows(page, content, "Scored 150 of 150 rows")
    page.select_option("#passthrough", "part")
    expect(page.locator("#preview th")).to_contain_text(["part", "Predicted class", "P(setosa)"])
    assert read_table(page, "#preview")[1][:3] == ["1", "test", "setosa"]
    saved = pd.read_csv(save_download(page, page.locator("#save-predictions").click))
    assert saved.columns[0] == "part"
    assert_close(
        saved[model["names"]], server.post_file("predict", content, model=model)["predictions"]
    )


def test_new_rows_have_their_own_decimal_separator(page):
    open_training(page, COMMA_CSV)
    page.select_option("#decimal", ",")
    score_new_rows(page, "a,id\n2.25,first\n3.5,second\n", "Scored 2 of 2 rows")
    assert read_first_prediction(page) == pytest.approx(4.5, abs=0.1)

    score_new_rows(page, "a;id\n1.500;first\n", "not scored", "ambiguous.csv")
    page.locator("#prediction-messages").get_by_role("button", name="Point").click()
    expect(page.locator("#prediction-summary")).to_contain_text("Scored 1 of 1")
    assert read_first_prediction(page) == pytest.approx(3, abs=0.1)
    assert [page.input_value(menu) for menu in ("#decimal", "#new-decimal")] == [",", "."]


def test_sheet_of_new_rows_is_named_and_can_be_changed(page):
    open_training(page, COMMA_CSV)
    workbook = make_workbook(may=[["a", "id"], [2, "x"]], june=[["a", "id"], [5, "y"], [6, "z"]])
    score_new_rows(page, write_to_bytes(workbook.save), "“may”, one of its 2 sheets", "new.xlsx")
    page.select_option("#new-sheet", "june")
    expect(page.locator("#prediction-summary")).to_contain_text("Scored 2 of 2 rows")
    assert read_first_prediction(page) == pytest.approx(10, abs=0.1)


def test_prediction_errors_offer_only_controls_of_new_rows(page):
    open_training(page, COMMA_CSV)
    score_new_rows(page, "a,id\n2,x\n3,y\nn.d.,z\n", "not scored")
    click_button(page, "Go to Also missing")
    expect(page.locator("#new-missing-markers")).to_be_focused()
    page.keyboard.type("n.d.\n")
    expect(page.locator("#prediction-summary")).to_contain_text("Scored 2 of 3 rows")
    assert page.input_value("#missing-markers") == ""


def test_every_prediction_note_is_shown_after_control_changes_meanwhile(page, server):
    open_training(page, COMMA_CSV)
    content = "a,id\n2,x\n,y\n,z\n5000,w\n"
    pending_routes = []
    page.route("**/predict/upload", lambda route: pending_routes.append(route), times=1)
    with page.expect_request("**/predict/upload"):
        choose_file(page, content, "new.csv", "#new-rows")
    page.select_option("#regularization", "ridge")
    pending_routes[0].abort()
    page.click("#tab-components")
    page.click("#tab-train")
    expect(page.locator("#prediction-summary")).to_contain_text("Scored 2 of 4 rows")
    notes = server.post_file("predict", content, model=download_model(page), missing="drop")[
        "notes"
    ]
    assert {note["code"] for note in notes} == {"rows_dropped", "extrapolation"}
    expected = [note["message"].partition("`")[0] for note in notes]
    expect(page.locator("#prediction-messages span")).to_contain_text(expected)


@pytest.mark.parametrize("class_count", [2, 3])
def test_jump_to_level_shows_tuned_classifier(page, class_count):
    choose_file(page, make_iris_csv(class_count))
    get_role_menu(page, "part").select_option("unused")
    page.click("#tab-level")
    wait_for_summary(page, "predicts left-out rows best")
    expect(page.locator(".band")).to_have_count(1)
    assert read_chart_csv(page)[0][-1] == "Standard error"
    expected = [float(row[2]) for row in read_chart_csv(page, 1)[1:]]
    click_button(page, "Jump to this level")
    wait_for_summary(page, "is added")
    rows = [row for row in read_chart_csv(page)[1:] if class_count > 2 or row[0] == "Exact"]
    assert [float(row[2]) for row in rows] == pytest.approx(expected, rel=1e-3, abs=1e-4)


def test_empirical_noise_transfers_to_second_instrument_and_ridge_does_not(page):
    page.select_option("#example", "instruments")
    wait_for_summary(page, "for plain ridge")
    expect(page.locator("#example-description")).to_contain_text("Simulated")
    rmse = {title: float(value) for title, value in read_table(page, "#report")[1:]}
    model = download_model(page)
    rows = pd.read_csv(EXAMPLES / "instruments.csv").query("instrument == 'B'")
    predictions = rows[model["feature_names"]] @ model["coefficients"][0] + model["intercepts"][0]
    expected = np.sqrt(np.mean((predictions - rows.concentration) ** 2))
    assert rmse["This model, held out"] == pytest.approx(expected, rel=5e-3)
    assert expected < 1.5 * rmse["Plain ridge, cross-validated"]
    assert expected < rmse["Plain ridge, held out"] / 4
    rmse_under_noise = rmse["This model, cross-validated under the noise"]
    assert rmse["This model, cross-validated"] < rmse_under_noise < 2 * expected
    expect(page.locator("#summary")).to_contain_text(f"expect an RMSE of {rmse_under_noise}")
    for view, text in [
        ("equivalence", "a penalty matrix"),
        ("level", "Empirical noise at scale 1 and ridge"),
        ("components", "degrees of freedom"),
    ]:
        page.click(f"#tab-{view}")
        wait_for_summary(page, text)
    choose_file(page, COMMA_CSV)
    wait_for_summary(page, "Dropout at rate 0.3")


def test_prediction_intervals_match_api_and_are_downloaded(page, server):
    content = (EXAMPLES / "wine.csv").read_text()
    open_link(page, "example=wine&view=train", "The model is")
    score_new_rows(page, content, "Scored 178 of 178")
    page.select_option("#interval", "0.9")
    expect(page.locator("#preview th")).to_contain_text(["Predicted alcohol", "Lower", "Upper"])
    expected = server.post_file("predict", content, model=download_model(page), interval=0.9)
    bounds = np.hstack([expected["lower"], expected["upper"]])
    displayed = [float(value) for value in read_table(page, "#preview")[1][-2:]]
    assert displayed == pytest.approx(bounds[0], rel=1e-5)
    saved = pd.read_csv(save_download(page, page.locator("#save-predictions").click))
    assert_close(saved[["lower", "upper"]], bounds)


def test_interval_that_needs_more_rows_offers_its_menu(page):
    open_training(page, COMMA_CSV)
    score_new_rows(page, COMMA_CSV, "Scored 6 of 6")
    page.select_option("#interval", "0.95")
    click_button(page, "Go to Interval")
    page.select_option("#interval", "0.5")
    expect(page.locator("#preview th")).to_contain_text(["Lower", "Upper"])


def test_roc_curve_and_auc_match_scikit_learn(page, server):
    open_link(page, "example=tumours&view=train", "The model is logistic")
    content = (EXAMPLES / "tumours.csv").read_text()
    response = server.post_file("train", content, target="diagnosis", include_out_of_fold=True)
    is_malignant = pd.read_csv(EXAMPLES / "tumours.csv").diagnosis == "malignant"
    expected = roc_auc_score(is_malignant, np.ravel(response["out_of_fold"]))
    header, scores, _ = read_table(page, "#report")
    assert float(scores[header.index("AUC")]) == pytest.approx(expected, abs=1e-3)
    x, y = np.array([row[1:] for row in read_chart_csv(page) if row[0] == "ROC curve"], float).T
    assert np.trapezoid(y, x) == pytest.approx(expected, abs=1e-9)
    score_new_rows(page, content, "Scored 569")
    expect(page.locator("#interval")).to_be_hidden()


def test_out_of_fold_chart_has_training_rows_and_cross_validated_error(page):
    open_link(page, "example=instruments&view=train", "for plain ridge")
    points = [row[1:] for row in read_chart_csv(page) if row[0] == "Rows"]
    observed, predicted = np.array(points, float).T
    rows = pd.read_csv(EXAMPLES / "instruments.csv").query("instrument == 'A'")
    assert_close(observed, rows.concentration)
    rmse = float(dict(read_table(page, "#report"))["This model, cross-validated"])
    assert np.sqrt(np.mean((observed - predicted) ** 2)) == pytest.approx(rmse, rel=5e-3)


def test_too_few_groups_to_cross_validate_still_give_a_model(page):
    open_training(page, "a,site,y\n1.5,x,2.5\n2.5,x,4.25\n3,x,5\n4,x,7.5\n")
    get_role_menu(page, "site").select_option("groups")
    expect(page.locator("#curl")).to_contain_text('"groups":"site"')
    expect(page.locator("figure")).to_have_count(1)
    score_new_rows(page, "a,id\n2,x\n", "Scored 1 of 1")
    expect(page.locator("#interval")).to_be_hidden()
