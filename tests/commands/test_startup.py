"""Lazy imports keep the start of the command line fast."""

import subprocess
import sys

import pytest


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
