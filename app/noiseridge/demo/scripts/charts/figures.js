// The figures of the current view. Each holds a chart with its title, legend and download buttons.
//
// In addition to the fields that plot.js describes, a chart may be `wide`, and a series may have
// `hiddenByDefault` and `omitFromLegend`.

import { createElement, getElement, saveFile } from "../dom.js";
import { state, updateState } from "../state.js";
import { exportCsv, exportPng } from "./export.js";
import { shortenLabels } from "./labels.js";
import { renderChart } from "./plot.js";

const CHART_HEIGHT = 420; // This must equal the height of .plot in demo.css.
const MAX_LEGEND_LABEL_LENGTH = 24;

let currentCharts = [];

function getLegendSeries({ series }) {
  return series.length > 1 ? series.filter(({ omitFromLegend }) => !omitFromLegend) : [];
}

/** Returns whether `series` of `chart` is drawn. One with no legend entry cannot be hidden. */
function isVisible(series, chart) {
  if (!getLegendSeries(chart).includes(series)) return true;
  if (!Object.hasOwn(state.legend, series.name)) return !series.hiddenByDefault;
  return state.legend[series.name] === "show";
}

const listVisibleSeries = (chart) => chart.series.filter((series) => isVisible(series, chart));

/** Replaces the page's figures with one for each of `charts`. */
export function drawCharts(charts) {
  currentCharts = charts;
  // A click on a legend replaces the figures, which must not move the keyboard focus.
  const listButtons = () => [...getElement("figures").querySelectorAll("button")];
  const focusedIndex = listButtons().indexOf(document.activeElement);
  getElement("figures").replaceChildren(...charts.map(createFigure));
  listButtons()[focusedIndex]?.focus({ preventScroll: true });
  redrawCharts();
}

/** Renders the current charts again, for the current width, theme and visible series. */
export function redrawCharts() {
  const containers = [...getElement("figures").querySelectorAll(".plot")];
  const widths = containers.map((container) => container.clientWidth);
  currentCharts.forEach((chart, index) => {
    const svg = renderChart(chart, listVisibleSeries(chart), widths[index], CHART_HEIGHT);
    containers[index].replaceChildren(svg);
  });
}

function createDownloadButton(chart, format, createBlob) {
  const fileName = `${chart.title.replace(/\W+/g, "-")}.${format}`.toLowerCase();
  const onclick = async () => saveFile(await createBlob(), fileName);
  return createElement("button", { ariaLabel: `Download as ${format}`, onclick }, format);
}

function createFigure(chart) {
  const container = createElement("div", {
    className: "plot",
    role: "img",
    ariaLabel: chart.title,
  });
  const legendSeries = getLegendSeries(chart);
  const createPng = () =>
    exportPng(
      container.firstChild,
      chart.title,
      legendSeries.filter((series) => isVisible(series, chart)),
    );
  const caption = createElement(
    "figcaption",
    {},
    createElement("span", {}, chart.title),
    createDownloadButton(chart, "PNG", createPng),
    createDownloadButton(chart, "CSV", () =>
      exportCsv({ ...chart, series: listVisibleSeries(chart) }),
    ),
  );
  const labels = shortenLabels(
    legendSeries.map(({ name }) => name),
    MAX_LEGEND_LABEL_LENGTH,
  );
  const legend = createElement(
    "div",
    { className: "legend" },
    ...legendSeries.map((series, index) =>
      createLegendButton(series, labels[index], isVisible(series, chart)),
    ),
  );
  return createElement(
    "figure",
    { className: chart.wide ? "wide" : "" },
    caption,
    legend,
    container,
  );
}

function createLegendButton({ name, color }, label, isPressed) {
  const swatch = createElement("i");
  swatch.style.background = `var(--${color})`;
  const onclick = () =>
    updateState({ legend: { ...state.legend, [name]: isPressed ? "hide" : "show" } });
  const properties = { ariaPressed: String(isPressed), title: name, onclick };
  return createElement("button", properties, swatch, label);
}
