// Notes and errors, each shown beside the control that it concerns, with buttons that fix it.
//
// An entry is a note or a Problem. Its position and its buttons depend only on its `code`,
// `options`, `suggested_options`, `columns` and `location`, never on the wording of its `message`.
// It may have `retry`, a function that repeats the failed action.

import { getDisplayedRole, getRoleChanges } from "./columns.js";
import { createButton, createElement, getElement } from "./dom.js";
import { capitalize, formatNames, formatNumber } from "./format.js";
import { updateState } from "./state.js";

const RETRYABLE_CODES = ["no_response", "busy", "stalled"];

// The service's text for these codes advises a request that the page cannot send.
const MESSAGES_BY_CODE = {
  one_vs_rest:
    "Under a fixed noise, each class is fitted against the others, which usually has a higher log loss than softmax. “Best level” compares both.",
};

const ROLES_BY_OPTION = { exclude: "unused", categorical: "category" };
const MISSING_VALUE_ACTIONS = {
  drop: "drop incomplete rows",
  fill: "fill missing values",
  mean: "fill missing values with means",
};

const DATA_OPTIONS = ["exclude", "missing", "sheet", "text_encoding", "weight_kind"];

// Each region is an element with the id "<region>-messages".
const CODES_BY_REGION = {
  scaling: ["uncentred_noise", "not_centred"],
  copies: ["simulation_skipped", "too_few_copies"],
  data: [
    "body_too_large",
    "category_encoded",
    "constant_feature",
    "damaged_file",
    "dependent_features",
    "empty_file",
    "empty_holdout",
    "file_unavailable",
    "index_left_out",
    "leading_zeros",
    "no_features",
    "no_rows",
    "percent",
    "row_number",
    "rows_dropped",
    "sheet_read",
    "target_encoded",
    "unknown_column",
    "unknown_sheet",
    "unsupported_format",
    "unused_columns",
    "values_filled",
  ],
};

// Each file has its own controls, so a message about one never leads to those of the other. A
// control's `key` in the state is given if a button can set it.
const TRAINING_CONTROLS = new Map([
  ["file", { id: "file" }],
  ["exclude", { label: "Unused", id: "roles" }],
  ["categorical", { label: "Category", id: "roles" }],
  ["features", { label: "Columns", id: "roles" }],
  ["groups", { label: "Groups", id: "roles" }],
  ["weights", { label: "Weights", id: "roles" }],
  ["weight_kind", { label: "Kind of weights", id: "weight-kind" }],
  ["target", { label: "Target", id: "target" }],
  ["missing", { label: "Missing values", id: "missing" }],
  ["missing_values", { label: "Also missing", id: "missing-markers" }],
  ["not_missing", { label: "Not missing", id: "not-missing" }],
  ["decimal", { label: "Decimal separator", id: "decimal", key: "decimal" }],
  ["text_encoding", { label: "Text encoding", id: "encoding" }],
  ["sheet", { label: "Sheet", id: "sheet" }],
  ["header_row", { label: "Header row", id: "header-row", key: "headerRow" }],
  ["scaling", { label: "Scaling", id: "scaling" }],
  ["penalty", { label: "Added ridge λ", id: "ridge" }],
  ["simulation.copies", { label: "Noisy copies", id: "copies" }],
  ["cv.method", { label: "Cross-validation", id: "method" }],
  ["family", { label: "Model", id: "family" }],
  ["error", { label: "Reliability", id: "reliability" }],
]);
const NEW_ROWS_CONTROLS = new Map([
  ["file", { id: "new-rows" }],
  ["missing_values", { label: "Also missing", id: "new-missing-markers" }],
  ["not_missing", { label: "Not missing", id: "new-not-missing" }],
  ["decimal", { label: "Decimal separator", id: "new-decimal", key: "newDecimal" }],
  ["text_encoding", { label: "Text encoding", id: "new-encoding" }],
  ["sheet", { label: "Sheet", id: "new-sheet" }],
  ["header_row", { label: "Header row", id: "new-header-row", key: "newHeaderRow" }],
  ["interval", { label: "Interval", id: "interval" }],
  ["passthrough", { label: "ID column", id: "passthrough" }],
]);

// These are the request fields in which a user can type an invalid number.
const LABELS_BY_POINTER = new Map([
  ["/noise/rate", "Rate"],
  ["/noise/sigma", "Sigma"],
  ["/noise/scale", "Scale"],
  ["/noise/steps/0/sigma", "Jitter first"],
  ["/noise/steps/1/rate", "Rate"],
  ["/penalty/lambda", "Added ridge λ"],
  ["/header_row", "Header row"],
]);

function chooseRegion({ code, options = [], location = {} }) {
  if (location.column || location.line || location.pointer === "/header_row") return "data";
  if (/^\/(noise|penalty)/.test(location.pointer)) return "level";
  if (options.some((option) => DATA_OPTIONS.includes(option))) return "data";
  if (options.includes("simulation.copies")) return "copies";
  return (
    Object.keys(CODES_BY_REGION).find((region) => CODES_BY_REGION[region].includes(code)) ?? "view"
  );
}

/** Returns the control of `option` in `controls`, or undefined if the current view hides it. */
function findVisibleControl(option, controls) {
  const control = controls.get(option);
  return control?.label && !getElement(control.id).closest("[hidden]") ? control : undefined;
}

/**
 * Returns `text` with the label of `control` in place of the name `option`. After that name, the
 * entries of its menu replace the API's values, unless a value is also one of `columns`.
 */
function translateOption(text, option, { id, label }, columns) {
  const [before, ...rest] = text.split(`\`${option}\``);
  const entries = [...(getElement(id).options ?? [])].filter(
    ({ value }) => value && !columns.includes(value),
  );
  const translateValues = (part) =>
    entries.reduce(
      (result, entry) => result.replaceAll(`"${entry.value}"`, () => `“${entry.text}”`),
      part,
    );
  return [before, ...rest.map(translateValues)].join(`“${label}”`);
}

/** Returns `message` with the page's labels in place of the API's options, values and pointer. */
function formatMessage({ code, message, columns = [], location: { pointer } = {} }, controls) {
  let text = MESSAGES_BY_CODE[code] ?? message;
  if (LABELS_BY_POINTER.has(pointer))
    text = text.replace(pointer, `“${LABELS_BY_POINTER.get(pointer)}”`);
  for (const option of controls.keys()) {
    const control = findVisibleControl(option, controls);
    if (control) text = translateOption(text, option, control, columns);
  }
  return text.replace(/`([\w.]+)`/g, "$1");
}

function focusControl(id) {
  const control = getElement(id).querySelector("select:enabled") ?? getElement(id);
  control.closest("details")?.setAttribute("open", "");
  control.focus();
}

const createStateButton = (label, changes) => createButton(label, () => updateState(changes));

/** Returns one button that applies all of the request options in `suggestion`, and names them. */
function createSuggestionButton(suggestion) {
  const { missing, penalty } = suggestion;
  // A suggested list also has the columns that the request already listed.
  const listChangedColumns = (option) =>
    (suggestion[option] ?? []).filter((name) => getDisplayedRole(name) !== ROLES_BY_OPTION[option]);
  const [exclude, categorical] = ["exclude", "categorical"].map(listChangedColumns);
  const steps = [
    exclude.length && `exclude ${formatNames(exclude)}`,
    categorical.length && `make ${formatNames(categorical)} categorical`,
    missing && MISSING_VALUE_ACTIONS[missing],
    penalty && `add ridge with λ = ${formatNumber(penalty.lambda)}`,
  ];
  const roles = Object.entries(ROLES_BY_OPTION).flatMap(([option, role]) =>
    listChangedColumns(option).map((name) => [name, role]),
  );
  const onclick = () =>
    updateState({
      ...getRoleChanges(roles),
      ...(missing && { missing }),
      ...(penalty && { ridge: String(penalty.lambda) }),
    });
  return createButton(capitalize(steps.filter(Boolean).join("; ")), onclick);
}

/**
 * Returns buttons that set `option` where its likely values are known, or else focus its control.
 */
function createOptionButtons(option, { code, columns = [], location = {} }, controls) {
  const control = findVisibleControl(option, controls);
  if (!control) return [];
  const column = location.column ?? (columns.length === 1 ? columns[0] : undefined);
  if (Object.hasOwn(ROLES_BY_OPTION, option) && column) {
    if (getDisplayedRole(column) === "target") return createOptionButtons("target", {}, controls);
    const hasRole = getDisplayedRole(column) === ROLES_BY_OPTION[option];
    return hasRole ? [] : [createSuggestionButton({ [option]: [column] })];
  }
  if (option === "missing") {
    return ["drop", "fill"].map((missing) => createSuggestionButton({ missing }));
  }
  if (option === "decimal") {
    return [
      createStateButton("Point", { [control.key]: "." }),
      createStateButton("Comma", { [control.key]: "," }),
    ];
  }
  if (option === "header_row" && location.line) {
    const headerButton = createStateButton("It is the header", {
      [control.key]: String(location.line),
    });
    if (code !== "no_header") return [headerButton];
    return [createStateButton("It is data", { [control.key]: "0" }), headerButton];
  }
  return [createButton(`Go to ${control.label}`, () => focusControl(control.id))];
}

function createFixButtons(entry, controls) {
  const {
    code,
    options = [],
    suggested_options: suggestion,
    retry = () => updateState({}),
  } = entry;
  if (RETRYABLE_CODES.includes(code)) return [createButton("Try again", retry)];
  if (code === "file_unavailable")
    return [createButton("Choose the file", () => getElement(controls.get("file").id).click())];
  if (code === "empty_holdout")
    return [createButton("Go to Held out if", () => focusControl("held-out"))];
  // If one sheet of a workbook cannot be read, another may hold the table.
  const allOptions = entry.workbook?.sheets.length > 1 ? [...options, "sheet"] : options;
  const buttons = allOptions.flatMap((option) => createOptionButtons(option, entry, controls));
  if (suggestion && controls === TRAINING_CONTROLS) {
    buttons.unshift(Object.assign(createSuggestionButton(suggestion), { className: "primary" }));
  }
  const labels = buttons.map((button) => button.textContent);
  return buttons.filter((button, index) => labels.indexOf(button.textContent) === index);
}

/** Returns a paragraph with the message of `entry`, and buttons that act on `controls`. */
function createMessage(entry, controls) {
  const className = entry instanceof Error ? "error" : "";
  const text = createElement("span", {}, formatMessage(entry, controls));
  return createElement("p", { className }, text, ...createFixButtons(entry, controls));
}

const removeDuplicates = (entries) => [
  ...new Map(entries.map((entry) => [entry.message, entry])).values(),
];

/** Replaces the messages about the training file and the view with those of `entries`. */
export function showMessages(entries) {
  for (const container of document.querySelectorAll(".messages:not(#prediction-messages)"))
    container.replaceChildren();
  for (const entry of removeDuplicates(entries)) {
    let container = getElement(`${chooseRegion(entry)}-messages`);
    if (container.closest("[hidden]")) container = getElement("view-messages");
    const message = createMessage(entry, TRAINING_CONTROLS);
    container.append(message);
    if (entry instanceof Error) message.scrollIntoView({ block: "nearest" });
  }
}

/** Replaces the messages about the file of new rows with those of `entries`. */
export function showPredictionMessages(entries) {
  const messages = removeDuplicates(entries).map((entry) =>
    createMessage(entry, NEW_ROWS_CONTROLS),
  );
  getElement("prediction-messages").replaceChildren(...messages);
}
