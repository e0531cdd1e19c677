// The charts and checks that several views use.

import { createButton } from "../dom.js";
import { FAMILY_NAMES, formatCount, formatNumber } from "../format.js";
import { updateState } from "../state.js";

const MAX_BAR_COUNT = 16;
const MAX_POINT_COUNT = 2000;

// A view that fetches a number for every row does so only for files of up to this size.
export const MAX_PER_ROW_FILE_MB = 20;
export const NOISE_CONTROLS = ["kind", "level", "jitter"];
export const PALETTE = ["ridge", "noisy", "purple", "green", "rose", "teal"];

export const SCALED_COEFFICIENT_TITLE = "Coefficient of the scaled feature";

export const listIndices = (values) => [...values.keys()];

export const isLargeFile = ({ fileSize }) => fileSize > MAX_PER_ROW_FILE_MB * 1e6;

export const describeAddedRidge = (penalty) =>
  penalty?.lambda ? ` Ridge with λ = ${formatNumber(penalty.lambda)} is added.` : "";

/** Returns why a view of linear regression cannot show the model, or null if it is linear. */
export function checkLinearFamily({ family, target }) {
  if (family === "gaussian") return null;
  const reason = `This view is of linear regression, and the model is ${FAMILY_NAMES[family]}. `;
  if (target.kind !== "number") return [reason, "Choose a numeric target to see it."];
  return [
    reason,
    createButton("Use a linear model", () => updateState({ family: "gaussian" }), "link"),
  ];
}

/**
 * Returns a chart of one value per feature: horizontal bars for a few features, markers for many.
 */
export function buildFeatureChart(title, featureNames, yAxis, seriesList) {
  const horizontal = featureNames.length <= MAX_BAR_COUNT;
  return {
    title,
    horizontal,
    x: { title: "Feature", names: featureNames, rotateLabels: !horizontal },
    y: yAxis,
    series: seriesList.map((series) => ({
      ...series,
      x: listIndices(featureNames),
      mark: horizontal ? "bars" : (series.mark ?? "dots"),
    })),
  };
}

/**
 * Returns a scatter chart of predictions against the target. `getPoint(row)` returns [observed,
 * predicted] for each of `rows`, which are thinned if there are many.
 */
export function buildPredictionChart(title, yTitle, rows, getPoint) {
  const stride = Math.ceil(rows.length / MAX_POINT_COUNT);
  const points = rows.filter((_, index) => index % stride === 0).map(getPoint);
  const [x, y] = [0, 1].map((axis) => points.map((point) => point[axis]));
  const extent = [Math.min(...x), Math.max(...x)];
  const subset = `: 1 row in ${formatCount(stride)}, ${formatCount(x.length)} of ${formatCount(rows.length)}`;
  return {
    title: stride > 1 ? title + subset : title,
    series: [
      { name: "Rows", color: "ridge", mark: "dots", translucent: true, x, y },
      { name: "Perfect fit", color: "neutral", mark: "line", dashed: true, x: extent, y: extent },
    ],
    x: { title: "Observed" },
    y: { title: yTitle },
  };
}

/** Returns a chart of the coefficients in a response of `train`, with a series for each fit. */
export function buildModelChart({ model, dataset }) {
  const seriesList = model.names.slice(0, PALETTE.length).map((name, fitIndex) => ({
    name,
    color: PALETTE[fitIndex],
    y: model.coefficients[fitIndex].map((value, index) => value * dataset.scales[index]),
  }));
  const isTruncated = seriesList.length < model.names.length;
  const title = isTruncated
    ? `Coefficients of the first ${PALETTE.length} classes`
    : "Coefficients";
  return buildFeatureChart(
    title,
    dataset.feature_names,
    { title: SCALED_COEFFICIENT_TITLE },
    seriesList,
  );
}

/** Returns a chart that compares `fits`, a list of {name, color, fit}. A null `fit` is omitted. */
export function buildCoefficientChart(dataset, fits) {
  const seriesList = fits
    .filter(({ fit }) => fit)
    .map(({ fit, ...style }) => ({
      ...style,
      y: fit.scaled_coefficients,
      errors: fit.monte_carlo_errors?.map((error, index) => 2 * error * dataset.scales[index]),
      translucent: style.color === "neutral",
      mark: style.color === "ridge" ? "rings" : "dots",
    }));
  const hasErrors = seriesList.some(({ errors }) => errors);
  const title = hasErrors ? "Coefficients, with ±2 Monte Carlo errors" : "Coefficients";
  const yAxis = { title: SCALED_COEFFICIENT_TITLE, csvErrorHeader: "Two Monte Carlo errors" };
  return { ...buildFeatureChart(title, dataset.feature_names, yAxis, seriesList), wide: true };
}
