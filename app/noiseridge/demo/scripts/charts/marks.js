// The SVG elements of one series: a line with its error band, or bars or markers with error bars.

import { getColor } from "../dom.js";
import { formatNumber } from "../format.js";

// A point far outside the plot area is clamped to this many pixels, where it is still clipped.
const MAX_COORDINATE = 1e5;

export function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Returns a path element through `points`, a list of [x, y] in pixels. */
export function createPath(points, attributes, ...children) {
  const d = `M${points.map((point) => point.map((value) => value.toFixed(1))).join("L")}`;
  return createSvgElement("path", { d, ...attributes }, ...children);
}

const createTooltip = (text) => createSvgElement("title", {}, text);
const clampCoordinate = (value) => Math.max(Math.min(value, MAX_COORDINATE), -MAX_COORDINATE);

function drawLine(series, points, toPixels) {
  const traceLine = (errorFactor) =>
    points.map(({ x, y, error }) => toPixels(x, y + errorFactor * error));
  const style = {
    "stroke-width": series.translucent ? 1.2 : 2.2,
    "stroke-dasharray": series.dashed ? "4 4" : "none",
  };
  const line = createPath(traceLine(0), style, createTooltip(series.name));
  if (!series.errors) return [line];
  const bandStyle = { class: "band", fill: getColor(series.color), stroke: "none", opacity: 0.18 };
  return [createPath([...traceLine(1), ...traceLine(-1).reverse()], bandStyle), line];
}

/**
 * Returns an SVG group that draws `series`. `project(x, y)` maps data to [x, y] in pixels,
 * `barWidth` is in pixels, and `names` labels the x values if the axis is categorical.
 */
export function drawSeries(series, { project, barWidth, names }) {
  const color = getColor(series.color);
  const points = series.x
    .map((x, index) => ({ x, y: series.y[index], error: series.errors?.[index] ?? 0 }))
    .filter(({ x, y }) => x !== null && y !== null && project(x, y).every(Number.isFinite));
  const toPixels = (x, y) => project(x, y).map(clampCoordinate);
  const group = createSvgElement("g", {
    class: "series",
    stroke: color,
    fill: "none",
    opacity: series.translucent ? 0.5 : 1,
  });
  if (!points.length) return group;
  if (series.mark === "line") {
    group.append(...drawLine(series, points, toPixels));
    return group;
  }

  const markerStyle = series.mark === "rings" ? { r: 5 } : { r: 3, fill: color, stroke: "none" };
  for (const { x, y, error } of points) {
    const tooltip = createTooltip(
      `${series.name}, ${names?.[x] ?? formatNumber(x, 5)}: ${formatNumber(y, 5)}`,
    );
    const [cx, cy] = toPixels(x, y);
    if (series.mark === "bars") {
      group.append(createPath([toPixels(x, 0), [cx, cy]], { "stroke-width": barWidth }, tooltip));
    } else {
      group.append(createSvgElement("circle", { cx, cy, ...markerStyle }, tooltip));
    }
    if (error) {
      const errorBar = [toPixels(x, y - error), toPixels(x, y + error)];
      group.append(createPath(errorBar, { stroke: getColor("text") }));
    }
  }
  return group;
}
