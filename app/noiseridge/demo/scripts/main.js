// On every state change, this module renders the controls, sends the current view's requests and
// draws the responses.
//
// A view is an object with these members, of which the last two are optional:
// - `title` is the label of its tab.
// - `listControls(state)` returns the names of the noise controls and toolbars that it uses.
// - `buildRequests(settings)` returns a list of [operation, options].
// - `render(responses, settings)` returns a `summary` (a list of text and nodes) and `charts`. It
//   may add a `report` element, a `model` that scores new rows, `notes` that replace those of the
//   responses, and `actions`, which are elements that are valid only for those responses.
// - `getUnsupportedReason(settings)` returns a summary of why it cannot show this data, or null.
// - `getFallbackSettings(error, settings)` returns settings to try after that error, or null.

import { formatCurlCommands, Problem, requestWithCache } from "./api.js";
import { drawCharts, redrawCharts } from "./charts/figures.js";
import { bindColumnControls, renderColumnControls, renderSheetMenu } from "./columns.js";
import { bindControls, renderControls, showViewControls } from "./controls.js";
import { copyText, getElement } from "./dom.js";
import { loadFile, loadNoiseSamples, loadTable } from "./files.js";
import { formatQuantity } from "./format.js";
import { showMessages } from "./messages.js";
import { bindPredictionControls, refreshPredictions, suspendPredictions } from "./predictions.js";
import { startProgress, stopProgress } from "./progress.js";
import { assignRoles, buildFileOptions, buildSettings, listColumnNotes } from "./settings.js";
import { getLevelName, state, subscribeToState, updateState } from "./state.js";
import { createTabs, markSelectedTab } from "./tabs.js";
import components from "./views/components.js";
import level from "./views/level.js";
import measurement from "./views/measurement.js";
import penalty from "./views/penalty.js";
import train from "./views/train.js";

const VIEWS = { equivalence: penalty, train, level, components, measurement };

// A refresh that is younger than this may finish before the next starts, so that the charts follow
// a moving slider. An older one is aborted.
const ABORT_AFTER_MS = 400;

let activeRefresh = null;
let displayedKeys = {};
let displayedModel = {};

function handleStateChange() {
  const viewName = Object.hasOwn(VIEWS, state.view) ? state.view : "equivalence";
  const view = VIEWS[viewName];
  // The displayed sheets remain valid while `file` is unchanged, and the columns while `table` is.
  // The displayed result remains relevant while `analysis` is unchanged.
  const file = JSON.stringify([state.example, state.fileId]);
  const table = JSON.stringify([file, buildFileOptions(state)]);
  const analysis = JSON.stringify([
    table,
    state.view,
    state.target,
    state.roles,
    state.kind,
    state.family,
  ]);
  const isSameAnalysis = analysis === displayedKeys.analysis;
  if (file !== displayedKeys.file) renderSheetMenu("sheet", null);
  if (table !== displayedKeys.table) renderColumnControls(null);
  if (!isSameAnalysis) clearResult([]);
  displayedKeys = { file, table, analysis };

  getElement("actions").replaceChildren();
  suspendPredictions();
  markSelectedTab(viewName);
  renderControls();
  showViewControls(view, displayedModel);
  const isRefreshRecent =
    activeRefresh && performance.now() - activeRefresh.startTime < ABORT_AFTER_MS;
  if (isRefreshRecent && isSameAnalysis) activeRefresh.isStale = true;
  else refreshView(view);
}

/** Aborts the active refresh, then shows the result or the error for the current state. */
async function refreshView(view) {
  activeRefresh?.controller.abort();
  const refresh = {
    controller: new AbortController(),
    startTime: performance.now(),
    isStale: false,
  };
  activeRefresh = refresh;
  try {
    await loadResult(view, state, {
      signal: refresh.controller.signal,
      onProgress: startProgress(),
    });
  } catch (error) {
    if (activeRefresh !== refresh) return;
    if (!(error instanceof Problem)) reportError(error);
    if (error.workbook) renderSheetMenu("sheet", error.workbook);
    clearResult(["There is no result yet: see the message marked in orange."]);
    showMessages([error]);
  }
  if (activeRefresh !== refresh) return;
  activeRefresh = null;
  if (refresh.isStale) refreshView(view);
  else stopProgress();
}

/** Returns the settings of `snapshot` for `file`, with the notes on reading it, and shows them. */
async function loadSettings(file, snapshot, transfer) {
  const fileOptions = buildFileOptions(snapshot);
  const preview = await loadTable(file, fileOptions, transfer);
  const noiseSamples = await loadNoiseSamples(snapshot.example, transfer);
  transfer.signal.throwIfAborted();
  renderSheetMenu("sheet", preview);
  const { target } = assignRoles(snapshot, preview.columns);
  let table = preview;
  try {
    const options = { ...fileOptions, sheet: preview.sheet ?? undefined, target: target?.name };
    if (target) table = await loadTable(file, options, transfer);
  } catch (error) {
    // The menus are needed to choose another target.
    transfer.signal.throwIfAborted();
    renderColumnControls(buildSettings(snapshot, preview, file.size, noiseSamples), preview);
    throw error;
  }
  transfer.signal.throwIfAborted();
  const settings = buildSettings(snapshot, table, file.size, noiseSamples);
  renderColumnControls(settings, table);
  const notes = [...preview.notes, ...listColumnNotes(snapshot, settings)];
  return { settings, notes };
}

/**
 * Sends the requests of `view` for `snapshot`, the state when the refresh began, and renders them.
 */
async function loadResult(view, snapshot, transfer) {
  const file = await loadFile(snapshot, transfer.signal);
  const { settings, notes } = await loadSettings(file, snapshot, transfer);
  displayedModel = { family: settings.family, classCount: settings.classCount };
  showViewControls(view, displayedModel);
  const reason = describeMissingInput(view, settings) ?? view.getUnsupportedReason?.(settings);
  if (reason) {
    clearResult(reason);
    showMessages(notes);
    return;
  }

  const { requests, responses } = await sendRequests(view, file, settings, transfer);
  transfer.signal.throwIfAborted();

  const result = view.render(responses, settings);
  const { summary, charts, report = "", model, actions = [] } = result;
  const rows = formatQuantity(responses[0].dataset.rows, "row");
  const introduction = `Predicting ${settings.target.name} from ${rows}. `;
  getElement("summary").replaceChildren(introduction, ...summary);
  getElement("report").replaceChildren(report);
  if (snapshot === state) {
    getElement("actions").replaceChildren(...actions);
    refreshPredictions(model);
  }
  getElement("curl").textContent = formatCurlCommands(requests, file, Boolean(snapshot.example));
  getElement("request").hidden = false;
  showMessages([...notes, ...(result.notes ?? responses.flatMap((response) => response.notes))]);
  drawCharts(charts);
}

/** Returns the `requests` of `view` that succeeded, and their `responses`. */
async function sendRequests(view, file, settings, transfer) {
  const requests = view
    .buildRequests(settings)
    .map(([operation, options]) => [operation, { ...settings.options, ...options }]);
  try {
    const responses = await Promise.all(
      requests.map(([operation, options]) => requestWithCache(operation, file, options, transfer)),
    );
    return { requests, responses };
  } catch (error) {
    const fallbackSettings = view.getFallbackSettings?.(error, settings);
    if (!fallbackSettings) throw error;
    return sendRequests(view, file, fallbackSettings, transfer);
  }
}

function describeMissingInput(view, settings) {
  if (!settings.target) return ["No column can be the target. Check the sheet and the header row."];
  const needsLevel = settings.level === "" && view.listControls(settings).includes("level");
  return needsLevel ? [`Enter a ${getLevelName(settings.kind)}.`] : null;
}

function clearResult(summary) {
  getElement("summary").replaceChildren(...summary);
  getElement("report").replaceChildren();
  refreshPredictions(null);
  getElement("request").hidden = true;
  showMessages([]);
  drawCharts([]);
}

createTabs(VIEWS, (view) => updateState({ view }));
bindControls();
bindColumnControls();
bindPredictionControls();
getElement("open-training").onclick = () => {
  updateState({ view: "train" });
  getElement("tab-train").focus();
};
getElement("copy").onclick = ({ target }) => copyText(getElement("curl"), target);
matchMedia("(prefers-color-scheme: dark)").onchange = redrawCharts;
window.onresize = redrawCharts;
subscribeToState(handleStateChange);
