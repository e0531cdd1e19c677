"""The manual's examples, run against a actual server.

A `json` block is a subset of what the `sh` block before it printed. In a `python` block, the lines
after `#>` are what it prints.
"""

import json
import os
import re
import subprocess

import pytest

from noiseridge.settings import Settings
from tests.service import BIN, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def assert_subset(expected, actual):
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_subset(value, actual[key])
    elif isinstance(expected, list):
        for value, counterpart in zip(expected, actual[: len(expected)], strict=True):
            assert_subset(value, counterpart)
    else:
        assert actual == (
            pytest.approx(expected, rel=5e-3) if isinstance(expected, float) else expected
        )


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```" in page.read_text("utf-8")], ids=lambda page: page.name
)
def test_examples_print_the_documented_output(page, server, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")
    (tmp_path / "app").symlink_to(ROOT / "app")
    blocks = BLOCK.findall(
        page.read_text("utf-8").replace("localhost:8000", f"127.0.0.1:{server.port}")
    )
    namespace = {}
    for (language, code), (next_language, _) in zip(blocks, [*blocks[1:], ("", "")], strict=True):
        if language == "sh":
            output = subprocess.check_output(["bash", "-ec", code], text=True)
            assert next_language == "json" or '"status":' not in output
        elif language == "json":
            assert_subset(json.loads(code), json.loads(output))
        else:
            exec(code, namespace)
            assert capsys.readouterr().out.splitlines() == re.findall(
                r"^# ?> ?(.*)", code, re.MULTILINE
            )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_every_setting_is_listed_with_its_default():
    rows = re.findall(
        r"^\| `NOISERIDGE_(\w+)` \| ?(\d*) \|",
        (ROOT / "docs/running.md").read_text("utf-8"),
        re.MULTILINE,
    )
    documented = {name.lower(): int(default) if default else [] for name, default in rows}
    assert documented == {name: field.default for name, field in Settings.model_fields.items()}
