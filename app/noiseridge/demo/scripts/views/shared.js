// The charts and checks that several views use.

import { createButton } from "../dom.js";
import { FAMILY_NAMES, formatNumber } from "../format.js";
import { updateState } from "../state.js";

const MAX_BAR_COUNT = 16;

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
