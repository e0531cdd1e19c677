"""Read the properties that fastexcel does not report from a workbook's XML."""

import re
from collections import defaultdict
from xml.etree import ElementTree
from zipfile import ZipFile

import numpy as np

from noiseridge.core.costs import raise_if_cancelled
from noiseridge.core.numerics.arrays import Mask
from noiseridge.limits import check_decompression_limit

# These error values replace the content of an invalid cell, as Excel's #DIV/0! does.
UNCALCULATED = "#UNCALCULATED!"
MERGED = "#MERGED!"
# The mark of a cell whose number format shows 0.15 as 15%. A "%" is one that shows 15 as 15%.
FRACTION = "fraction"

# Each pattern stops at the next position where it could start, so its time is linear.
# The start tag of a nonempty cell. Its groups are the column letters, the row number, and all
# attributes.
_CELL_TAG = rb"""<(?:\w++:)?c(?=\s)(?=[^<>]*?\sr=["']([A-Za-z]++)(\d++))([^<>]*+)(?<!/)>"""
_FORMULA_ELEMENT = rb"\s*<[\w:]*f\b[^<>]*(?:/>|>[^<]*</[\w:]*f>)"
_NONEMPTY_CELL = re.compile(_CELL_TAG)
# The fourth group is the formula's cached value.
_FORMULA_CELL = re.compile(_CELL_TAG + _FORMULA_ELEMENT + rb"\s*(?:<[\w:]*v>([^<]*))?")
_CELL_WITH_VALUE = re.compile(
    _CELL_TAG + rb"(?:" + _FORMULA_ELEMENT + rb")?\s*<[\w:]*(?:is>|v>[^<])"
)
_MERGED_RANGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+)(\d+):([A-Z]+)(\d+)""")
_SHARED_STRING_INDEX = re.compile(rb"""t=["']s["'](?:(?!t=["']s["'])[^<>])*+>\s*<[\w:]*v>(\d+)""")
_SHARED_STRING_END = re.compile(rb"</[\w:]*si>|<[\w:]*si/>")
_STYLE_INDEX = re.compile(rb"""\ss=["'](\d{1,9})""")
# The parts of a number format that are not shown: padding, and the start of "[$€-407]".
_HIDDEN_FORMAT_TEXT = re.compile(r"[_*].|\[\$")
_LITERAL_FORMAT_TEXT = re.compile(r'"[^"]*"|\\.')
_UNIT_SYMBOL = re.compile("[$€£¥%]")
# The built-in currency formats depend on the reader's locale, so they determine no unit.
_BUILT_IN_FORMATS = {"9": "0%", "10": "0.00%"}
_RECALCULATE_ON_LOAD = re.compile(rb"""fullCalcOnLoad=["'](1|true)""")

# Estimates of the peak memory that reading a sheet takes.
_MEMORY_BYTES_PER_CELL = 100
_MEMORY_BYTES_PER_TEXT_BYTE = 4


def check_workbook_size(archive: ZipFile) -> None:
    """Raise if reading the workbook would exceed the decompression limit or the memory limit.

    fastexcel stores a sheet as a dense rectangle, and copies a shared string into each cell that
    refers to it. One distant cell or one long string can therefore take gigabytes.
    """
    xml_bytes = sum(entry.file_size for entry in archive.infolist())
    check_decompression_limit(xml_bytes, _MEMORY_BYTES_PER_TEXT_BYTE * xml_bytes)
    string_sizes = [
        len(shared_string)
        for name in archive.namelist()
        if "sharedstrings" in name.lower()
        for shared_string in _SHARED_STRING_END.split(archive.read(name))
    ]
    for xml in map(archive.read, archive.namelist()):
        text_bytes = sum(string_sizes[int(index)] for index in _SHARED_STRING_INDEX.findall(xml))
        check_decompression_limit(text_bytes, _MEMORY_BYTES_PER_TEXT_BYTE * text_bytes)
        if cells := _NONEMPTY_CELL.findall(xml):
            column_letters, row_numbers, _ = map(set, zip(*cells, strict=True))
            column_count = max(map(_to_column_index, column_letters)) + 1
            sheet_bytes = _MEMORY_BYTES_PER_CELL * column_count * max(map(int, row_numbers))
            check_decompression_limit(sheet_bytes, sheet_bytes)


def find_marked_cells(
    archive: ZipFile, sheet_name: str, shape: tuple[int, int], header_index: int
) -> dict[tuple[int, str], Mask]:
    """Return masks of the rows below the header, by column index in fastexcel's frame and by mark.

    A mark is `UNCALCULATED` or `MERGED`, for cells that read as empty or zero; or `FRACTION` or a
    unit symbol, for cells whose number format has one. `shape` is that of the frame.
    """
    workbook_xml = archive.read("xl/workbook.xml")
    sheet_xml = archive.read(_find_sheet_path(archive, workbook_xml, sheet_name))
    has_styles = "xl/styles.xml" in archive.namelist()
    units = _read_style_units(archive.read("xl/styles.xml")) if has_styles else {}
    formulas = _FORMULA_CELL.findall(sheet_xml) if b"f>" in sheet_xml else []
    merged_ranges = _MERGED_RANGE.findall(sheet_xml)
    cells = _CELL_WITH_VALUE.findall(sheet_xml) if units or formulas or merged_ranges else []
    # fastexcel omits the columns to the left of the first cell that has a value.
    column_offset = min(map(_to_column_index, {letters for letters, _, _ in cells}), default=0)
    masks: dict[tuple[int, str], Mask] = defaultdict(lambda: np.zeros(shape[0], bool))

    def mark_range(left: bytes, top: bytes, right: bytes, bottom: bytes, mark: str) -> None:
        if int(top) - 1 > header_index:
            start = max(_to_column_index(left) - column_offset, 0)
            for column in range(start, min(_to_column_index(right) - column_offset + 1, shape[1])):
                masks[column, mark][int(top) - 1 : int(bottom)] = True

    row_numbers: dict[tuple[bytes, bytes], list[int]] = defaultdict(list)
    for letters, row_number, attributes in cells if units else ():
        style = _STYLE_INDEX.search(attributes)
        row_numbers[letters, style[1] if style else b"0"].append(int(row_number))
    for (letters, style_index), numbers in row_numbers.items():
        column, rows = _to_column_index(letters) - column_offset, np.array(numbers) - 1
        rows = rows[(header_index < rows) & (rows < shape[0])]
        if (unit := units.get(int(style_index))) and len(rows) and column < shape[1]:
            masks[column, unit][rows] = True
    # A library that cannot evaluate formulas caches 0 for each, and requests a recalculation.
    needs_recalculation = b"calcPr" not in workbook_xml or _RECALCULATE_ON_LOAD.search(workbook_xml)
    zero_is_placeholder = needs_recalculation and all(
        value in (b"", b"0") for *_, value in formulas
    )
    for letters, row_number, attributes, value in formulas:
        has_cached_value = value or b'"str"' in attributes  # A string result can be empty.
        if not has_cached_value or (value == b"0" and zero_is_placeholder):
            mark_range(letters, row_number, letters, row_number, UNCALCULATED)
    for left, top, right, bottom in merged_ranges:
        raise_if_cancelled()
        mark_range(left, top, right, bottom, MERGED)
    return masks


def _read_style_units(styles_xml: bytes) -> dict[int, str]:
    """Return `FRACTION` or the unit symbol of each cell style that has one, by its index."""
    styles = ElementTree.fromstring(styles_xml)
    format_codes = _BUILT_IN_FORMATS | {
        element.attrib["numFmtId"]: element.get("formatCode", "")[:255]  # This is Excel's limit.
        for element in styles.iterfind("{*}numFmts/{*}numFmt")
    }
    units = {}
    for index, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf")):
        code = _HIDDEN_FORMAT_TEXT.sub("", format_codes.get(style.get("numFmtId", ""), ""))
        if symbol := _UNIT_SYMBOL.search(code):
            units[index] = FRACTION if "%" in _LITERAL_FORMAT_TEXT.sub("", code) else symbol[0]
    return units


def _find_sheet_path(archive: ZipFile, workbook_xml: bytes, sheet_name: str) -> str:
    """Return the path in `archive` of the XML file of the sheet `sheet_name`."""
    sheets = ElementTree.fromstring(workbook_xml).iterfind(".//{*}sheet")
    sheet = next(element for element in sheets if element.get("name") == sheet_name)
    relationship_id = next(value for name, value in sheet.attrib.items() if name.endswith("}id"))
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(
        element.attrib["Target"]
        for element in relationships
        if element.get("Id") == relationship_id
    )
    return target[1:] if target.startswith("/") else f"xl/{target}"


def _to_column_index(letters: bytes) -> int:
    """Return the index of a column given by its letters: 0 for "A", and 26 for "AA"."""
    column_number = 0
    for letter in letters[:8].upper():  # More letters are beyond every limit, and slow to convert.
        column_number = 26 * column_number + letter - ord("A") + 1
    return column_number - 1
