// The form controls, which display the state and update it. A control with a `data-state`
// attribute is bound to the state key of that name.

import { fillMenu, getElement } from "./dom.js";
import { EXAMPLES } from "./examples.js";
import { registerFile } from "./files.js";
import { capitalize } from "./format.js";
import {
  getExampleChanges,
  getFileChanges,
  getKindChanges,
  getLevelName,
  state,
  updateState,
} from "./state.js";

const MAX_SLIDER_POSITION = 100;
const MAX_SLIDER_RATE = 0.95;
const MAX_SLIDER_SIGMA = 3;
const MAX_INPUT_RATE = 0.9999;
const WIDE_LAYOUT_QUERY = "(width > 820px)"; // This must match the breakpoint in demo.css.

const boundControls = [...document.querySelectorAll("[data-state]")];

const isDropout = () => state.kind === "dropout";
const getMaxSliderLevel = () => (isDropout() ? MAX_SLIDER_RATE : MAX_SLIDER_SIGMA);

/** Returns the noise level as a string. The scale is quadratic, for finer steps at low levels. */
function convertPositionToLevel(position) {
  const level = getMaxSliderLevel() * (position / MAX_SLIDER_POSITION) ** 2;
  return String(Number(level.toPrecision(2)));
}

function convertLevelToPosition(level) {
  return MAX_SLIDER_POSITION * Math.sqrt(Math.max(level, 0) / getMaxSliderLevel());
}

/** Sets the controls that depend only on the state to its values. */
export function renderControls() {
  for (const control of boundControls) {
    const value = state[control.dataset.state];
    if (control.type === "radio") control.checked = control.value === value;
    else if (control.value !== value) control.value = value;
  }
  getElement("reliability-output").value = state.reliability;
  renderLevelControls();
  renderExampleMenu();
}

/** Hides the controls that `view` does not use for `model`, which has `family` and `classCount`. */
export function showViewControls(view, model) {
  const controlNames = view.listControls({ ...state, ...model });
  for (const name of ["kind", "level", "ridge", "copies"])
    getElement(`${name}-row`).hidden = !controlNames.includes(name);
  getElement("slider").hidden = !controlNames.includes("level");
  getElement("jitter-row").hidden = !(controlNames.includes("jitter") && isDropout());
  getElement("empirical-kind").hidden = !EXAMPLES[state.example]?.noiseSamples;
  for (const toolbar of getElement("toolbars").children)
    toolbar.hidden = !controlNames.includes(toolbar.id);
}

function renderLevelControls() {
  getElement("level-name").textContent = capitalize(getLevelName(state.kind));
  getElement("level").max = isDropout() ? MAX_INPUT_RATE : "";
  const slider = getElement("slider");
  if (convertPositionToLevel(slider.value) !== state.level)
    slider.value = convertLevelToPosition(state.level);
  slider.ariaValueText = state.level;
}

function renderExampleMenu() {
  const entries = Object.entries(EXAMPLES).map(([name, { title }]) => [name, title]);
  if (!state.example) entries.push(["", state.file]);
  fillMenu(getElement("example"), entries, state.example);
  getElement("example-description").textContent =
    EXAMPLES[state.example]?.description ??
    "Choose the target, and check the roles of the other columns.";
}

function openFile(file) {
  // In one column, the open options would push the result off the screen.
  if (matchMedia(WIDE_LAYOUT_QUERY).matches) getElement("column-options").open = true;
  updateState(getFileChanges(file.name, registerFile(file)));
}

/** Calls `onFile` with each file that is chosen in the file input of `region`, or dropped on it. */
export function bindFileInput(region, onFile) {
  region.querySelector("[type=file]").onchange = (event) => {
    const [file] = event.target.files;
    event.target.value = ""; // Otherwise, choosing the same file again would fire no event.
    if (file) onFile(file);
  };
  region.ondrop = (event) => {
    event.preventDefault();
    if (event.dataTransfer.files.length) onFile(event.dataTransfer.files[0]);
  };
}

function bindStateControl(control) {
  const key = control.dataset.state;
  // Text is incomplete until it is committed, whereas a partly typed number is already usable.
  const eventType = control.dataset.event ?? (control.type === "text" ? "change" : "input");
  control.addEventListener(eventType, () =>
    updateState(key === "kind" ? getKindChanges(control.value) : { [key]: control.value }),
  );
}

/** Opens a file that is dropped anywhere on the page, unless a file input has handled it. */
function bindPageDrop() {
  document.ondragover = (event) => {
    event.preventDefault();
    document.body.classList.add("dragging");
  };
  document.ondragleave = () => document.body.classList.remove("dragging");
  document.ondrop = (event) => {
    document.body.classList.remove("dragging");
    if (!event.defaultPrevented && event.dataTransfer.files.length)
      openFile(event.dataTransfer.files[0]);
    event.preventDefault();
  };
}

/** Attaches the event handlers of the shared controls. */
export function bindControls() {
  boundControls.forEach(bindStateControl);
  getElement("slider").oninput = ({ target }) =>
    updateState({ level: convertPositionToLevel(target.value) });
  getElement("example").onchange = ({ target }) => {
    if (target.value) updateState(getExampleChanges(target.value));
  };
  getElement("controls").onsubmit = (event) => event.preventDefault();
  bindFileInput(getElement("file").parentElement, openFile);
  bindPageDrop();
}
