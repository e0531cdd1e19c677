// The chart of a model's out-of-fold predictions: an ROC curve, or a scatter against the target.

import { buildPredictionChart, listIndices } from "./shared.js";

// The ROC curve has about this many points at most.
const MAX_ROC_POINT_COUNT = 2000;

/** Returns the ROC curve of `points`, a list of [outcome, probability] whose outcome is 0 or 1. */
function computeRocCurve(points) {
  const sorted = points.toSorted((left, right) => right[1] - left[1]);
  const counts = [0, 0];
  const vertices = [[0, 0]];
  for (const [index, [outcome, probability]] of sorted.entries()) {
    counts[outcome]++;
    // No threshold separates rows of equal probability.
    if (probability !== sorted[index + 1]?.[1]) vertices.push([...counts]);
  }
  const stride = Math.ceil(vertices.length / MAX_ROC_POINT_COUNT);
  const thinned = vertices.filter(
    (_, index) => index % stride === 0 || index === vertices.length - 1,
  );
  const [x, y] = counts.map((total, outcome) => thinned.map((vertex) => vertex[outcome] / total));
  return { x, y };
}

function buildRocChart(points, label, isWeighted) {
  const diagonal = [0, 1];
  // An axis that starts at 0 has no padding there, which would clip the curve.
  const range = [-Number.EPSILON, 1];
  return {
    title: `Out-of-fold ROC curve for ${label}${isWeighted ? ", unweighted" : ""}`,
    series: [
      { name: "ROC curve", color: "ridge", mark: "line", ...computeRocCurve(points) },
      {
        name: "Random guess",
        color: "neutral",
        mark: "line",
        dashed: true,
        x: diagonal,
        y: diagonal,
      },
    ],
    x: { title: "False positive rate", range, percent: true },
    y: { title: "True positive rate", range, percent: true },
  };
}

/** Returns a list with the chart of a response of `train`, which is empty if no row was scored. */
export function buildOutOfFoldCharts(training, { options }) {
  const { out_of_fold: predictions, observed, metrics, model } = training;
  const rows = listIndices(predictions ?? []).filter((row) => predictions[row][0] !== null);
  if (!rows.length) return [];
  const getPoint = (row) => [observed[row][0], predictions[row][0]];
  if (Number.isFinite(metrics[0].cross_validation?.auc))
    return [buildRocChart(rows.map(getPoint), model.names[0], Boolean(options.weights))];
  return [buildPredictionChart("Out-of-fold predictions", "Predicted", rows, getPoint)];
}
