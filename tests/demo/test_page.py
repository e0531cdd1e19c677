"""Tests of the views, the messages and the exports of the demo, and of the API browser."""

import json
import os
import subprocess

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.demo.actions import (
    SHOPS_CSV,
    choose_file,
    click_button,
    get_role_menu,
    read_chart_csv,
    save_download,
    wait_for_summary,
)
from tests.service import EXAMPLES
from tests.tables.sheets import make_workbook, write_to_bytes

UNSAFE_NAMES_CSV = (
    "<img src onerror=a>,=1+1,<b>it's</b>,y\n1,5,2,3\n4,2,7,1\n2,8,1,9\n7,1,3,4\n3,3,9,2\n"
)


def test_every_example_and_view_draws_charts(page):
    for example, text in [
        ("employment", "λ = 0.01"),
        ("mismeasured", "the corrected slope is 2.06"),
        ("tumours", "quadratic approximation"),
        ("spectra", "λ = 0.36"),
    ]:
        page.select_option("#example", example)
        wait_for_summary(page, text)
        expect(page.locator(".plot .series").first).to_be_visible()
    page.click("#tab-components")
    wait_for_summary(page, "out of 29")
    page.fill("#components", "7")
    expect(page.locator("#figures")).to_contain_text("from 7 components")


def test_late_response_does_not_overwrite_newer_one(page):
    pending_routes = []
    page.route("**/equivalence/upload", lambda route: pending_routes.append(route), times=1)
    page.fill("#slider", "20")
    expect(page.locator("#progress")).to_be_visible()
    page.wait_for_timeout(400)
    page.fill("#slider", "100")
    wait_for_summary(page, "rate 0.95")
    pending_routes[0].continue_()
    page.wait_for_timeout(300)
    wait_for_summary(page, "ridge with λ = 19")


def test_best_level_is_reachable_by_keyboard(page):
    page.focus("#tab-equivalence")
    for _ in range(2):
        page.keyboard.press("ArrowRight")
    wait_for_summary(page, "rate 0.117 predicts")
    for _ in range(3):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    wait_for_summary(page, "rate 0.117 is ridge")
    assert float(page.input_value("#level")) == pytest.approx(0.117, abs=1e-3)


def test_errors_appear_beside_their_control_and_can_be_fixed(page):
    page.fill("#level", "1.5")
    expect(page.locator("#level-messages")).to_contain_text("less than 1")
    page.fill("#level", "0.5")
    choose_file(page, "a,b,y\n1,2,3.5\n4,oops,1\n2,8,9\n")
    expect(page.locator("#data-messages")).to_contain_text('Column "b", line 3')
    expect(page.locator("figure")).to_have_count(0)
    click_button(page, "Exclude")
    wait_for_summary(page, "ridge with λ = 1")
    choose_file(page, "")
    expect(page.locator("#data-messages")).to_contain_text("empty")


def test_column_names_are_escaped_in_page_csv_and_curl_command(page, tmp_path):
    choose_file(page, UNSAFE_NAMES_CSV)
    names = UNSAFE_NAMES_CSV.partition("\n")[0].split(",")[:3]
    wait_for_summary(page, "Predicting y from 5 rows")
    assert set(page.locator(".plot").first.locator("text").all_text_contents()) > set(names)
    assert [row[1] for row in read_chart_csv(page)[1:4]] == [names[0], "'=1+1", names[2]]
    png = save_download(page, page.get_by_label("Download as PNG").first.click).read_bytes()
    assert png.startswith(b"\x89PNG")
    assert int.from_bytes(png[20:24]) > 2 * (420 + 40), "The PNG height must include the title."
    get_role_menu(page, names[2]).select_option("unused")
    expect(page.locator("#curl")).to_contain_text("exclude")
    (tmp_path / "mine.csv").write_text(UNSAFE_NAMES_CSV)
    output = subprocess.check_output(page.text_content("#curl"), shell=True, cwd=tmp_path)
    assert json.loads(output)["dataset"]["feature_names"] == names[:2]


def test_layout_fits_phone_viewport_in_dark_mode(page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    expect(page.locator(".plot > svg").first).to_have_attribute("fill", "#a0aabb")
    expect(page.locator("#file")).to_be_in_viewport()
    choose_file(page, f"{'a very long name ' * 9},b,y\n1,2,3\n4,1,1\n2,8,9\n5,5,2\n")
    wait_for_summary(page, "from 4 rows")
    assert float(page.locator(".marks").first.get_attribute("width")) > 150
    pending_routes = []
    page.route("**/columns/upload", lambda route: pending_routes.append(route), times=1)
    page.locator("#request").scroll_into_view_if_needed()
    choose_file(page, "", name="empty.csv")
    expect(page.locator("#progress")).to_be_in_viewport()
    pending_routes[0].continue_()
    expect(page.locator(".error")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.parametrize("operation", ["equivalence", "equivalence_upload"])
def test_swagger_default_request_succeeds(page, server, operation):
    page.goto(f"{server.url}/docs")
    page.click(f"#operations-equivalence-{operation} .opblock-summary-control")
    page.get_by_role("button", name="Try it out").click()
    if operation.endswith("upload"):
        page.set_input_files("input[type=file]", EXAMPLES / "tiny.csv")
    with page.expect_response("**/v1/**") as response:
        page.get_by_role("button", name="Execute").click()
    assert response.value.status == 200


@pytest.mark.parametrize("failure", ["abort", "proxy"])
def test_outage_clears_result_and_retry_recovers(page, failure):
    def mock_outage(route):
        if failure == "abort":
            route.abort()
        else:
            route.fulfill(status=502, content_type="text/html", body="<h1>Bad gateway</h1>")

    for choose_dataset, text in [
        (lambda: page.select_option("#example", "employment"), "employed from 16 rows"),
        (lambda: choose_file(page, SHOPS_CSV), "from 8 rows"),
    ]:
        page.route("**/*", mock_outage)
        choose_dataset()
        wait_for_summary(page, "no result yet")
        expect(page.locator("figure, #target option")).to_have_count(0)
        expect(page.locator(".error")).to_contain_text("Check that it is running")
        page.unroute("**/*")
        click_button(page, "Try again")
        wait_for_summary(page, text)


def test_file_modified_on_disk_is_requested_again(page, tmp_path):
    (path := tmp_path / "shops.csv").write_text(SHOPS_CSV)
    page.set_input_files("#file", path)
    wait_for_summary(page, "from 8 rows")
    page.select_option("#target", "staff")
    wait_for_summary(page, "Predicting staff")
    path.write_text(SHOPS_CSV + "9,4,77,120,,north\n")
    os.utime(path, (0, 0))
    page.fill("#level", "0.4")
    expect(page.locator(".error")).to_contain_text("has changed")
    page.set_input_files("#file", path)
    wait_for_summary(page, "Predicting staff from 9 rows")


def test_measurement_view_uses_selected_noise(page):
    page.select_option("#example", "mismeasured")
    wait_for_summary(page, "attenuate it to 1.01")
    page.check("[value=dropout]")
    page.fill("#level", "0.5")
    wait_for_summary(page, "Dropout at rate 0.5 would attenuate it to 0.629")


def test_too_few_copies_are_reported_as_inconclusive(page):
    page.select_option("#example", "spectra")
    page.select_option("#copies", "3")
    wait_for_summary(page, "too few copies to tell")


def test_rate_input_steps_and_rejects_empty_or_large_values(page):
    page.press("#level", "ArrowUp")
    wait_for_summary(page, "rate 0.35")
    page.fill("#level", "")
    wait_for_summary(page, "Enter a rate")
    page.fill("#level", "7")
    expect(page.locator(".error")).to_have_text("At “Rate”: Input should be less than 1.")


def test_sheet_and_header_row_can_be_selected(page):
    rows = [line.split(",") for line in SHOPS_CSV.splitlines()]
    workbook = make_workbook(
        notes=[["About"]], shops=[["Shops", None, None, None, None, "2026"], *rows], few=rows[:6]
    )
    choose_file(page, write_to_bytes(workbook.save), "shops.xlsx")
    wait_for_summary(page, "from 8 rows")
    page.select_option("#target", "area")
    page.select_option("#sheet", "few")
    wait_for_summary(page, "Predicting area from 5 rows")
    choose_file(page, "1,5,2\n4,2,7\n2,8,1\n7,1,3\n", "bare.csv")
    click_button(page, "It is data")
    wait_for_summary(page, "Predicting x3 from 4 rows")


def test_error_offers_buttons_for_its_options(page):
    choose_file(page, SHOPS_CSV.replace("north", "NA").replace("\n2,5", "\n2,five"))
    click_button(page, "Make “staff” categorical")
    expect(page.locator(".error")).to_contain_text("Not missing")
    assert "`" not in page.text_content(".error")
    click_button(page, "Go to Not missing")
    page.keyboard.type("NA\n")
    wait_for_summary(page, "from 8 rows")


def test_fix_buttons_come_from_structured_fields_not_message_text(page):
    problem = {
        "code": "example",
        "detail": 'Column "hue" is mentioned, as is `decimal`.',
        "errors": [],
        "options": ["exclude", "scaling"],
        "columns": ["ash"],
    }
    page.route(
        "**/equivalence/upload",
        lambda route: route.fulfill(
            status=422, content_type="application/problem+json", json=problem
        ),
        times=1,
    )
    page.fill("#level", "0.5")
    expect(page.locator(".error button")).to_have_text(["Exclude “ash”", "Go to Scaling"])
    click_button(page, "Exclude")
    expect(page.locator("#curl")).to_contain_text('"exclude":["ash"]')


def test_exports_are_complete_and_legend_selection_persists(page, tmp_path):
    header, *rows = read_chart_csv(page)
    assert header == [
        "Series",
        "Feature",
        "Coefficient of the scaled feature",
        "Two Monte Carlo errors",
    ]
    assert all(bool(row[3]) == (row[0] == "Noisy copies") for row in rows)
    page.click(".full-precision")
    assert float(page.text_content(".full-precision")) == pytest.approx(178 * 0.3 / 0.7, rel=1e-14)
    (tmp_path / "wine.csv").write_text("mine")
    output = subprocess.check_output(page.text_content("#curl"), shell=True, cwd=tmp_path)
    assert json.loads(output)["dataset"]["rows"] == 178
    assert (tmp_path / "wine.csv").read_text() == "mine"
    click_button(page, "Least squares")
    page.fill("#level", "0.5")
    wait_for_summary(page, "λ = 1")
    expect(page.locator(".plot").first.locator(".series")).to_have_count(2)


def test_actions_are_removed_while_response_is_pending(page):
    page.click("#tab-level")
    wait_for_summary(page, "rate 0.117")
    page.route("**/train/upload", lambda route: None)
    page.select_option("#method", "forward")
    expect(page.locator("#actions > *")).to_have_count(0)


def test_measurement_chart_has_only_fitted_rows(page):
    rows = [
        (1.5, 2.5, "a"),
        (2.5, 4.5, "a"),
        (-999, 3.5, "a"),
        (80, 900, "test"),
        (3.5, 8.5, "a"),
        (4.5, 9.5, "a"),
        (6.5, 12.5, "a"),
    ]
    choose_file(page, "x,y,part\n" + "".join(f"{x},{y},{part}\n" for x, y, part in rows))
    get_role_menu(page, "part").select_option("holdout")
    page.select_option("#missing", "fill")
    page.fill("#missing-markers", "-999")
    page.click("#tab-measurement")
    wait_for_summary(page, "from 5 rows. On x alone")
    actual = [(float(x), float(y)) for name, x, y in read_chart_csv(page) if name == "Fitted rows"]
    assert actual == [(x, y) for x, y, part in rows if x != -999 and part != "test"]


def test_components_chart_states_that_rows_are_thinned(page):
    choose_file(page, "a,y\n" + "".join(f"{row % 97},{row % 89}.5\n" for row in range(4500)))
    page.click("#tab-components")
    expect(page.locator("#figures")).to_contain_text("1 row in 3, 1,500 of 4,500")
    expect(page.locator(".plot circle")).to_have_count(1500)


@pytest.mark.parametrize(
    "template",
    [
        "{0}_concentration_of_dissolved_oxygen_in_the_sample_{1}",
        "concentration_of_dissolved_oxygen_{0}{1}_in_milligrams_per_liter_of_water",
        "concentration_of_dissolved_{0}_oxygen_measured_in_the_morning_{1}_in_milligrams_per_liter",
    ],
)
def test_long_feature_names_get_distinct_labels(page, template):
    names = [template.format(first, second) for first in "ab" for second in "12"]
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 5)), columns=[*names, "y"])
    choose_file(page, frame.to_csv(index=False))
    wait_for_summary(page, "from 9 rows")
    labels = page.locator(".plot").first.locator("text").all_text_contents()[:4]
    assert all("…" in label for label in labels)
    assert len(set(labels)) == 4


def test_extreme_rates_are_shown_exactly_and_draw_no_empty_chart(page):
    page.fill("#level", "0.9999")
    wait_for_summary(page, "rate 0.9999 is")
    page.fill("#level", "0")
    wait_for_summary(page, "With no noise there is no penalty, so the fit is least squares.")
    expect(page.locator("figure")).to_have_count(1)
