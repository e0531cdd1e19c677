// The export of a chart as a PNG image or a CSV table.

import { createElement, getColor, getFontFamily } from "../dom.js";

// The layout of a PNG is in CSS pixels, and each of those is PIXEL_RATIO image pixels wide.
const PIXEL_RATIO = 2;
const SIDE_MARGIN = 12;
const PADDING = 8;
const TITLE_HEIGHT = 40;
const TITLE_BASELINE = 24;
const LEGEND_BASELINE = 46;
const LEGEND_ROW_HEIGHT = 18;
const LEGEND_COLUMN_COUNT = 2;

// Excel needs a byte order mark to read a CSV file as UTF-8.
const BYTE_ORDER_MARK = "\ufeff";

/** Returns a PNG Blob of the element `svg`, below `title` and a legend of `legendSeries`. */
export async function exportPng(svg, title, legendSeries) {
  const image = new Image();
  image.src = `data:image/svg+xml,${encodeURIComponent(new XMLSerializer().serializeToString(svg))}`;
  await image.decode();
  const legendRowCount = Math.ceil(legendSeries.length / LEGEND_COLUMN_COUNT);
  const headerHeight = TITLE_HEIGHT + LEGEND_ROW_HEIGHT * legendRowCount;
  const canvas = createElement("canvas", {
    width: PIXEL_RATIO * (image.width + 2 * SIDE_MARGIN),
    height: PIXEL_RATIO * (image.height + headerHeight + PADDING),
  });
  const context = canvas.getContext("2d");
  context.scale(PIXEL_RATIO, PIXEL_RATIO);
  context.fillStyle = getColor("card");
  context.fillRect(0, 0, canvas.width, canvas.height);

  context.font = `600 14px ${getFontFamily()}`;
  context.fillStyle = getColor("text");
  context.fillText(title, SIDE_MARGIN, TITLE_BASELINE, image.width);

  context.font = `12px ${getFontFamily()}`;
  const columnWidth = image.width / LEGEND_COLUMN_COUNT;
  legendSeries.forEach(({ name, color }, index) => {
    const x = SIDE_MARGIN + (index % LEGEND_COLUMN_COUNT) * columnWidth;
    const y = LEGEND_BASELINE + LEGEND_ROW_HEIGHT * Math.floor(index / LEGEND_COLUMN_COUNT);
    context.fillStyle = getColor(color);
    context.fillText(`■ ${name}`, x, y, columnWidth - PADDING);
  });

  context.drawImage(image, SIDE_MARGIN, headerHeight);
  return new Promise((resolve) => canvas.toBlob(resolve));
}

/** Quotes text. An apostrophe is prefixed where a spreadsheet would evaluate it as a formula. */
function formatCsvField(value) {
  if (typeof value !== "string") return value;
  return `"${value.replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
}

/**
 * Returns a CSV Blob with one row for each point of a chart. The y axis may have `csvHeader` to
 * replace its title, and needs `csvErrorHeader` if a series has errors.
 */
export function exportCsv({ x: xAxis, y: yAxis, series }) {
  const hasErrors = series.some(({ errors }) => errors);
  const header = ["Series", xAxis.title, yAxis.csvHeader ?? yAxis.title];
  if (hasErrors) header.push(yAxis.csvErrorHeader);
  const rows = series.flatMap(({ name, x, y, errors }) =>
    x.map((value, index) => {
      const row = [name, xAxis.names?.[value] ?? value, y[index]];
      return hasErrors ? [...row, errors?.[index]] : row;
    }),
  );
  const lines = [header, ...rows].map((row) => row.map(formatCsvField).join(","));
  return new Blob([BYTE_ORDER_MARK, lines.join("\n")], { type: "text/csv" });
}
