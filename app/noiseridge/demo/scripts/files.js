// The files that the state refers to, which are the user's own and the examples, and their columns.

import { downloadFile, Problem, requestWithCache } from "./api.js";
import { EXAMPLES } from "./examples.js";

const userFilesById = new Map();
const exampleFilesByName = new Map();

/** Keeps `file` in memory, and returns the `fileId` by which the state refers to it. */
export function registerFile(file) {
  const fileId = Date.now().toString(36) + userFilesById.size;
  userFilesById.set(fileId, file);
  return fileId;
}

/** Returns the File that a state refers to. An example is downloaded on first use. */
export async function loadFile({ example, file: fileName, fileId }, signal) {
  if (example) return loadExample(`${example}.csv`, signal);
  if (!userFilesById.has(fileId)) {
    const detail = `Choose “${fileName}” again: the page keeps your settings, but never the file.`;
    throw new Problem({ code: "file_unavailable", detail });
  }
  return userFilesById.get(fileId);
}

/**
 * Returns the response of `columns` for `file`, with `notes` added. If `options.sheet` no longer
 * exists, the default sheet is read. If a sheet cannot be read, the Problem has a `workbook`,
 * which holds that `sheet` and all `sheets`.
 */
export async function loadTable(file, options, transfer) {
  const requestColumns = (changes) =>
    requestWithCache("columns", file, { ...options, ...changes }, transfer);
  try {
    const table = await requestColumns();
    // For a default sheet with an invalid header, the service lists the sheets and no columns.
    if (!table.columns.length && table.sheet && !options.sheet)
      return loadTable(file, { ...options, sheet: table.sheet }, transfer);
    return { notes: [], ...table };
  } catch (error) {
    if (!options.sheet) throw error;
    transfer.signal.throwIfAborted();
    const { sheets } = await requestColumns({
      sheet: undefined,
      header_row: undefined,
      target: undefined,
    });
    if (sheets.includes(options.sheet))
      throw Object.assign(error, { workbook: { sheets, sheet: options.sheet } });
    const message = `The file has no sheet “${options.sheet}”, so its default table was read.`;
    const notes = [{ code: "unknown_sheet", message }];
    return { ...(await loadTable(file, { ...options, sheet: undefined }, transfer)), notes };
  }
}

/** Returns the `samples` and `feature_names` of the empirical noise of `example`, or null. */
export async function loadNoiseSamples(example, transfer) {
  const fileName = EXAMPLES[example]?.noiseSamples;
  if (!fileName) return null;
  const { columns } = await loadTable(await loadExample(fileName, transfer.signal), {}, transfer);
  return {
    feature_names: columns.map(({ name }) => name),
    samples: columns[0].values.map((_, row) => columns.map(({ values }) => values[row])),
  };
}

async function loadExample(fileName, signal) {
  if (!exampleFilesByName.has(fileName)) {
    const blob = await downloadFile(`examples/${fileName}`, signal);
    exampleFilesByName.set(fileName, new File([blob], fileName));
  }
  return exampleFilesByName.get(fileName);
}
