"""Tests that every error in the demo leaves a control that fixes it."""

import pytest
from playwright.sync_api import expect

from tests.demo.actions import (
    COMMA_CSV,
    SHOPS_CSV,
    choose_file,
    click_button,
    get_role_menu,
    open_training,
    read_table,
    save_download,
    score_new_rows,
    wait_for_summary,
)
from tests.tables.sheets import make_workbook, write_to_bytes

SHOP_ROWS = [line.split(",") for line in SHOPS_CSV.splitlines()]


def test_only_target_menu_changes_target(page):
    choose_file(page, SHOPS_CSV.replace(",260,", ",,"))
    expect(page.locator(".error")).to_contain_text("sales")
    expect(page.locator(".error button").filter(has_text="Exclude")).to_have_count(0)
    expect(get_role_menu(page, "sales")).to_be_disabled()
    click_button(page, "Drop incomplete rows")
    wait_for_summary(page, "Predicting sales from 7 rows")
    page.select_option("#target", "area")
    expect(get_role_menu(page, "sales")).to_have_value("feature")
    expect(get_role_menu(page, "sales")).to_be_enabled()


def test_messages_name_menu_entries_instead_of_api_values(page):
    choose_file(page, SHOPS_CSV)
    page.select_option("#target", "region")
    page.select_option("#family", "gaussian")
    expect(page.locator(".error")).to_contain_text("“Model” set to “Logistic”")
    page.select_option("#family", "")
    page.click("#tab-train")
    page.select_option("#method", "loo")
    expect(page.locator(".error")).to_contain_text("“Cross-validation” to “Random folds”")


def test_sheet_menu_keeps_keyboard_focus(page):
    workbook = make_workbook(all=SHOP_ROWS, some=SHOP_ROWS[:7], few=SHOP_ROWS[:6])
    choose_file(page, write_to_bytes(workbook.save), "shops.xlsx")
    wait_for_summary(page, "from 8 rows")
    page.focus("#sheet")
    for row_count in (6, 5):
        page.keyboard.press("ArrowDown")
        wait_for_summary(page, f"from {row_count} rows")


def test_file_dropped_on_preview_replaces_new_rows(page):
    open_training(page, COMMA_CSV)
    score_new_rows(page, "a,id\n2,x\n", "Scored 1 of 1 row of")
    transfer = page.evaluate_handle(
        """() => {
            const transfer = new DataTransfer();
            transfer.items.add(new File(["a\\n2\\n3\\n"], "dropped.csv"));
            return transfer;
        }"""
    )
    page.dispatch_event("#preview td", "drop", {"dataTransfer": transfer})
    expect(page.locator("#prediction-summary")).to_contain_text("2 of 2 rows of dropped.csv")
    expect(page.locator("#example option:checked")).to_have_text("mine.csv")


def test_unreadable_new_rows_clear_menus_of_previous_file(page):
    open_training(page, COMMA_CSV)
    workbook = make_workbook(may=[["a", "id"], [2, "x"]], june=[["a", "id"], [5, "y"]])
    score_new_rows(page, write_to_bytes(workbook.save), "Scored", "new.xlsx")
    score_new_rows(page, "", "not scored", "empty.csv")
    expect(page.locator("#new-sheet")).to_be_hidden()
    expect(page.locator("#passthrough option")).to_have_text(["None"])


def test_try_again_repeats_failed_download(page):
    open_training(page, COMMA_CSV)
    score_new_rows(page, "a,id\n2,x\n", "Scored")
    page.route("**/predict/upload/csv", lambda route: route.abort(), times=1)
    page.click("#save-predictions")
    path = save_download(page, lambda: click_button(page, "Try again"))
    assert path.read_text().splitlines()[0] == "y"
    expect(page.locator(".error")).to_have_count(0)


def test_one_button_applies_all_suggested_options(page):
    lines = [f"person {row},{row % 5 or ''},2026-01-31,{row * 3 % 13}.5" for row in range(20)]
    choose_file(page, "\n".join(["name,a,day,y", *lines]))
    button = page.locator(".error button.primary")
    expect(button).to_contain_text("Exclude “name”; ")
    button.click()
    wait_for_summary(page, "Predicting y from")
    expect(get_role_menu(page, "name")).to_have_value("unused")
    assert page.input_value("#missing") != "error"


def test_text_encoding_is_set_for_each_file(page):
    content = COMMA_CSV.replace("a;y", "площадь;цена")
    page.click("#tab-train")
    choose_file(page, content.encode("cp1251"))
    click_button(page, "Go to Text encoding")
    page.select_option("#encoding", "cp1251")
    wait_for_summary(page, "Predicting цена")
    score_new_rows(page, content, "Scored 6 of 6", "utf8.csv")
    score_new_rows(page, content.encode("cp1251"), "not scored", "cp1251.csv")
    page.click("#prediction-toolbar summary")
    page.select_option("#new-encoding", "cp1251")
    expect(page.locator("#prediction-summary")).to_contain_text("Scored 6 of 6 rows of cp1251")


def test_weight_kind_is_offered_with_weights(page):
    open_training(page, SHOPS_CSV)
    expect(page.locator("#weight-kind")).to_be_hidden()
    get_role_menu(page, "staff").select_option("weights")
    for weight_kind, method in [("counts", "fold cross"), ("relative", "leave-one-out")]:
        page.select_option("#weight-kind", weight_kind)
        wait_for_summary(page, method)


@pytest.mark.parametrize(
    "first_sheet",
    [[[1, 5, 2], [4, 2, 7], [2, 8, 1]], [["b", "b", "c"], [1, 2, 3], [4, 5, 7]]],
    ids=["no_header", "duplicate_name"],
)
def test_header_error_on_first_sheet_keeps_sheet_menu(page, first_sheet):
    workbook = write_to_bytes(make_workbook(raw=first_sheet, shops=SHOP_ROWS).save)
    page.click("#tab-train")
    choose_file(page, workbook, "shops.xlsx")
    click_button(page, "Go to Sheet")
    expect(page.locator("#sheet")).to_have_value("raw")
    page.select_option("#sheet", "shops")
    wait_for_summary(page, "Predicting sales from 8 rows")

    score_new_rows(page, workbook, "Scored 8 of 8 rows of new.xlsx, from “shops”", "new.xlsx")
    page.select_option("#new-sheet", "raw")
    expect(page.locator("#prediction-summary")).to_contain_text("not scored")
    expect(page.locator("#new-sheet option")).to_have_text(["raw", "shops"])


def test_unnamed_index_is_offered_as_id_column(page):
    open_training(page, COMMA_CSV)
    score_new_rows(page, '"","a"\n"Mazda RX4",2\n"Valiant",3\n', "Scored 2 of 2")
    page.select_option("#passthrough", label="(row names)")
    expect(page.locator("#preview")).to_contain_text("Valiant")
    assert read_table(page, "#preview")[1][:2] == ["1", "Mazda RX4"]
    saved = save_download(page, page.locator("#save-predictions").click).read_text()
    assert "Mazda RX4" in saved.splitlines()[1]


def test_file_with_only_a_header_is_said_to_have_no_rows(page):
    choose_file(page, "a,b,y\n")
    expect(page.locator(".error")).to_contain_text("no rows")


def test_title_row_as_wide_as_table_offers_header_row(page):
    choose_file(page, "Report,of,the,shops,in,town\n" + SHOPS_CSV)
    expect(page.locator(".error button")).to_have_text(["It is the header"])
    click_button(page, "It is the header")
    wait_for_summary(page, "Predicting sales from 8 rows")
