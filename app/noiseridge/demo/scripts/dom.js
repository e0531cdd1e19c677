// DOM helpers. Elements receive text and never markup, so a column name cannot inject HTML.

const OBJECT_URL_LIFETIME_MS = 60_000;
const COPY_STATUS_DURATION_MS = 2500;

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export const createBold = (text, className = "") => createElement("b", { className }, text);

export const createButton = (label, onclick, className = "") =>
  createElement("button", { type: "button", className, onclick }, label);

/** Returns a table with the column titles in `header`. Each of `rows` is a list of strings. */
export function createTable(header, rows) {
  const createRow = (tag, values) =>
    createElement("tr", {}, ...values.map((value) => createElement(tag, {}, value)));
  const head = createElement("thead", {}, createRow("th", header));
  const body = createElement("tbody", {}, ...rows.map((row) => createRow("td", row)));
  return createElement("table", {}, head, body);
}

/** Sets the options of `menu` to `entries`, a list of [value, text], unless it already has them. */
export function fillMenu(menu, entries, selectedValue) {
  const displayedEntries = [...menu.options].map((option) => [option.value, option.textContent]);
  if (JSON.stringify(displayedEntries) !== JSON.stringify(entries))
    menu.replaceChildren(...entries.map(([value, text]) => new Option(text, value)));
  menu.value = selectedValue ?? "";
}

/** Returns the current theme's value of the CSS variable `--name`. */
export const getColor = (name) =>
  getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

export const getFontFamily = () => getComputedStyle(document.body).fontFamily;

/** Starts a browser download of `blob`. */
export function saveFile(blob, fileName) {
  const href = URL.createObjectURL(blob);
  createElement("a", { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), OBJECT_URL_LIFETIME_MS);
}

/** Copies the text of `element`, and reports the outcome beside `button`. */
export async function copyText(element, button) {
  // The clipboard API requires HTTPS. Without it, the user can copy the selection.
  getSelection().selectAllChildren(element);
  const status = createElement("span", { className: "copy-status", role: "status" });
  if (button.nextElementSibling?.matches(".copy-status")) button.nextElementSibling.remove();
  button.after(status);
  try {
    await navigator.clipboard.writeText(element.textContent);
    status.textContent = "Copied";
  } catch {
    status.textContent = "Selected: copy it with your keyboard or menu";
  }
  setTimeout(() => status.remove(), COPY_STATUS_DURATION_MS);
}
