"""Render the description of a response as text, HTML, a data frame or a figure."""

import html
import shutil
import textwrap
from collections.abc import Callable, Sequence
from importlib import import_module
from itertools import accumulate
from typing import Any

import numpy as np
lazy import pandas as pd
lazy import polars as pl
lazy from rich.cells import cell_len
lazy from rich.console import Console
lazy from rich.table import Column
lazy from rich.table import Table as RichTable

from noiseridge.presentation import features, fits, models
from noiseridge.presentation.description import (
    Context,
    Description,
    Table,
    format_count,
    format_name,
    format_number,
)
from noiseridge.refusals import InvalidInputError
lazy from noiseridge.operations.schemas.base import Note
lazy from noiseridge.presentation.plots import ResultFigure, draw_charts
lazy from noiseridge.tables.fork_safety import claim_polars_pool

_MAX_WIDTH = 100
# The keys are class names, so that describing one response imports no other operation.
_DESCRIBERS: dict[str, Callable[[Any, Context], Description]] = {
    "EquivalenceAnswer": fits.describe_equivalence,
    "RidgeAnswer": fits.describe_ridge,
    "GlmAnswer": fits.describe_glm,
    "AttenuationAnswer": fits.describe_attenuation,
    "CorrectionAnswer": fits.describe_correction,
    "TrainAnswer": models.describe_training,
    "PathAnswer": models.describe_path,
    "Model": models.describe_model,
    "PredictAnswer": models.describe_predictions,
    "SvdAnswer": features.describe_svd,
    "DecompositionAnswer": features.describe_decomposition,
    "ColumnsAnswer": features.describe_columns,
    "OperationResponse": features.describe_dataset,
}


def describe_response(response: object, context: Context) -> Description:
    """Return the description for the class of `response`, or for its nearest base class."""
    names = (base.__name__ for base in type(response).__mro__)
    return next(_DESCRIBERS[name] for name in names if name in _DESCRIBERS)(response, context)


def format_text(description: Description, notes: Sequence[Note] = ()) -> str:
    """Return at most a screen of plain text, no wider than the terminal."""
    width = min(shutil.get_terminal_size((_MAX_WIDTH, 0)).columns, _MAX_WIDTH)
    (header, *rows), footer = _format_cells(description.table, width)
    columns = (
        Column(name, justify="right" if index else "left") for index, name in enumerate(header)
    )
    grid = RichTable(*columns, box=None, pad_edge=False)
    for row in rows:
        grid.add_row(*row)
    # Without these settings, rich would interpret a name such as "[red]" or ":cat:".
    console = Console(
        width=width, color_system=None, markup=False, emoji=False, force_jupyter=False
    )
    with console.capture() as capture:
        console.print(grid)
    lines = [
        *(textwrap.fill(sentence, width) for sentence in description.sentences),
        "",
        *map(str.rstrip, capture.get().splitlines()),
        *(textwrap.fill(line, width, max_lines=3) for line in [*footer, *_format_notes(notes)]),
    ]
    return "\n".join(lines)


def format_html(description: Description, notes: Sequence[Note]) -> str:
    """Return the content of `format_text` as an HTML fragment."""

    def join_elements(tag: str, texts: Sequence[str]) -> str:
        return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

    (header, *rows), footer = _format_cells(description.table, _MAX_WIDTH)
    body = "".join(f"<tr>{join_elements('td', row)}</tr>" for row in rows)
    # The classes stop a notebook from typesetting the text between two dollar signs.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore">{join_elements("p", description.sentences)}'
        f"<table><thead><tr>{join_elements('th', header)}</tr></thead><tbody>{body}</tbody></table>"
        f"{join_elements('p', [*footer, *_format_notes(notes)])}</div>"
    )


def _format_cells(table: Table, width: int) -> tuple[list[tuple[str, ...]], list[str]]:
    """Return the header and the rows that fit on a screen, and a line that counts any others."""
    row_count, columns = len(table.index), table.columns
    indices = [int(index) for index in table.shown_indices if index < row_count]
    # A column takes at least three characters, so any further columns cannot fit.
    cell_columns = [
        [format_name(name), *(_format_cell(values[index]) for index in indices)]
        for name, values in [(table.row_noun, table.index), *columns.items()][: width // 3]
    ]
    edges = accumulate(max(map(cell_len, cells)) + 2 for cells in cell_columns)
    del cell_columns[max(sum(edge <= width + 2 for edge in edges), 2) :]
    omissions = []
    if omitted_count := row_count - len(indices):
        omissions.append(f"{format_count(omitted_count, table.row_noun)} {table.omission_reason}")
    if omitted_count := len(columns) + 1 - len(cell_columns):
        omissions.append(format_count(omitted_count, "column"))
    footer = [f"Not shown: {', and '.join(map(str.strip, omissions))}."] if omissions else []
    return list(zip(*cell_columns, strict=True)), footer


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return "" if np.isnan(value) else format_number(value)
    return "" if value is None else format_name(value)


def _format_notes(notes: Sequence[Note], max_count: int = 3) -> list[str]:
    lines = [f"Note: {note.message}" for note in notes[:max_count]]
    if len(notes) > max_count:
        lines.append(f"`notes` has {len(notes) - max_count} more.")
    return lines


def build_pandas_frame(table: Table) -> pd.DataFrame:
    """Return `table` with its rows' labels as the index."""
    _require_module("pandas", "pandas")
    frame = pd.DataFrame(table.columns, index=table.index)
    return frame if table.row_noun == "row" else frame.rename_axis(table.row_noun)


def build_polars_frame(table: Table) -> pl.DataFrame:
    """Return `table` with its rows' labels as the first column, unless they are input rows."""
    claim_polars_pool()
    columns, index_name = table.columns, table.row_noun
    if index_name == "row":
        return pl.DataFrame(columns, nan_to_null=True)
    while index_name in columns:  # A target or a class can have any name.
        index_name += "_"
    return pl.DataFrame({index_name: table.index, **columns}, nan_to_null=True)


def draw_figure(description: Description) -> ResultFigure:
    """Return a figure with the charts of `description`."""
    if not description.charts:
        raise InvalidInputError("no_plot", "This operation's response has no plot.")
    require_matplotlib()
    return draw_charts(description.charts)


def require_matplotlib() -> None:
    _require_module("matplotlib", "'noiseridge[plot]'")


def _require_module(name: str, requirement: str) -> None:
    """Raise a one-line error that says to install `requirement`, if `name` cannot be imported."""
    try:
        import_module(name)
    except ModuleNotFoundError:
        message = f"This needs {name}. Install it with: pip install {requirement}"
        raise ModuleNotFoundError(message, name=name) from None
