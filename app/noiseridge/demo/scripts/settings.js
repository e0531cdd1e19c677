// The settings of a view, derived from the state and the columns of the file.

import { formatNames } from "./format.js";
import { getLevelName } from "./state.js";

const TARGET_NAME_PATTERN = /^(target|y|label|outcome|response)$/i;
const ID_NAME_PATTERNS = [/(^|[\W_])(id|key|index|row|no)$/i, /[a-z]I[dD]$/];
const MIN_ROW_NUMBER_COUNT = 4;
const UNUSABLE_COLUMNS_BY_KIND = {
  date: "Dates",
  number: "Columns that appear to be empty",
  other: "Columns of neither numbers nor text",
};
// A comma between two digits is part of a number, such as "-999,0".
const LIST_SEPARATOR_PATTERN = /;|(?<!\d),|,(?!\d)/;

const getPresentValues = ({ values }) => values?.filter((value) => value !== null) ?? [];
const isUsable = (column) => column.kind === "text" || getPresentValues(column).length > 0;

// An option that is undefined is omitted from the JSON of the request.
const omitIfEmpty = (items) => (items.length ? items : undefined);

function parseList(text) {
  const items = text.split(LIST_SEPARATOR_PATTERN).map((item) => item.trim());
  return omitIfEmpty(items.filter(Boolean));
}

function isIdentifier(column) {
  const values = getPresentValues(column);
  const isRowNumber =
    values.length >= MIN_ROW_NUMBER_COUNT &&
    values.every((value, index) => value === values[0] + index);
  return isRowNumber || ID_NAME_PATTERNS.some((pattern) => pattern.test(column.name));
}

function chooseDefaultTarget(columns) {
  const usableColumns = columns.filter(isUsable);
  const candidates = usableColumns.filter((column) => !isIdentifier(column));
  return (
    candidates.find(({ name }) => TARGET_NAME_PATTERN.test(name)) ??
    candidates.findLast(({ kind }) => kind === "number") ??
    candidates.at(-1) ??
    usableColumns.at(-1) ??
    // The service then says why no column is usable, such as that the file has no rows.
    columns.at(-1)
  );
}

/** Returns the `target`, and `columns`: a copy of `fileColumns` in which each has a `role`. */
export function assignRoles(state, fileColumns) {
  const hasChosenRole = ({ name }) => Object.hasOwn(state.roles, name);
  const target =
    fileColumns.find(({ name }) => name === state.target) ??
    chooseDefaultTarget(fileColumns.filter((column) => !hasChosenRole(column)));
  function getRole(column) {
    if (column === target) return "target";
    if (hasChosenRole(column)) return state.roles[column.name];
    return isUsable(column) ? "feature" : "unused";
  }
  const columns = fileColumns.map((column) => ({ ...column, role: getRole(column) }));
  return { columns, target };
}

/** Returns notes on the roles in `settings` that the page chose, not the user's `state`. */
export function listColumnNotes(state, { columns, target }) {
  const notes = [];
  if (state.target && target && state.target !== target.name) {
    const message = `The file has no column “${state.target}”, so the target is “${target.name}”.`;
    notes.push({ code: "unknown_column", message });
  }
  const unusedColumns = columns.filter(
    ({ name, role }) => role === "unused" && !Object.hasOwn(state.roles, name),
  );
  for (const [kind, group] of Map.groupBy(unusedColumns, (column) => column.kind)) {
    const names = formatNames(group.map(({ name }) => name));
    const message = `${UNUSABLE_COLUMNS_BY_KIND[kind]} are not used as features: ${names}.`;
    notes.push({ code: "unused_columns", message, options: ["features"] });
  }
  return notes;
}

/** Returns the request options that determine how the file is parsed. */
export function buildFileOptions({ encoding, decimal, sheet, headerRow, markers, realLevels }) {
  return {
    text_encoding: encoding || undefined,
    decimal: decimal || undefined,
    sheet: sheet || undefined,
    header_row: headerRow ? Number(headerRow) : undefined,
    missing_values: parseList(markers),
    not_missing: parseList(realLevels),
  };
}

export const hasNoise = ({ kind, level, jitter }) =>
  Number(level) !== 0 || (kind === "dropout" && Number(jitter) !== 0);

/** Returns the default scaling: that of `train`, or the one under which noise is plain ridge. */
const getDefaultScaling = ({ view }) =>
  view === "train" ? "standardize_continuous" : "standardize";

function buildNoiseOption({ kind, level, jitter }, noiseSamples) {
  const noise = { kind, [getLevelName(kind)]: Number(level) };
  if (kind === "empirical") return { ...noise, ...noiseSamples };
  const hasJitter = kind === "dropout" && Number(jitter) !== 0;
  if (!hasJitter) return noise;
  return { kind: "sequence", steps: [{ kind: "additive", sigma: Number(jitter) }, noise] };
}

/**
 * Returns `state` extended with what the views need. In the result, `columns` have a `role`,
 * `target` and `feature` are columns instead of names, and `options` is sent with every request.
 * `table` is the response of `columns` for the target, and `fileSize` is in bytes. The `family` is
 * the user's choice or else the service's, and `classCount` is 0 unless the model has classes.
 */
export function buildSettings(state, table, fileSize, noiseSamples) {
  const { columns, target } = assignRoles(state, table.columns);
  const family = state.family || table.target?.family;
  // A binomial target of fractions holds proportions, not classes.
  const hasClasses =
    family === "binomial" && target && getPresentValues(target).every(Number.isInteger);
  const getNames = (role) =>
    columns.filter((column) => column.role === role).map(({ name }) => name);
  const [weights] = getNames("weights");
  const holdoutColumn = columns.find(({ role }) => role === "holdout");
  const heldOut = state.heldOut || (holdoutColumn?.kind === "text" ? "test" : "1");
  const options = {
    target: target?.name,
    exclude: omitIfEmpty(getNames("unused")),
    categorical: omitIfEmpty(getNames("category")),
    weights,
    weight_kind: (weights && state.weightKind) || undefined,
    groups: getNames("groups")[0],
    holdout: holdoutColumn && { column: holdoutColumn.name, value: heldOut },
    missing: state.missing === "error" ? undefined : state.missing,
    ...buildFileOptions(state),
    sheet: state.sheet ? (table.sheet ?? undefined) : undefined,
  };
  const numericFeatures = columns.filter(
    ({ role, kind }) => role === "feature" && kind === "number",
  );
  return {
    ...state,
    columns,
    target,
    family,
    scaling: state.scaling || getDefaultScaling(state),
    classCount: hasClasses ? (table.target?.distinct_count ?? Infinity) : 0,
    numericFeatures,
    feature: numericFeatures.find(({ name }) => name === state.feature) ?? numericFeatures[0],
    options,
    fileSize,
    heldOut,
    simulation: hasNoise(state)
      ? { copies: Number(state.copies) || undefined }
      : { enabled: false },
    cv: { method: state.method || undefined, rule: state.rule },
    penalty: state.ridge ? { lambda: Number(state.ridge) } : undefined,
    noise: buildNoiseOption(state, noiseSamples),
  };
}
