"""Tests that the demo's sentences and charts are true in edge cases, such as no noise."""

import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.demo.actions import (
    SHOPS_CSV,
    choose_file,
    click_button,
    get_role_menu,
    make_iris_csv,
    open_link,
    read_chart_csv,
    wait_for_summary,
)
from tests.service import EXAMPLES

SEPARABLE_CSV = "a,flag,y\n" + "".join(
    f"{row * 7 % 11}.5,{row % 2},{('no', 'yes')[row % 2]}\n" for row in range(20)
)


def assert_curve_and_selection_are_visible(page):
    marks = page.locator(".marks").first
    width, height = (float(marks.get_attribute(name)) for name in ("width", "height"))
    curve = marks.locator(".series > path:not(.band)").get_attribute("d")
    points = [tuple(map(float, point.split(","))) for point in curve[1:].split("L")]
    assert len(points) >= 3
    assert all(0 <= x <= width and 0 <= y <= height for x, y in points[:3])
    selection = [float(marks.locator("circle").get_attribute(name)) for name in ("cx", "cy")]
    assert selection == pytest.approx(points[0], abs=0.03 * height)
    assert "0" in page.locator(".plot").first.locator("text").all_text_contents()


def test_level_zero_is_drawn_and_reported_as_best(page):
    open_link(page, "example=tumours&view=level&scaling=center", "noise does not help here")
    assert_curve_and_selection_are_visible(page)
    open_link(page, "example=wine", "is ridge")
    choose_file(page, make_iris_csv(3))
    get_role_menu(page, "part").select_option("unused")
    page.click("#tab-level")
    wait_for_summary(page, "in softmax regression")
    expect(page.locator("#summary")).to_contain_text("Dropout noise does not help here")
    assert_curve_and_selection_are_visible(page)


@pytest.mark.parametrize(
    ("fragment", "expected"),
    [
        ("example=tumours", "With no noise, this is plain logistic regression."),
        ("example=tumours&ridge=0.1", "plain logistic regression. Ridge with λ = 0.1 is added."),
        ("example=wine", "the fit is least squares."),
        ("example=mismeasured", "the slope is 1.26. If the feature"),
    ],
)
def test_no_noise_reports_no_noise_effect(page, fragment, expected):
    open_link(page, f"{fragment}&level=0", expected)
    expect(page.locator("#summary")).not_to_contain_text("off")
    expect(page.locator("#copies")).to_be_hidden()
    expect(page.locator("figure")).to_have_count(1)


def test_rounding_error_is_not_reported_as_distance(page):
    open_link(page, "example=tumours&level=1e-12", "is under 0.001% off")


def test_baseline_is_labeled_as_training_error(page):
    variance = pd.read_csv(EXAMPLES / "employment.csv").employed.var(ddof=0)
    expected = f"On the training rows, the intercept alone has {round(variance, -5):,.0f}."
    open_link(page, "example=employment&view=level", expected)


@pytest.mark.parametrize("reliability", ["0.2", "0.4", "0.52"])
def test_reliability_below_r_squared_has_one_warning(page, reliability):
    open_link(page, f"example=mismeasured&reliability={reliability}", f"reliability {reliability}")
    expect(page.locator("#view-messages span")).to_have_count(1)
    expect(page.locator("#view-messages")).to_contain_text("is too low")
    expect(page.locator("#view-messages")).to_contain_text("explains 0.524 of the variance")


def test_every_linear_example_opens_with_possible_reliability(page):
    for example, target in [
        ("employment", "employed"),
        ("wine", "alcohol"),
        ("spectra", "concentration"),
        ("mismeasured", "response"),
        ("instruments", "concentration"),
    ]:
        open_link(page, f"example={example}&view=measurement", f"Predicting {target}")
        expect(page.locator("#summary")).to_contain_text("the corrected slope")
        expect(page.locator("#view-messages")).to_be_empty()


def test_each_noise_parameter_keeps_its_level(page):
    open_link(page, "example=instruments&view=components&level=2", "scale 2")
    page.check("[value=dropout]")
    page.fill("#level", "0.6")
    page.check("[value=empirical]")
    wait_for_summary(page, "Empirical noise at scale 2")
    page.check("[value=dropout]")
    wait_for_summary(page, "Dropout at rate 0.6")


def test_marker_with_decimal_comma_is_one_marker(page):
    cells = ["-999,0", "0", "0", "1,5", "n.d.", "2,5", "0", "3,5", "?!"]
    choose_file(page, "a;y\n" + "".join(f"{cell};{row},25\n" for row, cell in enumerate(cells)))
    page.select_option("#missing", "drop")
    page.fill("#missing-markers", "-999,0; n.d., ?!")
    page.press("#missing-markers", "Enter")
    wait_for_summary(page, "from 6 rows")


@pytest.mark.parametrize("level", ["0", "0.3"])
def test_separable_data_has_one_note_whose_button_gives_a_fit(page, level):
    choose_file(page, SEPARABLE_CSV)
    page.select_option("#scaling", "none")
    page.fill("#level", level)
    note = page.locator("#view-messages p")
    expect(page.locator("#curl")).to_contain_text(f'"rate":{level}}},"scaling":"none"')
    expect(note).to_contain_text(["The outcomes are separable"])
    expect(note).to_have_count(1)
    assert "alpha" not in note.text_content()
    assert page.locator("figure").count() == page.locator("figure:has(.series > *)").count()
    click_button(page, "Add ridge with λ = 0.05")
    wait_for_summary(page, "Ridge with λ = 0.05 is added")
    assert "Exact" in {row[0] for row in read_chart_csv(page)}
    expect(note.get_by_role("button")).to_have_count(0)


def test_noisy_copies_are_not_offered_for_three_classes(page):
    choose_file(page, make_iris_csv(3))
    page.select_option("#target", "label")
    wait_for_summary(page, "for 3 classes")
    expect(page.locator("#copies")).to_be_hidden()


def test_unused_date_column_has_a_note(page):
    choose_file(page, "day,a,y\n" + "".join(f"2026-01-0{n},{n % 4},{n}.5\n" for n in range(1, 9)))
    expect(page.locator("#data-messages")).to_contain_text("Dates are not used as features: “day”")


def test_single_class_is_singular(page):
    choose_file(page, SHOPS_CSV.replace("south", "north"))
    page.select_option("#target", "region")
    expect(page.locator("#target-description")).to_have_text("The target has 1 class: north")


def test_copy_is_confirmed(page):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.click("#request summary")
    page.click("#copy")
    expect(page.get_by_role("status").filter(has_text="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == page.text_content("#curl")


def test_default_scaling_of_training_leaves_indicators_unscaled(page):
    choose_file(page, SHOPS_CSV)
    wait_for_summary(page, "from 8 rows. Dropout at rate 0.3 is ridge")
    page.click("#tab-train")
    expect(page.locator("#curl")).to_contain_text('"scaling":"standardize_continuous"')
    page.click("#tab-level")
    click_button(page, "Predict with this model")
    wait_for_summary(page, "The model is")
    expect(page.locator("#curl")).to_contain_text('"scaling":"standardize"')


def test_linear_model_that_needs_no_noise_says_so(page):
    rows = [(row * 7 % 11, row * 3 % 13) for row in range(20)]
    choose_file(page, "a,b,y\n" + "".join(f"{a},{b},{a + 2 * b + 0.5}\n" for a, b in rows))
    page.click("#tab-level")
    wait_for_summary(page, "Dropout noise does not help here. At the lowest level")
    marks = page.locator(".marks").first
    curve = marks.locator(".series > path:not(.band)").get_attribute("d")
    assert all(float(point.split(",")[1]) >= 0 for point in curve[1:].split("L"))
