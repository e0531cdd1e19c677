"""Assign a role, such as feature or target, and a type, numeric or text, to a table's columns."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from noiseridge.limits import check_shape_limit
from noiseridge.refusals import InvalidInputError, Note, format_names, quote_text
from noiseridge.tables.columns.names import ColumnResolver, find_unnamed_indices, read_column_names
from noiseridge.tables.columns.numbers import is_numeric_column
from noiseridge.tables.formats.table import Table
from noiseridge.tables.read_options import ReadOptions


@dataclass(frozen=True)
class ColumnRoles:
    """The roles and types of a table's columns, which are given as indices into `names`.

    Attributes:
        declared_categorical: The columns that are categorical whatever their cells hold.
        inferred: The columns whose cells decide between numeric and text. Text that the file
            stores as categories is in neither set: it is validated, but may hold numeric codes.
        text: The features and the target that are parsed as labels.
        verbatim: The string columns of an in-memory table, whose labels are not normalized.
        unnamed: The columns without a name, which must be empty.
    """

    names: list[str]
    features: list[int]
    targets: list[int]
    weights: int | None
    groups: int | None
    holdout: int | None
    replicates: list[list[int]]
    declared_categorical: set[int]
    inferred: set[int]
    text: set[int]
    verbatim: set[int]
    unnamed: list[int]
    is_encoding_guessed: bool
    notes: list[Note]

    @cached_property
    def numeric(self) -> list[int]:
        """The columns that are parsed as numbers: features, then targets, then the weights."""
        columns = [*self.features, *self.targets, self.weights]
        return [column for column in columns if column is not None and column not in self.text]

    @cached_property
    def categorical(self) -> list[int]:
        """The columns in `text`, in order: features, then the target."""
        return [column for column in [*self.features, *self.targets] if column in self.text]

    @cached_property
    def used(self) -> list[int]:
        """All columns that must be read, in ascending order."""
        others = [column for column in (self.groups, self.holdout) if column is not None]
        return sorted({*self.numeric, *self.categorical, *others, *self.unnamed})

    @cached_property
    def feature_names(self) -> set[str]:
        return set(self.get_names(self.features))

    def get_names(self, columns: Collection[int]) -> list[str]:
        return [self.names[column] for column in columns]

    @cached_property
    def numeric_indices(self) -> dict[str, int]:
        """The index in `numeric` of each numeric column, by name."""
        return {name: index for index, name in enumerate(self.get_names(self.numeric))}


def resolve_roles(
    table: Table, read_options: ReadOptions, text_columns: Collection[str] | None
) -> ColumnRoles:
    """Return the roles that `read_options` gives to the columns of `table`.

    `text_columns` names the undeclared columns to parse as labels. If it is None, the first cells
    of each column decide.
    """
    names = read_column_names(table, read_options)
    if read_options.needs_target and not read_options.targets:
        message = f"Set `target` to the column to predict, one of {format_names(names, 20)}."
        raise InvalidInputError("invalid_request", message, "/target", options=("target",))
    resolver = ColumnResolver(names, table)
    targets = [
        column for name in read_options.targets for column in resolver.resolve_name(name, "/target")
    ]
    weights = resolver.resolve_scalar_column(read_options.weights, "/weights")
    groups = resolver.resolve_scalar_column(read_options.groups, "/groups")
    holdout_name = read_options.holdout[0] if read_options.holdout else None
    holdout = resolver.resolve_scalar_column(holdout_name, "/holdout/column")
    excluded = set(resolver.resolve_names(read_options.exclude, "/exclude"))
    declared = set(resolver.resolve_names(read_options.categorical, "/categorical"))
    others = [column for column in (*targets, weights, groups, holdout) if column is not None]
    saved_index, unnamed_index, unnamed = [], [], []
    if read_options.features is None:
        # A saved index is a feature only if it is in `categorical`.
        saved_index = [
            column
            for column, name in enumerate(names)
            if name
            and table.names[column] in table.index_columns
            and column not in {*others, *excluded, *declared}
        ]
        excluded.update(others, saved_index)
        candidates = [column for column, name in enumerate(names) if name]
        unnamed_index = find_unnamed_indices(table, names)
        unnamed = [
            column
            for column, name in enumerate(names)
            if not name and column not in unnamed_index and table.samples[column] != "other"
        ]
    else:
        candidates = resolver.resolve_names(read_options.features, "/features")
    features = [column for column in candidates if column not in excluded]
    if read_options.needs_features and not features:
        message = f"No column is left to be a feature. The file has {format_names(names)}."
        raise InvalidInputError("no_features", message)
    # The groups column may have a second role, to hold out a group or to fit group effects.
    _check_unique_roles([*features, *(column for column in others if column != groups)], names)
    # The row count is an estimate, so only a clear excess is rejected this early.
    check_shape_limit(table.estimated_row_count // 2, len(features))

    may_be_text = set(features)
    if read_options.labeled_target and len(targets) == 1:
        may_be_text.update(targets)
    stored_as_labels = _find_stored_labels(table, features, targets)
    declared |= {column for column in stored_as_labels if table.samples[column] == "number"}
    declared &= may_be_text
    may_be_dates = declared | ({groups, holdout} - set(features))
    if unusable := [
        column
        for column in dict.fromkeys([*others, *features])
        if table.samples[column] == "other"
        or (table.samples[column] == "date" and column not in may_be_dates)
    ]:
        raise _make_column_kind_error(table, names, unusable, features, read_options)
    undeclared = may_be_text - declared
    if text_columns is None:
        text = {column for column in undeclared if _is_text_sample(table, column)}
    else:
        text = {column for column in undeclared if names[column] in text_columns}
    strings = {column for column in [*features, *others] if table.samples[column] == "text"}
    return ColumnRoles(
        names=names,
        features=features,
        targets=targets,
        weights=weights,
        groups=groups,
        holdout=holdout,
        replicates=[
            resolver.resolve_names(replicate_names, "/error/replicates")
            for replicate_names in read_options.replicates
        ],
        declared_categorical=declared,
        inferred=undeclared - stored_as_labels,
        text=declared | text,
        verbatim=strings if read_options.verbatim_labels else set(),
        unnamed=unnamed,
        is_encoding_guessed=table.is_encoding_guessed,
        notes=_make_notes(table, unnamed_index, [names[column] for column in saved_index]),
    )


def _find_stored_labels(table: Table, features: list[int], targets: list[int]) -> set[int]:
    """Return the columns stored as categories, and the targets stored as text, such as "01"."""
    return {
        *(
            column
            for column in [*features, *targets]
            if table.names[column] in table.categorical_columns
        ),
        *(column for column in targets if table.samples[column] == "text"),
    }


def _is_text_sample(table: Table, column: int) -> bool:
    sample = table.samples[column]
    return sample == "text" if isinstance(sample, str) else not is_numeric_column(sample)


def _check_unique_roles(columns: list[int], names: list[str]) -> None:
    if len(set(columns)) < len(columns):
        name = names[Counter(columns).most_common(1)[0][0]]
        raise InvalidInputError(
            "column_used_twice",
            f"Column {quote_text(name)} is named twice among `target`, `features`, "
            "`weights` and `holdout`. Give it one role.",
            column=name,
            options=("target", "features", "weights", "holdout"),
        )


def _make_column_kind_error(
    table: Table,
    names: list[str],
    columns: list[int],
    features: list[int],
    read_options: ReadOptions,
) -> InvalidInputError:
    """Return the error for the `columns` whose stored types are unusable as numbers or labels."""
    name, *others = unusable = [names[column] for column in columns]
    content = (
        "dates or times" if table.samples[columns[0]] == "date" else "neither numbers nor text"
    )
    suggestion = read_options.suggest_columns(unusable) if columns[0] in features else None
    hint = "the type that it had in training" if read_options.is_prediction else "numbers"
    message = (
        f"Column {quote_text(name)} holds {content}. Convert it to {hint}"
        f"{', or add it to `exclude`' if suggestion else ''}."
        + (f" Also unusable: {format_names(others, 20)}." if others else "")
    )
    return InvalidInputError(
        "not_a_feature",
        message,
        column=name,
        options=list(suggestion or ()),
        columns=unusable,
        suggested_options=suggestion,
    )


def _make_notes(table: Table, unnamed_index: list[int], saved_index: list[str]) -> list[Note]:
    notes = []
    if any(map(table.has_values, unnamed_index)):
        message = "An unnamed column was treated as a row index and excluded."
        notes.append(Note("index_left_out", message))
    if saved_index:
        message = (
            f"The saved index {format_names(saved_index)} was excluded. "
            "To use it, list it in `features`."
        )
        notes.append(Note("index_left_out", message, options=("features",), columns=saved_index))
    if len(table.sheets) > 1:
        message = f"The sheet {quote_text(table.sheet)} was read. Set `sheet` to read another."
        notes.append(Note("sheet_read", message, options=("sheet",)))
    return notes
