// This module renders a chart as SVG. Colors are attributes, so an exported SVG needs no CSS.
//
// A chart is {title, x, y, series}. It may have a second y axis `y2`, `referenceLines` at given x
// values, and `horizontal`, which runs x down the page.
// An axis has a `title`, and may have `names`, `rotateLabels`, `log`, `range` and `percent`.
// A series is {name, color, mark, x, y}, where `mark` is "bars", "dots", "rings" or "line". It may
// have `errors`, `dashed`, `translucent` and `onY2`. If the x axis has `names`, x indexes them.

import { getColor, getFontFamily } from "../dom.js";
import { shortenLabels } from "./labels.js";
import { createPath, createSvgElement, drawSeries } from "./marks.js";
import { createScale } from "./scales.js";

// All lengths are in pixels.
const FONT_SIZE = 12;
const CHARACTER_WIDTH = 6.6;
const TICK_SPACING = { numeric: 95, name: 40, rotatedName: 26, stackedName: 16 };
const TICK_LABEL_OFFSET = 6;
const MAX_ROTATED_LABEL_WIDTH = 100;
const MAX_BAR_WIDTH = 40;
const MARGIN = { top: 6, right: 14, bottom: 42, left: 10, axisTitle: 30 };

const MIN_HORIZONTAL_TICK_COUNT = 5;
const VERTICAL_TICK_COUNT = 8;
// A label that is rotated by 45° is about this proportion of its width in height.
const ROTATED_HEIGHT_RATIO = 0.7;
// The bars of one category fill this proportion of its interval.
const BAR_GROUP_PROPORTION = 0.72;

// Half a character is added so that rounding error cannot shorten a text that fits exactly.
const shortenToWidth = (texts, maxWidth) => shortenLabels(texts, maxWidth / CHARACTER_WIDTH + 0.5);
const truncateText = (text, maxWidth) => shortenToWidth([text], maxWidth)[0];

function measureTickLabels({ ticks }) {
  return CHARACTER_WIDTH * Math.max(0, ...ticks.map(({ label }) => label.length));
}

/** Returns the values that the y axis must cover for a series, including errors and bar bases. */
function listCoveredValues({ y, errors, mark }) {
  const getBounds = (value, index) =>
    value === null ? [] : [value - errors[index], value + errors[index]];
  const values = errors ? y.flatMap(getBounds) : y;
  return mark === "bars" ? [0, ...values] : values;
}

/** Returns the scales `x`, `y` and `y2`. The first two are also returned as `left` and `bottom`. */
function createScales(chart, seriesList, width, height) {
  const horizontalTickCount = Math.max(width / TICK_SPACING.numeric, MIN_HORIZONTAL_TICK_COUNT);
  const yTickCount = chart.horizontal ? horizontalTickCount : VERTICAL_TICK_COUNT;
  let xTickCount = horizontalTickCount;
  if (chart.horizontal) xTickCount = height / TICK_SPACING.stackedName;
  else if (chart.x.rotateLabels) xTickCount = width / TICK_SPACING.rotatedName;
  else if (chart.x.names) xTickCount = width / TICK_SPACING.name;

  const xValues = [...seriesList, ...(chart.referenceLines ?? [])].flatMap(({ x }) => x);
  const yValues = seriesList.filter(({ onY2 }) => !onY2).flatMap(listCoveredValues);
  const y2Values = seriesList.filter(({ onY2 }) => onY2).flatMap(listCoveredValues);
  const x = createScale(chart.x, xValues, xTickCount);
  const y = createScale(chart.y, yValues, yTickCount);
  const y2 = chart.y2 && createScale(chart.y2, y2Values, yTickCount);
  return { x, y, y2, left: chart.horizontal ? x : y, bottom: chart.horizontal ? y : x };
}

/**
 * Returns the position and size of the plot area, and the widths available to tick labels. Its
 * `toPixels(x, y)` maps normalized coordinates to pixels from the area's top left corner.
 */
function computePlotArea(chart, scales, chartWidth, chartHeight) {
  // Long names are limited to a third of the chart's width.
  const leftLabelWidth = Math.min(measureTickLabels(scales.left), chartWidth / 3);
  const rotatedLabelWidth = chart.x.rotateLabels
    ? Math.min(measureTickLabels(scales.x), MAX_ROTATED_LABEL_WIDTH)
    : 0;
  const left = leftLabelWidth + (chart.horizontal ? MARGIN.left : MARGIN.axisTitle);
  const right = scales.y2 ? measureTickLabels(scales.y2) + MARGIN.axisTitle : MARGIN.right;
  const width = chartWidth - left - right;
  const height =
    chartHeight - MARGIN.top - MARGIN.bottom - ROTATED_HEIGHT_RATIO * rotatedLabelWidth;
  const toPixels = chart.horizontal
    ? (x, y) => [y * width, x * height]
    : (x, y) => [x * width, (1 - y) * height];
  return { left, top: MARGIN.top, width, height, leftLabelWidth, rotatedLabelWidth, toPixels };
}

/** Returns a text element at [x, y], in pixels from the top left corner of the plot `area`. */
function createLabel(area, text, [x, y], anchor, angle = 0) {
  const transform = `translate(${area.left + x} ${area.top + y}) rotate(${angle})`;
  return createSvgElement("text", { transform, "text-anchor": anchor, dy: "0.35em" }, text);
}

function drawTickLabels(chart, { left, bottom, y2 }, area) {
  function getTop(scale, value) {
    const position = scale.normalize(value);
    return (chart.horizontal ? position : 1 - position) * area.height;
  }
  const listLabels = ({ ticks }) => ticks.map(({ label }) => label);
  const leftTexts = shortenToWidth(listLabels(left), area.leftLabelWidth);
  const leftLabels = left.ticks.map(({ value }, index) =>
    createLabel(area, leftTexts[index], [-TICK_LABEL_OFFSET, getTop(left, value)], "end"),
  );
  const rotatedTexts = shortenToWidth(listLabels(bottom), area.rotatedLabelWidth);
  const bottomLabels = bottom.ticks.map(({ value, label }, index) => {
    const position = [bottom.normalize(value) * area.width, area.height + FONT_SIZE];
    if (!area.rotatedLabelWidth) return createLabel(area, label, position, "middle");
    return createLabel(area, rotatedTexts[index], position, "end", -45);
  });
  const rightLabels = (y2?.ticks ?? []).map(({ value, label }) =>
    createLabel(area, label, [area.width + TICK_LABEL_OFFSET, getTop(y2, value)], "start"),
  );
  return [...leftLabels, ...bottomLabels, ...rightLabels];
}

function drawAxisTitles(chart, area, chartWidth, chartHeight) {
  const [sideInset, bottomInset] = [8, 10];
  const bottomAxis = chart.horizontal ? chart.y : chart.x;
  const bottomText = truncateText(bottomAxis.title, area.width + 2 * MARGIN.right);
  const bottomPosition = [area.width / 2, chartHeight - area.top - bottomInset];
  const titles = [createLabel(area, bottomText, bottomPosition, "middle")];
  if (!chart.horizontal) {
    const position = [sideInset - area.left, area.height / 2];
    titles.push(
      createLabel(area, truncateText(chart.y.title, area.height), position, "middle", -90),
    );
  }
  if (chart.y2) {
    const position = [chartWidth - area.left - sideInset, area.height / 2];
    titles.push(createLabel(area, chart.y2.title, position, "middle", 90));
  }
  return titles;
}

function drawGrid(yScale, { toPixels }) {
  return yScale.ticks.map(({ value }) => {
    const y = yScale.normalize(value);
    const stroke = getColor(value === 0 ? "neutral" : "border");
    return createPath([toPixels(0, y), toPixels(1, y)], { stroke });
  });
}

function drawReferenceLines({ referenceLines = [] }, xScale, { toPixels }) {
  return referenceLines.flatMap((line) => {
    const x = xScale.normalize(line.x);
    if (!Number.isFinite(x)) return [];
    const style = {
      stroke: getColor(line.color),
      "stroke-width": 1.5,
      "stroke-dasharray": line.dashed ? "6 4" : "none",
    };
    return [createPath([toPixels(x, 0), toPixels(x, 1)], style)];
  });
}

/** Returns an SVG group for each series. The bars of one category are placed side by side. */
function drawAllSeries(chart, seriesList, scales, area) {
  const { names } = chart.x;
  const barSeries = seriesList.filter(({ mark }) => mark === "bars");
  const axisLength = chart.horizontal ? area.height : area.width;
  const groupWidth = (BAR_GROUP_PROPORTION * axisLength) / (names?.length ?? 1);
  const barWidth = Math.min(groupWidth / (barSeries.length || 1), MAX_BAR_WIDTH);
  const normalizedBarWidth = barWidth / axisLength;
  const centerIndex = (barSeries.length - 1) / 2;
  return seriesList.map((series) => {
    const barIndex = barSeries.indexOf(series);
    const offset = barIndex < 0 ? 0 : (barIndex - centerIndex) * normalizedBarWidth;
    const yScale = series.onY2 ? scales.y2 : scales.y;
    const project = (x, y) => area.toPixels(scales.x.normalize(x) + offset, yScale.normalize(y));
    return drawSeries(series, { project, barWidth, names });
  });
}

/** Returns an SVG element that draws `seriesList`, the visible series of `chart`. */
export function renderChart(chart, seriesList, width, height) {
  const scales = createScales(chart, seriesList, width, height);
  const area = computePlotArea(chart, scales, width, height);
  // A nested svg element clips its content to the plot area.
  const clippedMarks = createSvgElement(
    "svg",
    {
      x: area.left,
      y: area.top,
      width: Math.max(area.width, 0),
      height: area.height,
      class: "marks",
    },
    ...drawGrid(scales.y, area),
    ...drawAllSeries(chart, seriesList, scales, area),
    ...drawReferenceLines(chart, scales.x, area),
  );
  return createSvgElement(
    "svg",
    {
      width,
      height,
      fill: getColor("muted"),
      "font-family": getFontFamily(),
      "font-size": FONT_SIZE,
    },
    ...drawTickLabels(chart, scales, area),
    ...drawAxisTitles(chart, area, width, height),
    clippedMarks,
  );
}
