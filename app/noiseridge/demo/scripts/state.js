// The page's only state. Controls update it, and the requests and the view are derived from it.
// It is stored in the URL fragment, which is never sent to a server. Its keys are the parameter
// names of shared links, so renaming one breaks those links.

import { EXAMPLES } from "./examples.js";

// These keys belong to the file of new rows, which has reading options of its own.
const NEW_ROWS_DEFAULTS = {
  newFile: "",
  newFileId: "",
  newEncoding: "",
  newDecimal: "",
  newSheet: "",
  newHeaderRow: "",
  newMarkers: "",
  newRealLevels: "",
  passthrough: "",
};
// These keys belong to one data set, and are reset when another is chosen.
const DATASET_DEFAULTS = {
  ...NEW_ROWS_DEFAULTS,
  example: "",
  file: "",
  fileId: "",
  target: "",
  roles: {},
  savedLevels: {}, // The last `level` of each parameter, such as "rate", that has been in use.
  legend: {}, // "show" or "hide" for each series that the user has toggled.
  heldOut: "", // The value that marks a held-out row.
  missing: "error",
  markers: "", // The `missing_values` option, as a delimited list.
  realLevels: "", // The `not_missing` option, as a delimited list.
  weightKind: "",
  encoding: "",
  decimal: "",
  sheet: "",
  headerRow: "",
  feature: "",
  reliability: "0.8",
  components: "3",
  family: "",
  ridge: "",
  regularization: "",
  method: "",
  rule: "best",
  interval: "", // The coverage of prediction intervals.
};
const DEFAULT_LEVELS = { rate: "0.3", sigma: "0.5", scale: "1" };
const DEFAULTS = {
  ...DATASET_DEFAULTS,
  view: "equivalence",
  kind: "dropout",
  level: DEFAULT_LEVELS.rate,
  jitter: "",
  scaling: "",
  copies: "",
};
// These keys hold objects. Each entry is one parameter, of the form "value:name".
const PARAMETERS_BY_OBJECT_KEY = { roles: "role", legend: "legend", savedLevels: "saved" };
const DEFAULT_EXAMPLE = "wine";
const HISTORY_MERGE_INTERVAL_MS = 1000;

export let state = parseFragment();
let notifyListener;
let previousUpdate = { keys: "", time: 0 };

/** Returns the state that supplies each key that is absent from `parameters`. */
function chooseBaseState(parameters) {
  const example = parameters.get("example");
  const isExample = Object.hasOwn(EXAMPLES, example);
  // A link that the page wrote has a `file` or a `target`, and every key that is not a default.
  if (parameters.get("file")) return DEFAULTS;
  if (isExample && parameters.has("target")) return { ...DEFAULTS, example };
  return { ...DEFAULTS, ...getExampleChanges(isExample ? example : DEFAULT_EXAMPLE) };
}

function parseFragment() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const base = chooseBaseState(parameters);
  const parsed = Object.fromEntries(
    Object.entries(base).map(([key, value]) => [key, parameters.get(key) ?? value]),
  );
  for (const [key, parameter] of Object.entries(PARAMETERS_BY_OBJECT_KEY)) {
    // A name may itself contain colons.
    const entries = parameters.getAll(parameter).map((pair) => pair.split(/:(.*)/s, 2).reverse());
    parsed[key] = { ...base[key], ...Object.fromEntries(entries) };
  }
  return resolveNoiseKind({ ...parsed, example: base.example });
}

function formatFragment(values) {
  const entries = Object.entries(values).flatMap(([key, value]) => {
    const parameter = PARAMETERS_BY_OBJECT_KEY[key];
    if (parameter)
      return Object.entries(value).map(([name, item]) => [parameter, `${item}:${name}`]);
    return value !== DEFAULTS[key] || key === "target" ? [[key, value]] : [];
  });
  return `#${new URLSearchParams(entries)}`;
}

/** Returns `values`, with the default noise in place of empirical noise that has no samples. */
function resolveNoiseKind(values) {
  if (values.kind !== "empirical" || EXAMPLES[values.example]?.noiseSamples) return values;
  return { ...values, kind: DEFAULTS.kind, level: DEFAULTS.level };
}

/**
 * Merges `changes` into the state and notifies the listener. It adds no history entry if nothing
 * changes, if `replacesEntry`, or for rapid changes to the same keys, as from a slider.
 */
export function updateState(changes, { replacesEntry = false } = {}) {
  const previousFragment = formatFragment(state);
  state = resolveNoiseKind({ ...state, ...changes });
  const fragment = formatFragment(state);
  const update = { keys: Object.keys(changes).join(), time: performance.now() };
  const isNavigation = "example" in changes || "view" in changes;
  const isRepeat =
    update.keys === previousUpdate.keys &&
    update.time - previousUpdate.time < HISTORY_MERGE_INTERVAL_MS;
  if (fragment !== previousFragment) {
    if (replacesEntry || (isRepeat && !isNavigation)) history.replaceState(null, "", fragment);
    else history.pushState(null, "", fragment);
    previousUpdate = update;
  }
  notifyListener();
}

/** Calls `listener` now, and again after every update or history navigation. */
export function subscribeToState(listener) {
  notifyListener = listener;
  window.onpopstate = () => {
    state = parseFragment();
    notifyListener();
  };
  notifyListener();
}

/** Returns the name of the parameter that holds the level of a noise `kind`. */
export const getLevelName = (kind) => ({ dropout: "rate", empirical: "scale" })[kind] ?? "sigma";

/** Returns the state changes that select a noise `kind`. Each parameter keeps its own level. */
export function getKindChanges(kind) {
  const savedLevels = { ...state.savedLevels, [getLevelName(state.kind)]: state.level };
  return { kind, savedLevels, level: { ...DEFAULT_LEVELS, ...savedLevels }[getLevelName(kind)] };
}

/** Returns the state changes that select `example`. */
export function getExampleChanges(example) {
  return { ...DATASET_DEFAULTS, example, jitter: "", ...EXAMPLES[example].state };
}

/**
 * Returns the state changes that select a user's file. A file with the current name keeps its
 * settings, since it is usually chosen again after an edit or a reload.
 */
export function getFileChanges(fileName, fileId) {
  if (fileName === state.file) return { fileId };
  const view = state.view === "train" ? "train" : DEFAULTS.view;
  return { ...DATASET_DEFAULTS, file: fileName, fileId, view };
}

/** Returns the state changes that select a file of new rows, like `getFileChanges`. */
export function getNewFileChanges(newFile, newFileId) {
  if (newFile === state.newFile) return { newFileId };
  return { ...NEW_ROWS_DEFAULTS, passthrough: state.passthrough, newFile, newFileId };
}
