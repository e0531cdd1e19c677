"""Checks on a workbook's XML, for the properties that fastexcel does not report."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree
from zipfile import ZipFile

from noiseridge.limits import check_decompression_limit

# These error values replace the content of an invalid cell, as Excel's #DIV/0! does.
UNCALCULATED = "#UNCALCULATED!"
MERGED = "#MERGED!"

# A pattern that can scan far starts at "<" and does not backtrack, so its time is linear.
_CELL_START = rb"<(?:\w++:)?c(?=\s)"
# The start tag of a nonempty cell. Its groups are the column letters, the row number, and all
# attributes.
_CELL_TAG = _CELL_START + rb"""(?=[^<>]*?\sr=["']([A-Za-z]++)(\d++))([^<>]*+)(?<!/)>"""
_FORMULA_ELEMENT = rb"\s*<[\w:]*f\b[^<>]*(?:/>|>[^<]*</[\w:]*f>)"
_NONEMPTY_CELL = re.compile(_CELL_TAG)
# The fourth group is the formula's cached value.
_FORMULA_CELL = re.compile(_CELL_TAG + _FORMULA_ELEMENT + rb"\s*(?:<[\w:]*v>([^<]*))?")
_CELL_WITH_VALUE = re.compile(
    _CELL_TAG + rb"(?:" + _FORMULA_ELEMENT + rb")?\s*<[\w:]*(?:is>|v>[^<])"
)
_MERGED_RANGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+)(\d+):([A-Z]+)(\d+)""")
_SHARED_STRING_INDEX = re.compile(
    _CELL_START + rb"""(?=[^<>]*?\st=["']s["'])[^<>]*+>\s*<[\w:]*v>(\d+)"""
)
_SHARED_STRING_END = re.compile(rb"</[\w:]*si>|<[\w:]*si/>")
_RECALCULATE_ON_LOAD = re.compile(rb"""fullCalcOnLoad=["'](1|true)""")

# Estimates of the peak memory that reading a sheet takes.
_MEMORY_BYTES_PER_CELL = 100
_MEMORY_BYTES_PER_TEXT_BYTE = 4


class InvalidRange(NamedTuple):
    """A rectangle of cells, indexed as in fastexcel's frames, and the error value for them."""

    rows: slice
    columns: slice
    error_value: str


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


def iter_invalid_ranges(archive: ZipFile, sheet_name: str) -> Iterator[InvalidRange]:
    """Yield the uncalculated formulas and the merged ranges, which read as empty or zero."""
    workbook_xml = archive.read("xl/workbook.xml")
    sheet_xml = archive.read(_find_sheet_path(archive, workbook_xml, sheet_name))
    formulas = _FORMULA_CELL.findall(sheet_xml) if b"f>" in sheet_xml else []
    merged_ranges = _MERGED_RANGE.findall(sheet_xml)
    if not (formulas or merged_ranges):
        return
    # fastexcel omits the columns to the left of the first cell that has a value.
    used_columns = {letters for letters, _, _ in _CELL_WITH_VALUE.findall(sheet_xml)}
    column_offset = min(map(_to_column_index, used_columns), default=0)

    def make_range(
        left: bytes, top: bytes, right: bytes, bottom: bytes, error_value: str
    ) -> InvalidRange:
        start = max(_to_column_index(left) - column_offset, 0)
        stop = max(_to_column_index(right) - column_offset + 1, 0)
        return InvalidRange(slice(int(top) - 1, int(bottom)), slice(start, stop), error_value)

    # A library that cannot evaluate formulas caches 0 for each, and requests a recalculation.
    needs_recalculation = b"calcPr" not in workbook_xml or _RECALCULATE_ON_LOAD.search(workbook_xml)
    zero_is_placeholder = needs_recalculation and all(
        value in (b"", b"0") for *_, value in formulas
    )
    for letters, row_number, attributes, value in formulas:
        has_cached_value = value or b'"str"' in attributes  # A string result can be empty.
        if not has_cached_value or (value == b"0" and zero_is_placeholder):
            yield make_range(letters, row_number, letters, row_number, UNCALCULATED)
    for left, top, right, bottom in merged_ranges:
        yield make_range(left, top, right, bottom, MERGED)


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
