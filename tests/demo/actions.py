"""The user actions and the data that the browser tests share."""

import csv

from playwright.sync_api import expect

SHOPS_CSV = "id,staff,area,sales,remark,region\n" + "".join(
    f"{index + 1},{staff},{area},{sales},,{('north', 'south')[index % 2]}\n"
    for index, (staff, area, sales) in enumerate(
        [
            (3, 80, 150),
            (5, 120, 260),
            (2, 60, 90),
            (4, 95, 200),
            (7, 150, 310),
            (2, 70, 130),
            (4, 110, 210),
            (1, 55, 80),
        ]
    )
)


def wait_for_summary(page, text):
    expect(page.locator("#summary")).to_contain_text(text)
    expect(page.locator("#panel")).to_have_attribute("aria-busy", "false")


def choose_file(page, content, name="mine.csv", control="#file"):
    buffer = content.encode() if isinstance(content, str) else content
    page.set_input_files(control, {"name": name, "mimeType": "text/csv", "buffer": buffer})


def click_button(page, text):
    page.get_by_role("button", name=text).first.click()


def get_role_menu(page, column):
    return page.locator(f'#roles [title="{column}"] select')


def save_download(page, action):
    with page.expect_download() as download:
        action()
    return download.value.path()


def read_chart_csv(page, figure_index=0):
    path = save_download(page, page.get_by_label("Download as CSV").nth(figure_index).click)
    return list(csv.reader(path.read_text("utf-8-sig").splitlines()))


def read_table(page, selector):
    """Return the text of each cell of the table in `selector`, as a list of rows."""
    rows = page.locator(f"{selector} tr").all()
    return [row.locator("th, td").all_text_contents() for row in rows]
