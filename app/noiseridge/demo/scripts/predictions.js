// The section that scores a file of new rows with the displayed model. The file and its options are
// in the state, so the rows are scored again whenever they or the model change.

import { Problem, requestCsv, requestWithCache } from "./api.js";
import { renderSheetMenu } from "./columns.js";
import { bindFileInput } from "./controls.js";
import { createTable, fillMenu, getElement, saveFile } from "./dom.js";
import { loadFile, loadTable, registerFile } from "./files.js";
import { formatCount, formatNumber, formatProportion, formatQuantity } from "./format.js";
import { showPredictionMessages } from "./messages.js";
import { buildFileOptions } from "./settings.js";
import { getNewFileChanges, state, updateState } from "./state.js";

const PREVIEW_ROW_COUNT = 8;
const PREVIEW_FIT_COUNT = 10;

let activeController = null;
let displayedFileId;

const saveButton = getElement("save-predictions");

/** Stops scoring and disables the download, because the displayed model may be out of date. */
export function suspendPredictions() {
  activeController?.abort();
  saveButton.disabled = true;
}

/** Scores the new rows with `model` and shows the outcome. Without a model, hides the section. */
export async function refreshPredictions(model) {
  suspendPredictions();
  getElement("prediction").hidden = !model;
  getElement("prediction-toolbar").hidden = !state.newFile;
  if (!model || !state.newFile) {
    showOutcome("", []);
    return;
  }
  activeController = new AbortController();
  const { signal } = activeController;
  const { newFile, newFileId, newSheet } = state;
  if (newFileId !== displayedFileId) renderFileMenus({ columns: [] });
  displayedFileId = newFileId;
  getElement("prediction").ariaBusy = "true";
  getElement("prediction-summary").textContent = `Scoring ${newFile}…`;
  try {
    await scoreNewRows(model, state, { signal });
  } catch (error) {
    if (signal.aborted) return;
    if (!(error instanceof Problem)) reportError(error);
    if (error.sheets) renderSheetMenu("new-sheet", { sheets: error.sheets, sheet: newSheet });
    showOutcome(`${newFile} was not scored.`, [error]);
  }
}

async function scoreNewRows(model, snapshot, transfer) {
  const file = await loadFile({ file: snapshot.newFile, fileId: snapshot.newFileId });
  const fileOptions = buildFileOptions({
    decimal: snapshot.newDecimal,
    sheet: snapshot.newSheet,
    headerRow: snapshot.newHeaderRow,
    markers: snapshot.newMarkers,
    realLevels: snapshot.newRealLevels,
  });
  const table = await loadTable(file, fileOptions, transfer);
  transfer.signal.throwIfAborted();
  const idName = table.columns.find(({ name }) => name === snapshot.passthrough)?.name;
  renderFileMenus(table, idName);

  const options = {
    ...fileOptions,
    sheet: table.sheet ?? undefined,
    passthrough: idName && [idName],
    missing: "drop",
    model,
  };
  const response = await requestWithCache("predict", file, options, transfer);
  transfer.signal.throwIfAborted();
  const notes = [...table.notes, ...response.notes];
  showOutcome(describeOutcome(response, file, table), notes, createPreview(response, model));
  saveButton.onclick = () => savePredictions(file, options, notes);
}

function renderFileMenus(table, idName) {
  renderSheetMenu("new-sheet", table);
  const entries = [["", "None"], ...table.columns.map(({ name }) => [name, name])];
  fillMenu(getElement("passthrough"), entries, idName);
  getElement("new-header-row").placeholder = table.header_row ?? "";
}

function describeOutcome({ predictions }, file, { sheets, sheet }) {
  const scoredCount = predictions.filter(([value]) => value !== null).length;
  const counts = `${formatCount(scoredCount)} of ${formatQuantity(predictions.length, "row")}`;
  const source = sheets.length > 1 ? `, from “${sheet}”, one of its ${sheets.length} sheets` : "";
  const limit =
    predictions.length > PREVIEW_ROW_COUNT ? ` These are the first ${PREVIEW_ROW_COUNT}.` : "";
  return `Scored ${counts} of ${file.name}${source}.${limit}`;
}

/** Returns a table of the first rows: their IDs, their predicted classes and their predictions. */
function createPreview({ names, predictions, labels, passthrough }, { family }) {
  const textColumns = Object.entries(passthrough ?? {});
  if (labels) textColumns.push(["Predicted class", labels]);
  const fitNames = names.slice(0, PREVIEW_FIT_COUNT);
  const formatValue = family === "binomial" ? formatProportion : (value) => formatNumber(value, 6);
  const header = [
    "Row",
    ...textColumns.map(([name]) => name),
    ...fitNames.map((name) => (labels ? `P(${name})` : `Predicted ${name}`)),
  ];
  const rows = predictions
    .slice(0, PREVIEW_ROW_COUNT)
    .map((values, row) => [
      String(row + 1),
      ...textColumns.map(([, texts]) => texts[row] ?? ""),
      ...values
        .slice(0, PREVIEW_FIT_COUNT)
        .map((value) => (value === null ? "none" : formatValue(value))),
    ]);
  return createTable(header, rows);
}

/** Replaces the displayed outcome. The download is offered only with a `preview`. */
function showOutcome(summary, entries, preview = "") {
  getElement("prediction").ariaBusy = "false";
  getElement("prediction-summary").textContent = summary;
  showPredictionMessages(entries);
  getElement("preview").replaceChildren(preview);
  saveButton.hidden = !preview;
  saveButton.disabled = false;
}

/** Saves all predictions as CSV. A later change of the state does not abort the request. */
async function savePredictions(file, options, notes) {
  const fileName = `${file.name.replace(/\.[^.]*$/, "")}-predictions.csv`;
  try {
    saveFile(await requestCsv("predict", file, options, {}), fileName);
    showPredictionMessages(notes);
  } catch (error) {
    if (!(error instanceof Problem)) throw error;
    error.retry = () => savePredictions(file, options, notes);
    showPredictionMessages([error, ...notes]);
  }
}

export function bindPredictionControls() {
  bindFileInput(getElement("prediction"), (file) =>
    updateState(getNewFileChanges(file.name, registerFile(file))),
  );
  getElement("new-sheet").onchange = ({ target }) =>
    updateState({ newSheet: target.value, newHeaderRow: "" });
}
