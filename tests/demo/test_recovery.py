"""Tests that every error in the demo leaves a control that fixes it."""

from playwright.sync_api import expect

from tests.demo.actions import (
    COMMA_CSV,
    SHOPS_CSV,
    choose_file,
    click_button,
    get_role_menu,
    open_training,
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
