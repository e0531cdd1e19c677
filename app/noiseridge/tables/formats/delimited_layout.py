"""Detection of the separator and the header from the first lines of a delimited text file."""

import importlib.util
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

from noiseridge.limits import check_decoding_limit
from noiseridge.tables.formats.text import MAX_LINE_LENGTH
from noiseridge.tables.header import (
    casefold_name,
    find_header,
    find_modal_width,
    generate_column_names,
    get_row_width,
)
from noiseridge.tables.read_options import ReadOptions

# The first separator wins a tie. The comma is last, since it also occurs in numbers and names.
_SEPARATORS = "\t;|,"
_QUOTED_CELL_OR_COMMENT = re.compile(r'"[^"]*"|^# .*')
_DECIMAL_COMMA_NUMBER = re.compile(r"\s*[+-]?[\d.]*,\d+([eE][+-]?\d+)?\s*")
# The Python objects of a column's name, sample and role take the memory of this many float64.
_ELEMENTS_PER_COLUMN = 100


def _load_csv_parser() -> ModuleType:
    """Return a private instance of `_csv`, the extension module that implements `csv`.

    The field size limit is module state, so raising that of `csv` would affect the host program.
    """
    spec = importlib.util.find_spec("_csv")
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(MAX_LINE_LENGTH)
    return module


_csv_parser = _load_csv_parser()
# Each instance has its own exception class, so `csv.Error` does not catch this one.
CsvError: type[Exception] = _csv_parser.Error


class Record(NamedTuple):
    """One parsed row, which spans several lines if a quoted cell contains a line break.

    Line numbers start at 1 in the text that was parsed. They are 0 for a generated header.
    """

    cells: list[str]
    first_line: int
    last_line: int


@dataclass(frozen=True)
class DelimitedLayout:
    """The first lines of a file, parsed with `separator`. `body` holds the rows after `header`.

    `score` ranks the separators: first by the number of requested names in the header, then by
    the number of records that have as many cells as the header.
    """

    separator: str
    header: Record
    body: list[Record]
    score: tuple[int, int]


def detect_layout(lines: list[str], read_options: ReadOptions) -> DelimitedLayout:
    """Return the best-scoring layout of `lines`. Its header has no cells if they are all blank."""
    separators = _list_candidate_separators(lines, read_options)
    separator_counts = (line.count(separator) for line in lines for separator in separators)
    check_decoding_limit(max(separator_counts, default=0) * _ELEMENTS_PER_COLUMN)
    layouts = (_parse_layout(lines, separator, read_options) for separator in separators)
    return max(layouts, key=lambda layout: layout.score)


def iter_records(lines: list[str], separator: str, strict: bool = False) -> Iterator[Record]:
    """Yield the records in `lines`. If `strict`, raise CsvError for a misplaced quote."""
    reader = _csv_parser.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    first_line = 1
    for cells in reader:
        yield Record(cells, first_line, reader.line_num)
        first_line = reader.line_num + 1


def normalize_escaped_quotes(text: str, separator: str) -> str:
    """Return `text` with the backslash-escaped quotes of R's write.table replaced by doubled ones.

    A quoted cell is converted only if it is invalid as standard CSV.
    """
    escaped_separator = re.escape(separator)
    padding = "" if separator == " " else " *"  # Else each space of a run would start a search.
    opening_quote = rf'(?<![^{escaped_separator}\n]){padding}"'
    closing_quote = rf'"(?= *(?:{escaped_separator}|\r?$))'
    standard_content = r'(?:[^"]|"")*+'
    escaped_content = r'(?P<escaped>(?:\\"|[^"])*+)'
    pattern = (
        f"{opening_quote}(?:{standard_content}{closing_quote}|{escaped_content}{closing_quote})"
    )

    def convert_cell(match: re.Match[str]) -> str:
        if content := match["escaped"]:
            return '"' + content.replace('\\"', '""') + '"'
        return match[0]

    return re.sub(pattern, convert_cell, text, flags=re.MULTILINE)


def _list_candidate_separators(lines: list[str], read_options: ReadOptions) -> list[str]:
    """Return the separators that occur in `lines` outside quoted cells and comments."""
    unquoted_lines = [
        _QUOTED_CELL_OR_COMMENT.sub("", line) if '"' in line or line[0] == "#" else line
        for line in lines
    ]
    unquoted_text = "".join(unquoted_lines)
    separators = [separator for separator in _SEPARATORS if separator in unquoted_text]
    if not separators:
        separators = [",", " "]
    elif '" "' in lines[0]:
        separators.append(" ")  # This is R's default, and any commas may be decimal separators.
    lines_with_commas = (line for line in unquoted_lines if "," in line)
    if read_options.decimal == "," and all(map(_DECIMAL_COMMA_NUMBER.fullmatch, lines_with_commas)):
        # Every comma is a decimal separator, as in a file of one column, so none may split a row.
        return [";" if separator == "," else separator for separator in separators]
    return separators


def _parse_layout(lines: list[str], separator: str, read_options: ReadOptions) -> DelimitedLayout:
    """Return the layout that `lines` have if their separator is `separator`."""
    # The lines above `header_row` are blanked, not removed, to preserve the line numbers.
    skipped_line_count = max((read_options.header_row or 0) - 1, 0)
    lines = ["\n"] * skipped_line_count + lines[skipped_line_count:]
    if '\\"' in (text := "".join(lines)):
        lines = list(io.StringIO(normalize_escaped_quotes(text, separator)))
    records: list[Record] = []
    with suppress(CsvError):  # The records before the error are kept.
        records.extend(
            record for record in iter_records(lines, separator) if get_row_width(record.cells)
        )
    if not records:
        return DelimitedLayout(separator, Record([], 0, 0), [], score=(0, 0))

    has_header = read_options.header_row != 0
    if not has_header:
        modal_width = find_modal_width([record.cells for record in records])
        names = generate_column_names(max(modal_width, get_row_width(records[0].cells)))
        records.insert(0, Record(names, 0, 0))
    elif _has_row_names(lines, records):
        records[0].cells.insert(0, "")
    _strip_comment_prefix(records, read_options)

    candidates = records if read_options.header_row is None else records[:1]
    header_index, match_count = find_header(
        [record.cells for record in candidates], read_options.get_column_names()
    )
    header, *body = records[header_index:]
    width = len(header.cells)
    same_width_count = sum(len(record.cells) == width for record in records) if width > 1 else 0
    score = (match_count if has_header else 0, same_width_count)
    return DelimitedLayout(separator, header, body, score)


def _has_row_names(lines: list[str], records: list[Record]) -> bool:
    """Return whether each row starts with a quoted, unique name that has no header cell.

    R's write.table writes that layout by default.
    """
    header, *body = records
    return (
        len(header.cells) > 1
        and all(lines[record.first_line - 1].startswith('"') for record in records)
        and {len(record.cells) for record in body} == {len(header.cells) + 1}
        and any(record.cells[-1] for record in body)
        and len({record.cells[0] for record in body}) == len(body)
    )


def _strip_comment_prefix(records: list[Record], read_options: ReadOptions) -> None:
    """Remove the "# " that numpy.savetxt writes before the header, modifying `records` in place.

    "# rooms" can also be a column name, so the prefix is kept unless there is evidence against it.
    """
    first_row_index = next(
        (index for index, record in enumerate(records) if not record.cells[0].startswith("#")), 0
    )
    if first_row_index == 0:
        return
    header = records[first_row_index - 1].cells
    first_row = records[first_row_index].cells
    requested_names = set(map(casefold_name, read_options.get_column_names()))
    if header[0] == "#" and len(header) == len(first_row) + 1:
        del header[0]
    elif header[0].startswith("# ") and casefold_name(header[0]) not in requested_names:
        name = header[0].removeprefix("# ")
        # savetxt writes every cell with the same number of decimal places.
        decimal_counts = {len(cell.partition(".")[2]) for cell in first_row}
        is_savetxt_row = len(first_row) > 1 and len(decimal_counts) == 1 and 0 not in decimal_counts
        if casefold_name(name) in requested_names or is_savetxt_row:
            header[0] = name
