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
// The label of an unnamed index column. Its name in the API is empty, as is the value of "None".
const INDEX_LABEL = "(row names)";

let activeController = null;
let displayedFileId;

const saveButton = getElement("save-predictions");

const hasIntervals = (model) => Boolean(model.residual_quantiles);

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
  getElement("interval-row").hidden = !hasIntervals(model);
  activeController = new AbortController();
  const { signal } = activeController;
  const { newFile, newFileId } = state;
  if (newFileId !== displayedFileId) renderFileMenus({ columns: [] });
  displayedFileId = newFileId;
  getElement("prediction").ariaBusy = "true";
  getElement("prediction-summary").textContent = `Scoring ${newFile}…`;
  try {
    await scoreNewRows(model, state, { signal });
  } catch (error) {
    if (signal.aborted) return;
    if (!(error instanceof Problem)) reportError(error);
    if (error.workbook) renderSheetMenu("new-sheet", error.workbook);
    showOutcome(`${newFile} was not scored.`, [error]);
  }
}

async function scoreNewRows(model, snapshot, transfer) {
  const file = await loadFile({ file: snapshot.newFile, fileId: snapshot.newFileId });
  const fileOptions = buildFileOptions({
    encoding: snapshot.newEncoding,
    decimal: snapshot.newDecimal,
    sheet: snapshot.newSheet,
    headerRow: snapshot.newHeaderRow,
    markers: snapshot.newMarkers,
    realLevels: snapshot.newRealLevels,
  });
  const features = model.columns ?? model.feature_names;
  const table = await loadTable(file, { ...fileOptions, features }, transfer);
  transfer.signal.throwIfAborted();
  const idName = listIdColumns(table).get(snapshot.passthrough);
  renderFileMenus(table);

  const options = {
    ...fileOptions,
    sheet: table.sheet ?? undefined,
    passthrough: idName === undefined ? undefined : [idName],
    missing: "drop",
    interval: (hasIntervals(model) && Number(snapshot.interval)) || undefined,
    model,
  };
  const response = await requestWithCache("predict", file, options, transfer);
  transfer.signal.throwIfAborted();
  const notes = [...table.notes, ...response.notes];
  showOutcome(describeOutcome(response, file, table), notes, createPreview(response, model));
  saveButton.onclick = () => savePredictions(file, options, notes);
}

/** Returns a map from the label of each column of `table` to its name in `passthrough`. */
function listIdColumns({ columns, has_unnamed_index: hasIndex }) {
  const entries = columns.map(({ name }) => [name, name]);
  return new Map(hasIndex ? [[INDEX_LABEL, ""], ...entries] : entries);
}

function renderFileMenus(table) {
  renderSheetMenu("new-sheet", table);
  const labels = [...listIdColumns(table).keys()];
  const entries = [["", "None"], ...labels.map((label) => [label, label])];
  fillMenu(
    getElement("passthrough"),
    entries,
    labels.includes(state.passthrough) ? state.passthrough : "",
  );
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

/** Returns a table of the first rows: their IDs, predicted classes, predictions and intervals. */
function createPreview({ names, predictions, labels, passthrough, lower, upper }, { family }) {
  const formatValue = family === "binomial" ? formatProportion : (value) => formatNumber(value, 6);
  const formatFit = (rows, fitIndex) =>
    rows
      .slice(0, PREVIEW_ROW_COUNT)
      .map((values) => (values[fitIndex] === null ? "none" : formatValue(values[fitIndex])));
  // Each column is [title, texts].
  const columns = Object.entries(passthrough ?? {}).map(([name, texts]) => [
    name || INDEX_LABEL,
    texts,
  ]);
  if (labels) columns.push(["Predicted class", labels]);
  for (const [fitIndex, name] of names.slice(0, PREVIEW_FIT_COUNT).entries())
    columns.push([labels ? `P(${name})` : `Predicted ${name}`, formatFit(predictions, fitIndex)]);
  if (lower) columns.push(["Lower", formatFit(lower, 0)], ["Upper", formatFit(upper, 0)]);
  const rows = predictions
    .slice(0, PREVIEW_ROW_COUNT)
    .map((_, row) => [String(row + 1), ...columns.map(([, texts]) => texts[row] ?? "")]);
  return createTable(["Row", ...columns.map(([title]) => title)], rows);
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
  const encodings = [...getElement("encoding").options].map(({ value, text }) => [value, text]);
  fillMenu(getElement("new-encoding"), encodings);
  bindFileInput(getElement("prediction"), (file) =>
    updateState(getNewFileChanges(file.name, registerFile(file))),
  );
  getElement("new-sheet").onchange = ({ target }) =>
    updateState({ newSheet: target.value, newHeaderRow: "" });
}
