"""The user actions and the data that the browser tests share."""

import csv

import numpy as np
from playwright.sync_api import expect
from sklearn.datasets import load_iris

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
# The target is about twice the feature. The file has a decimal comma.
COMMA_CSV = "a;y\n1,25;2,4\n2,5;5,1\n3,75;7,4\n4,5;9,1\n6,25;12,4\n7,5;15,1\n"


def make_iris_csv(class_count):
    """Return the last `class_count` species of iris, with every fifth row marked as held out."""
    iris = load_iris(as_frame=True)
    frame = iris.data.assign(
        part=np.where(iris.data.index % 5, "train", "test"), label=iris.target_names[iris.target]
    )
    return frame.tail(50 * class_count).to_csv(index=False)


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


def open_training(page, content):
    page.click("#open-training")
    choose_file(page, content)
    expect(page.locator("#curl")).to_contain_text("mine.csv")
    wait_for_summary(page, "The model is")


def score_new_rows(page, content, expected_summary, name="new.csv"):
    choose_file(page, content, name, "#new-rows")
    expect(page.locator("#prediction-summary")).to_contain_text(expected_summary)


def open_link(page, fragment, expected_summary):
    page.goto(f"{page.url.partition('#')[0]}#{fragment}")
    wait_for_summary(page, expected_summary)
