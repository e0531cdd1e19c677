"""Lazy imports keep the start of the command line fast."""

import json
import math
import subprocess
import sys

import pytest

from tests.service import EXAMPLE_MODEL


@pytest.mark.parametrize(
    ("module", "unexpected_modules"),
    [
        ("noiseridge.cli", {"numpy", "pydantic", "uvicorn"}),
        ("noiseridge.library.functions", {"matplotlib", "pandas", "rich"}),
        ("noiseridge.commands.serve", {"fastapi", "polars"}),
        ("noiseridge.commands.summarize", {"distributed", "fastapi"}),
    ],
)
def test_import_does_not_load_unused_libraries(module, unexpected_modules):
    script = f"import sys, {module}; print(*sys.modules)"
    loaded_modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert unexpected_modules.isdisjoint(loaded_modules)


@pytest.mark.parametrize(
    ("command", "unexpected_modules"),
    [
        (None, {"numpy", "pydantic"}),
        ("predict", {"rich", "matplotlib", "pandas", "noiseridge.operations.train"}),
    ],
)
def test_parser_loads_only_its_command(command, unexpected_modules):
    script = (
        f"import sys, noiseridge.cli as cli; cli._build_parser({command!r}); print(*sys.modules)"
    )
    loaded_modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert unexpected_modules.isdisjoint(loaded_modules)


@pytest.mark.parametrize(
    ("family", "expected"), [("gaussian", 1.41), ("binomial", 1 / (1 + math.exp(-1.41)))]
)
def test_predict_on_a_text_file_loads_neither_scipy_nor_pandas(tmp_path, family, expected):
    model = EXAMPLE_MODEL | {
        "family": family,
        "columns": ["a", "zone"],
        "feature_names": ["a", "zone=north"],
        "categories": {"zone": ["north"]},
    }
    (tmp_path / "model.json").write_text(json.dumps(model))
    (tmp_path / "new.csv").write_text("a,zone\n$1,north\n")
    script = "import sys, noiseridge.cli as cli; cli.main(); print(*sys.modules)"
    command = [sys.executable, "-c", script, "predict", "model.json", "new.csv"]
    output = subprocess.check_output(command, text=True, cwd=tmp_path).split()
    assert float(output[1]) == pytest.approx(expected)
    assert {"scipy", "pandas"}.isdisjoint(output)
