"""Tests of the demo's state: links, history, column roles and the model family."""

import pytest
from playwright.sync_api import expect

from tests.demo.actions import (
    SHOPS_CSV,
    choose_file,
    click_button,
    get_role_menu,
    read_chart_csv,
    wait_for_summary,
)
from tests.tables.sheets import make_workbook, write_to_bytes


def format_target_csv(values):
    return "a,y\n" + "".join(f"{row * 7 % 11}.5,{value}\n" for row, value in enumerate(values))


def test_settings_persist_across_reload_and_back_but_reset_with_dataset(page):
    choose_file(page, SHOPS_CSV)
    wait_for_summary(page, "Predicting sales")
    page.select_option("#target", "area")
    get_role_menu(page, "id").select_option("unused")
    page.select_option("#missing", "drop")
    page.select_option("#decimal", ".")
    expect(page.locator("#curl")).to_contain_text('"target":"area","exclude":["id","remark"]')
    page.reload()
    expect(page.locator(".error")).to_contain_text("mine.csv")
    choose_file(page, SHOPS_CSV)
    wait_for_summary(page, "Predicting area")
    page.select_option("#example", "mismeasured")
    wait_for_summary(page, "reliability 0.61")
    assert page.input_value("#missing") == "error"
    page.go_back()
    wait_for_summary(page, "Predicting area")
    expect(get_role_menu(page, "id")).to_have_value("unused")


def test_shared_link_restores_state(page, browser):
    page.fill("#jitter", "0.5")
    wait_for_summary(
        page, "Jitter of sigma 0.5 and then dropout at rate 0.3 is ridge with λ = 0.786"
    )
    other_page = browser.new_page()
    other_page.goto(page.url)
    wait_for_summary(other_page, page.text_content("#summary"))
    other_page.close()


@pytest.mark.parametrize(
    ("fragment", "expected"),
    [
        ("level=0.5&target=ash", "Predicting ash from 178 rows. Dropout at rate 0.5"),
        ("example=tumours", "Predicting diagnosis from 569 rows. Dropout at rate 0.5"),
        ("example=tumours&target=diagnosis&view=glm", "Dropout at rate 0.3 is a penalty"),
        ("example=unknown&kind=empirical&view=components", "Dropout at rate 0.3 keeps"),
    ],
)
def test_partial_link_is_completed_from_its_example(page, server, fragment, expected):
    page.goto(f"{server.url}/#{fragment}")
    wait_for_summary(page, expected)


def test_click_on_open_tab_adds_no_history_entry(page):
    initial_length = page.evaluate("history.length")
    for view in ["equivalence", "components", "components"]:
        page.click(f"#tab-{view}")
    assert page.evaluate("history.length") == initial_length + 1


def test_legend_choice_is_in_address_and_csv_and_resets_with_dataset(page):
    series = page.locator(".plot").first.locator(".series")
    click_button(page, "Least squares")
    expect(series).to_have_count(2)
    expect(page.get_by_role("button", name="Least squares")).to_be_focused()
    page.reload()
    expect(series).to_have_count(2)
    assert {row[0] for row in read_chart_csv(page)[1:]} == {"Noisy copies", "Ridge"}
    page.select_option("#example", "employment")
    wait_for_summary(page, "Predicting employed")
    expect(series).to_have_count(3)


def test_only_final_choice_of_role_and_target_menus_counts(page):
    choose_file(page, SHOPS_CSV)
    page.select_option("#target", "area")
    get_role_menu(page, "region").select_option("groups")
    page.select_option("#family", "gaussian")
    wait_for_summary(page, "Predicting area")
    initial_length = page.evaluate("history.length")
    for _ in range(5):
        get_role_menu(page, "staff").press("ArrowDown")
        expect(page.locator("#panel")).to_have_attribute("aria-busy", "false")
    expected_options = '"target":"area","exclude":["staff","remark"],"groups":"region"'
    expect(page.locator("#curl")).to_contain_text(expected_options)
    assert page.input_value("#family") == "gaussian"
    assert page.evaluate("history.length") == initial_length + 1

    for key in ["ArrowUp", "ArrowUp"]:
        page.press("#target", key)
        expect(page.locator("#panel")).to_have_attribute("aria-busy", "false")
    wait_for_summary(page, "Predicting id")
    expect(get_role_menu(page, "staff")).to_have_value("unused")


def test_workbook_with_renamed_sheets_is_read_again(page):
    rows = [line.split(",") for line in SHOPS_CSV.splitlines()]
    choose_file(page, write_to_bytes(make_workbook(old=rows, few=rows[:6]).save), "shops.xlsx")
    page.select_option("#sheet", "few")
    wait_for_summary(page, "from 5 rows")
    choose_file(page, write_to_bytes(make_workbook(new=rows, some=rows[:7]).save), "shops.xlsx")
    wait_for_summary(page, "from 8 rows")
    expect(page.locator("#data-messages")).to_contain_text("no sheet “few”")
    expect(page.locator("#sheet option")).to_have_text(["new", "some"])
    page.select_option("#sheet", "some")
    wait_for_summary(page, "from 6 rows")


@pytest.mark.parametrize(
    ("values", "family_name"),
    [
        ([1, 2, 2] * 8, "logistic"),
        ([-1, 1, 1] * 8, "logistic"),
        ([0] * 700 + [1] * 400 + [2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 14], "Poisson"),
    ],
    ids=["one_and_two", "minus_one_and_one", "sorted_counts"],
)
def test_family_is_that_of_whole_target(page, values, family_name):
    choose_file(page, format_target_csv(values))
    wait_for_summary(page, f"in {family_name} regression")
    expect(page.locator("#family option:checked")).to_contain_text(family_name)


def test_family_follows_markers_and_one_control_changes_every_view(page):
    choose_file(page, format_target_csv([0, 1, 1, -999] * 8))
    page.select_option("#missing", "drop")
    page.fill("#missing-markers", "-999")
    page.click("#tab-components")
    wait_for_summary(page, "the model is logistic")
    click_button(page, "Use a linear model")
    expect(page.locator("#family")).to_have_value("gaussian")
    for view, text in [
        ("components", "degrees of freedom"),
        ("equivalence", "is ridge with"),
        ("train", "The model is linear regression"),
        ("level", "best in linear regression"),
    ]:
        page.click(f"#tab-{view}")
        wait_for_summary(page, text)
