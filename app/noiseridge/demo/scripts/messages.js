// Notes and errors, each shown beside the control that it concerns, with buttons that fix it.
//
// An entry is a note or a Problem. Its position and its buttons depend only on its `code`,
// `options`, `columns` and `location`, never on the wording of its `message`.

import { setColumnRole } from "./columns.js";
import { createButton, createElement, getElement } from "./dom.js";
import { updateState } from "./state.js";

const RETRYABLE_CODES = ["no_response", "busy", "stalled"];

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
  ["target", { label: "Target", id: "target" }],
  ["missing", { label: "Missing values", id: "missing" }],
  ["missing_values", { label: "Also missing", id: "missing-markers" }],
  ["not_missing", { label: "Not missing", id: "not-missing" }],
  ["decimal", { label: "Decimal separator", id: "decimal", key: "decimal" }],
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
  ["sheet", { label: "Sheet", id: "new-sheet" }],
  ["header_row", { label: "Header row", id: "new-header-row", key: "newHeaderRow" }],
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

/** Returns `message` with the page's labels substituted for the API's option names and pointer. */
function formatMessage({ message, options = [], location: { pointer } = {} }, controls) {
  let text = message;
  if (LABELS_BY_POINTER.has(pointer))
    text = text.replace(pointer, `“${LABELS_BY_POINTER.get(pointer)}”`);
  for (const option of options) {
    const control = findVisibleControl(option, controls);
    if (control) text = text.replaceAll(`\`${option}\``, `“${control.label}”`);
  }
  return text.replace(/`([\w.]+)`/g, "$1");
}

function focusControl(id) {
  const control = getElement(id).querySelector("select") ?? getElement(id);
  control.closest("details")?.setAttribute("open", "");
  control.focus();
}

const createStateButton = (label, changes) => createButton(label, () => updateState(changes));

/**
 * Returns buttons that set `option` where its likely values are known, or else focus its control.
 */
function createOptionButtons(option, { columns = [], location = {} }, controls) {
  const control = findVisibleControl(option, controls);
  if (!control) return [];
  const column = location.column ?? (columns.length === 1 ? columns[0] : undefined);
  if (option === "exclude" && column) {
    return [createButton(`Exclude “${column}”`, () => setColumnRole(column, "unused"))];
  }
  if (option === "categorical" && column) {
    // The role would make the target a feature.
    if (column === getElement("target").value) return [];
    return [createButton("Make it categorical", () => setColumnRole(column, "category"))];
  }
  if (option === "missing") {
    return [
      createStateButton("Drop incomplete rows", { missing: "drop" }),
      createStateButton("Fill missing values", { missing: "fill" }),
    ];
  }
  if (option === "decimal") {
    return [
      createStateButton("Point", { [control.key]: "." }),
      createStateButton("Comma", { [control.key]: "," }),
    ];
  }
  if (option === "header_row" && location.line) {
    return [
      createStateButton("It is data", { [control.key]: "0" }),
      createStateButton("It is the header", { [control.key]: String(location.line) }),
    ];
  }
  return [createButton(`Go to ${control.label}`, () => focusControl(control.id))];
}

function createFixButtons(entry, controls) {
  const { code, options = [] } = entry;
  if (RETRYABLE_CODES.includes(code)) return [createStateButton("Try again", {})];
  if (code === "file_unavailable")
    return [createButton("Choose the file", () => getElement(controls.get("file").id).click())];
  if (code === "empty_holdout")
    return [createButton("Go to Held out if", () => focusControl("held-out"))];
  return [...new Set(options)].flatMap((option) => createOptionButtons(option, entry, controls));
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
