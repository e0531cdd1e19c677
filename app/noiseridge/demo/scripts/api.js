// Requests to the public API, and the equivalent curl commands.

/**
 * A Problem is an error built from a problem document. Like a note, it has `code`, `message`,
 * `options`, `columns` and `suggested_options`. Its `location` holds the `pointer`, `column` and `line` of the first
 * error.
 */
export class Problem extends Error {
  constructor({ detail, code, errors = [], options = [], columns = [], suggested_options }) {
    super(detail);
    Object.assign(this, { code, options, columns, suggested_options, location: errors[0] ?? {} });
  }
}

const MAX_CACHE_ENTRY_COUNT = 10;

// The most recently used entry is first.
let cacheEntries = [];

const resolveUrl = (path) => new URL(path, document.baseURI).href;

function createConnectionProblem(status) {
  const cause = status
    ? `Something other than the service responded, with status ${status}.`
    : "The service did not respond.";
  return new Problem({ code: "no_response", detail: `${cause} Check that it is running.` });
}

/**
 * Returns the static file at `path` as a Blob. An HTML response is taken for a proxy's error page.
 */
export async function downloadFile(path, signal) {
  const response = await fetch(resolveUrl(path), { signal }).catch(() => null);
  const isData = response?.ok && !response.headers.get("content-type")?.includes("html");
  const blob = isData && (await response.blob().catch(() => null));
  if (!blob) throw createConnectionProblem(response?.status);
  return blob;
}

/** Returns the finished XMLHttpRequest. Unlike fetch, it can report the progress of an upload. */
function postForm(route, form, { signal, onProgress }) {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open("POST", resolveUrl(route));
    request.responseType = "blob";
    request.upload.onprogress = (event) => onProgress?.(event.loaded / event.total);
    request.onloadend = () => resolve(request);
    signal?.addEventListener("abort", () => request.abort());
    request.send(form);
  });
}

/**
 * Returns the finished request if its response has `expectedType`, and otherwise throws a Problem.
 */
async function uploadFile(route, expectedType, file, options, transfer) {
  const form = new FormData();
  form.append("options", JSON.stringify(options));
  form.append("file", file);
  const request = await postForm(route, form, transfer);
  const contentType = request.getResponseHeader("content-type") ?? "";
  if (contentType.includes("problem+json"))
    throw new Problem(JSON.parse(await request.response.text()));
  if (request.status === 200 && contentType.includes(expectedType)) return request;

  // Chromium cannot read a file that has changed since it was chosen. Firefox sends it with its
  // old length, which is invalid HTTP and gets status 400.
  const isReadable = await file
    .slice(-1)
    .arrayBuffer()
    .then(
      () => true,
      () => false,
    );
  if (isReadable && request.status !== 400) throw createConnectionProblem(request.status);
  const detail = `“${file.name}” has changed or moved since you chose it. Choose it again.`;
  throw new Problem({ code: "file_unavailable", detail });
}

/**
 * Runs `operation` on `file`, and returns the parsed response. `transfer` holds an optional abort
 * `signal` and an optional `onProgress`, which is called with the proportion uploaded.
 */
export async function requestJson(operation, file, options, transfer) {
  const request = await uploadFile(`v1/${operation}/upload`, "json", file, options, transfer);
  return JSON.parse(await request.response.text());
}

/** Runs `operation` as `requestJson` does, and returns the CSV table as a Blob. */
export async function requestCsv(operation, file, options, transfer) {
  const request = await uploadFile(`v1/${operation}/upload/csv`, "csv", file, options, transfer);
  return request.response;
}

/** Returns what `requestJson` does. Recent responses are reused: many changes only redraw them. */
export async function requestWithCache(operation, file, options, transfer) {
  const key = JSON.stringify([operation, options]);
  const entry = cacheEntries.find((cached) => cached.file === file && cached.key === key) ?? {
    file,
    key,
    response: await requestJson(operation, file, options, transfer),
  };
  const otherEntries = cacheEntries.filter((cached) => cached !== entry);
  cacheEntries = [entry, ...otherEntries].slice(0, MAX_CACHE_ENTRY_COUNT);
  return entry.response;
}

const quoteForShell = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/**
 * Returns a curl command for each [operation, options] in `requests`. An example is piped in
 * rather than saved, so that it cannot overwrite a file of the same name.
 */
export function formatCurlCommands(requests, file, isExample) {
  const pipe = isExample ? `curl -s ${resolveUrl(`examples/${file.name}`)} |\n  ` : "";
  const escapedName = file.name.replace(/["\\]/g, "\\$&");
  const filePart = quoteForShell(isExample ? "file=@-" : `file=@"${escapedName}"`);
  const commands = requests.map(([operation, options]) => {
    const url = resolveUrl(`v1/${operation}/upload`);
    const optionsPart = quoteForShell(`options=${JSON.stringify(options)}`);
    return `${pipe}curl ${url} -F ${filePart} \\\n  --form-string ${optionsPart}`;
  });
  return commands.join("\n");
}
