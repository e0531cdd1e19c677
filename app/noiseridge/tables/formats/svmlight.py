"""The reader for svmlight (libsvm) files: each line is a label, then index:value for nonzeros."""

import re
from codecs import BOM_UTF8
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
lazy from scipy import sparse

from noiseridge.core.numerics.arrays import CsrMatrix, Vector
from noiseridge.limits import check_decoding_limit, check_sparse_feature_limit
from noiseridge.refusals import InvalidInputError, quote_text
from noiseridge.tables.formats.table import CHUNK_BYTES
from noiseridge.tables.formats.text import TextFile
from noiseridge.tables.read_options import ReadOptions

# What starts each line. New rows need no labels, so theirs may be any identifier, or be absent.
type LabelStyle = Literal["number", "identifier", "absent"]

# Digits can match in only one way, or Python's `re` would backtrack through every split of them.
_NUMBER_PATTERN = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_LINE_PATTERN = rf"^{_NUMBER_PATTERN}(?:[ \t]+[0-9]{{1,9}}:{_NUMBER_PATTERN})*$"
# Detection accepts more than `_LINE_PATTERN`, so that several labels or an invalid value are
# reported as svmlight errors.
_LINE_START_PATTERN = rf"\s*{_NUMBER_PATTERN}(,{_NUMBER_PATTERN})*[ \t]+[0-9]+:[^\s,;:]+(\s|$)"
_IDENTIFIER_PATTERN = r"^[^\s:]+(\s+|$)"
_ENTRY_PATTERN = rf"[0-9]+:{_NUMBER_PATTERN}(\s|$)"
_IDENTIFIED_LINE = re.compile(rf"[^\s,;:]+([ \t]+(?P<entry>{_ENTRY_PATTERN})|$)")
_COMMENT_OR_QUERY_ID_PATTERN = r"#.*|(^|[ \t])qid:[0-9]+"
_SAMPLE_LINE_COUNT = 20
# A number takes at least one digit and one separator.
_MIN_BYTES_PER_NUMBER = 2


@dataclass(frozen=True)
class SparseRows:
    """The CSR matrix `x` and the labels `y` of an svmlight file.

    Column j of `x` holds the file's index j, whether the file's indices start at 0 or at 1.
    """

    x: CsrMatrix
    y: Vector
    has_index_zero: bool

    def resolve_first_index(self, first_index: int | None) -> int:
        """Return the first feature's index: `first_index`, or if None, 0 if it occurs, else 1."""
        if first_index is None:
            return 0 if self.has_index_zero else 1
        if first_index and self.has_index_zero:
            message = (
                f"The file has the index 0, but indices are expected to start at {first_index}. "
                "Set `first_index` to 0."
            )
            raise InvalidInputError(
                "features_differ", message, "/first_index", options=("first_index",)
            )
        return first_index


class _ParsedLines(NamedTuple):
    """The first three arrays have shape (rows,), and the last two have shape (nonzeros,)."""

    line_numbers: np.ndarray
    labels: np.ndarray
    nonzero_counts: np.ndarray
    indices: np.ndarray
    values: np.ndarray


def detect_label_style(prefix: bytes, read_options: ReadOptions) -> LabelStyle | None:
    """Return the label style of the file that starts with `prefix`, or None if it is not svmlight.

    Labels other than numbers are recognized only in new rows for prediction.
    """
    raw_lines = (line.decode("latin-1") for line in prefix.removeprefix(BOM_UTF8).splitlines())
    lines = (re.sub(_COMMENT_OR_QUERY_ID_PATTERN, "", line).strip() for line in raw_lines)
    # A line with only a numeric label, which is a row of zeros, is no evidence of the format.
    evidence = (line for line in lines if line and not re.fullmatch(_NUMBER_PATTERN, line))
    first_line = next(evidence, None)
    is_new_rows = read_options.is_prediction and read_options.header_row is None
    if first_line is None:
        return "identifier" if is_new_rows and read_options.expects_svmlight and prefix else None
    if re.match(_LINE_START_PATTERN, first_line):
        return "identifier" if is_new_rows else "number"
    if not is_new_rows:
        return None
    if re.match(_ENTRY_PATTERN, first_line):
        return "absent"
    # A title such as "Exported 12:30" also has an identifier and an entry, so more lines must fit.
    sample = [first_line, *islice(evidence, _SAMPLE_LINE_COUNT)]
    matches = list(filter(None, map(_IDENTIFIED_LINE.match, sample)))
    is_svmlight = len(matches) == len(sample) and any(match["entry"] for match in matches)
    return "identifier" if is_svmlight else None


def read_svmlight(path: Path, label_style: LabelStyle, encoding: str | None) -> SparseRows:
    """Return all rows of the file at `path`, with labels of 0 unless `label_style` is "number"."""
    check_decoding_limit(path.stat().st_size / _MIN_BYTES_PER_NUMBER)
    parsed_chunks = []
    line_offset = 0
    for chunk in TextFile(path, encoding).iter_chunks(0, CHUNK_BYTES):
        parsed_chunks.append(_parse_chunk(chunk, line_offset, label_style))
        line_offset += chunk.count(b"\n")
    parsed = _ParsedLines(*map(np.concatenate, zip(*parsed_chunks, strict=True)))

    max_index = int(parsed.indices.max(initial=0))
    check_sparse_feature_limit(max_index)
    row_offsets = np.r_[0, np.cumsum(parsed.nonzero_counts)]
    # Sparse products are faster with 32-bit indices, which need offsets of the same dtype.
    row_offsets = row_offsets.astype(sparse.get_index_dtype(maxval=row_offsets[-1]))
    shape = (len(parsed.labels), max_index + 1)
    x = sparse.csr_array((parsed.values, parsed.indices, row_offsets), shape)
    if (entry_index := find_duplicate_entry(x)) is not None:
        row_index = np.searchsorted(row_offsets, entry_index, side="right") - 1
        cause = f"the index {x.indices[entry_index]} occurs twice"
        raise _make_line_error(int(parsed.line_numbers[row_index]), cause)
    return SparseRows(x, parsed.labels, has_index_zero=not parsed.indices.min(initial=1))


def find_duplicate_entry(x: sparse.csr_array) -> int | None:
    """Return the index in `x.data` of the first entry that repeats a row and column, or None.

    The entries of each row of `x` are first sorted in place.
    """
    x.sort_indices()
    is_duplicate = np.r_[False, np.diff(x.indices) == 0, False]
    is_duplicate[x.indptr] = False  # The entry before a row's first belongs to another row.
    return int(np.argmax(is_duplicate)) if is_duplicate.any() else None


def _parse_chunk(chunk: bytes, line_offset: int, label_style: LabelStyle) -> _ParsedLines:
    """Return the rows in `chunk`, which follows `line_offset` lines."""
    raw_lines = pl.Series(chunk.decode("utf-8-sig").removesuffix("\n").split("\n"))
    lines = raw_lines.str.replace_all(_COMMENT_OR_QUERY_ID_PATTERN, "").str.strip_chars()
    # Without labels, a blank line is the only way to write a row of zeros.
    is_row = ~raw_lines.str.contains(r"^\s*#") if label_style == "absent" else lines != ""
    line_numbers = is_row.arg_true().to_numpy().astype(int) + line_offset + 1
    lines = lines.filter(is_row)
    if label_style != "number":
        label_pattern = _IDENTIFIER_PATTERN if label_style == "identifier" else "^"
        lines = lines.str.replace(label_pattern, "0 ").str.strip_chars()
    if (row_index := lines.str.contains(_LINE_PATTERN).index_of(False)) is not None:
        cause = _describe_syntax_error(lines[row_index])
        raise _make_line_error(int(line_numbers[row_index]), cause)

    nonzero_counts = lines.str.count_matches(":", literal=True).to_numpy().astype(int)
    tokens = lines.str.replace_all(":", " ", literal=True).str.extract_all(r"[^ \t]+").explode()
    numbers = tokens.cast(pl.Float64).to_numpy()
    token_counts = 2 * nonzero_counts + 1
    label_offsets = np.cumsum(token_counts) - token_counts
    if (is_infinite := np.isinf(numbers)).any():
        row_index = int(np.searchsorted(label_offsets, np.argmax(is_infinite), side="right")) - 1
        raise _make_line_error(int(line_numbers[row_index]), "a number is too large for float64")
    pairs = np.delete(numbers, label_offsets)
    indices, values = pairs[::2].astype(np.int32), pairs[1::2].copy()
    return _ParsedLines(line_numbers, numbers[label_offsets], nonzero_counts, indices, values)


def _describe_syntax_error(line: str) -> str:
    """Return a clause that quotes the first invalid entry of `line`, or else its label."""
    label, *entries = line.split()
    for entry in entries:
        if not re.match(_LINE_PATTERN, f"0 {entry}"):
            return f"{quote_text(entry)} is not index:value"
    return f"the label {quote_text(label)} is not one number"


def _make_line_error(line: int, cause: str) -> InvalidInputError:
    message = f"The file is svmlight, but on line {line} {cause}. Correct the line."
    return InvalidInputError("malformed_line", message, line=line)
