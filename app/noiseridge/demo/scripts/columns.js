// The controls that depend on the training file: its sheets, its target and the column roles.

import { createElement, fillMenu, getElement } from "./dom.js";
import { capitalize, FAMILY_NAMES, formatQuantity } from "./format.js";
import { assignRoles } from "./settings.js";
import { state, updateState } from "./state.js";

const ROLES = ["feature", "category", "weights", "groups", "holdout", "unused"];
const SINGLE_COLUMN_ROLES = ["weights", "groups", "holdout"];
const TARGET_VALUES_BY_FAMILY = { gaussian: "numbers", binomial: "labels", poisson: "counts" };
const MAX_LISTED_FEATURE_COUNT = 300;
const MAX_LISTED_LABEL_COUNT = 4;

let displayedColumns = [];

/**
 * Updates the menus of columns. `settings` is null while they are unknown, and `table`, the
 * response of `columns`, is then omitted.
 */
export function renderColumnControls(settings, table) {
  const columns = settings?.columns ?? [];
  const toEntry = ({ name }) => [name, name];
  displayedColumns = columns;
  fillMenu(getElement("target"), columns.map(toEntry), settings?.target?.name);
  const features = settings?.numericFeatures ?? [];
  fillMenu(getElement("feature"), features.map(toEntry), settings?.feature?.name);
  getElement("held-out-row").hidden = !columns.some(({ role }) => role === "holdout");
  getElement("weight-kind-row").hidden = !columns.some(({ role }) => role === "weights");
  getElement("held-out").placeholder = settings?.heldOut ?? "";
  getElement("header-row").placeholder = table?.header_row ?? "";
  renderTargetDescription(table?.target);
  renderRoleList(columns);
}

/** Fills the menu `id` with the sheets of `table`, and hides its row if there are none. */
export function renderSheetMenu(id, table) {
  const entries = (table?.sheets ?? []).map((name) => [name, name]);
  fillMenu(getElement(id), entries, table?.sheet);
  getElement(`${id}-row`).hidden = !entries.length;
}

function describeTarget({ family, labels }) {
  if (!labels) return `The target holds ${TARGET_VALUES_BY_FAMILY[family]}.`;
  const examples = labels.slice(0, MAX_LISTED_LABEL_COUNT);
  if (labels.length > examples.length) examples.push("…");
  return `The target has ${formatQuantity(labels.length, "class", "classes")}: ${examples.join(", ")}`;
}

function renderTargetDescription(target) {
  const automaticLabel = target ? `Auto: ${FAMILY_NAMES[target.family]}` : "Automatic";
  getElement("family").options[0].text = automaticLabel;
  getElement("target-description").textContent = target ? describeTarget(target) : "";
}

function renderRoleList(columns) {
  const listedColumns = columns.filter(
    ({ role }, index) => index < MAX_LISTED_FEATURE_COUNT || role !== "feature",
  );
  const list = getElement("roles");
  const names = listedColumns.map(({ name }) => name);
  const displayedNames = [...list.children].map((row) => row.title);
  if (JSON.stringify(names) !== JSON.stringify(displayedNames))
    list.replaceChildren(...names.map(createRoleRow));
  for (const [index, { role }] of listedColumns.entries()) {
    // Only the Target menu changes the target, so that no other control can do so unnoticed.
    const isTarget = role === "target";
    const menu = list.children[index].lastChild;
    const entries = (isTarget ? [role] : ROLES).map((name) => [name, capitalize(name)]);
    fillMenu(menu, entries, role);
    menu.disabled = isTarget;
  }
}

function createRoleRow(name) {
  const menu = createElement("select");
  bindRoleMenu(menu, (role) => [name, role]);
  const text = createElement("span", {}, name);
  return createElement("label", { className: "row", title: name }, text, menu);
}

/**
 * Returns the keys of the state that a change of role affects. A default target is included by
 * name, since it could otherwise change with the roles.
 */
function getAssignment() {
  const { roles, family, ridge } = state;
  return { target: assignRoles(state, displayedColumns).target?.name ?? "", roles, family, ridge };
}

/** Returns `assignment` after the column `name` takes `role`. */
function applyRole(assignment, name, role) {
  const isKept = ([otherName, otherRole]) =>
    otherName !== name && !(otherRole === role && SINGLE_COLUMN_ROLES.includes(role));
  const roles = Object.fromEntries(Object.entries(assignment.roles).filter(isKept));
  if (role !== "target") return { ...assignment, roles: { ...roles, [name]: role } };
  // The family and the ridge were chosen for the previous target.
  return name === assignment.target ? assignment : { target: name, roles, family: "", ridge: "" };
}

export const getDisplayedRole = (name) =>
  displayedColumns.find((column) => column.name === name)?.role;

/** Returns the state changes that apply `rolesByName`, a list of [column name, role]. */
export const getRoleChanges = (rolesByName) =>
  rolesByName.reduce((assignment, entry) => applyRole(assignment, ...entry), getAssignment());

/**
 * Makes `menu` assign the [column name, role] that `parseChoice` returns for its value. An arrow
 * key fires a change for each entry that it passes, so consecutive changes all start from the
 * assignment before the first, and only the last has an effect.
 */
function bindRoleMenu(menu, parseChoice) {
  let initialAssignment;
  let producedState = null;
  menu.onblur = () => {
    producedState = null;
  };
  menu.onchange = () => {
    const replacesEntry = producedState === state;
    if (!replacesEntry) initialAssignment = getAssignment();
    updateState(applyRole(initialAssignment, ...parseChoice(menu.value)), { replacesEntry });
    producedState = state;
  };
}

export function bindColumnControls() {
  bindRoleMenu(getElement("target"), (name) => [name, "target"]);
  getElement("sheet").onchange = ({ target }) =>
    updateState({ sheet: target.value, headerRow: "" });
  getElement("feature").onchange = ({ target }) => updateState({ feature: target.value });
}
