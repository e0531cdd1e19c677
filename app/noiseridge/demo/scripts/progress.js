// The progress indicator of the running request.

import { getElement } from "./dom.js";

// The indicator would only flicker for a request that is faster than this.
const DISPLAY_DELAY_MS = 200;

let displayTimer;

/** Marks the panel as busy, and returns a callback that takes the proportion uploaded so far. */
export function startProgress() {
  clearTimeout(displayTimer);
  displayTimer = setTimeout(() => (getElement("progress").hidden = false), DISPLAY_DELAY_MS);
  getElement("panel").ariaBusy = "true";
  const bar = getElement("progress").firstChild;
  return (proportion) => {
    if (proportion < 1) {
      getElement("stage").textContent = `Uploading ${Math.round(100 * proportion)}%`;
      bar.value = proportion;
    } else {
      getElement("stage").textContent = "Computing";
      bar.removeAttribute("value");
    }
  };
}

export function stopProgress() {
  clearTimeout(displayTimer);
  getElement("progress").hidden = true;
  getElement("panel").ariaBusy = "false";
}
