"""The errors that reject a request, and the notes that accompany a response."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

# Values of request options, by name.
type SuggestedOptions = dict[str, Any]

MAX_QUOTED_LENGTH = 40


@dataclass(frozen=True)
class Note:
    """A remark on a successful request. `options` and `columns` are as in `Refusal`."""

    code: str
    message: str
    _: KW_ONLY
    options: Sequence[str] = ()
    columns: Sequence[str] = ()


class Refusal(ValueError):
    """The base class of the errors that reject a request.

    `pointer` locates the error in the request, and `column` and `line` locate it in a file.
    `options` lists the request options that can fix it, such as "cv.method", and `columns` lists
    the data columns that it concerns, so that no client has to parse `message`.
    `suggested_options`, if it is not None, has the values that make the request succeed when they
    replace the request's options of the same names.
    """

    def __init__(
        self,
        code: str,
        message: str,
        pointer: str | None = None,
        column: str | None = None,
        line: int | None = None,
        *,
        options: Sequence[str] = (),
        columns: Sequence[str] = (),
        suggested_options: SuggestedOptions | None = None,
    ) -> None:
        # Pickle calls the class with `args`, then restores the attributes.
        super().__init__(code, message)
        self.code, self.message = code, message
        self.pointer, self.column, self.line = pointer, column, line
        self.options = list(options)
        self.columns = list(columns or ([] if column is None else [column]))
        self.suggested_options = suggested_options

    def __str__(self) -> str:
        return self.message


class InvalidInputError(Refusal):
    """The input is invalid, or the problem that it defines has no solution."""


class InvalidFieldsError(InvalidInputError):
    """Several fields of one request are invalid. The attributes are those of the first error."""

    def __init__(self, errors: Sequence[InvalidInputError]) -> None:
        first = errors[0]
        super().__init__(
            first.code, first.message, first.pointer, options=first.options, columns=first.columns
        )
        self.args = (errors,)
        self.errors = errors


class LimitExceededError(Refusal):
    """The input exceeds a limit on size, time or memory."""


def quote_text(text: object) -> str:
    """Return a user's `text` in double quotes, truncated and on one line, for use in a message."""
    prefix = str(text)[: MAX_QUOTED_LENGTH + 1]
    printable = "".join(character if character.isprintable() else " " for character in prefix)
    if len(printable) > MAX_QUOTED_LENGTH:
        return f'"{printable[:MAX_QUOTED_LENGTH]}..."'
    return f'"{printable}"'


def format_names(names: Sequence[object], max_count: int = 8) -> str:
    """Return the first `max_count` of `names`, quoted, followed by the count of the others."""
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(map(quote_text, names[:max_count])) + suffix
