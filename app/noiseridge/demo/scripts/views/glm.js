// For a logistic or Poisson model, this compares the exact fit with its quadratic approximation.

import { createBold } from "../dom.js";
import { capitalize, describeNoise, FAMILY_NAMES, formatCount, formatPercent } from "../format.js";
import { buildCoefficientChart, buildFeatureChart, describeAddedRidge } from "./shared.js";

const computeNorm = (values) => Math.sqrt(values.reduce((sum, value) => sum + value ** 2, 0));

function formatRelativeDistance(
  { scaled_coefficients: actual },
  { scaled_coefficients: reference },
) {
  const distance = computeNorm(actual.map((value, index) => value - reference[index]));
  return formatPercent(distance / (computeNorm(reference) || 1));
}

function describeFits({ exact, quadratic, noisy }) {
  if (!exact) {
    return [" There is no exact fit for this data. With an added ridge there always is one."];
  }
  const parts = [];
  if (quadratic) {
    const distance = formatRelativeDistance(quadratic, exact);
    parts.push(" The usual ", createBold("quadratic approximation"), ` is ${distance} off the `);
    parts.push(createBold("exact fit", "ridge"), ".");
  }
  if (noisy) {
    const copies = createBold(`${formatCount(noisy.copies)} noisy copies`, "noisy");
    parts.push(" A fit to ", copies, ` is ${formatRelativeDistance(noisy, exact)} off.`);
  }
  return parts;
}

function buildPenaltyChart({ penalty, dataset }) {
  const series = { name: "Penalty", color: "purple", y: penalty.diagonal };
  const yAxis = { title: "Penalty on the scaled feature" };
  return buildFeatureChart("The approximation's penalty", dataset.feature_names, yAxis, [series]);
}

export default {
  buildRequests: ({ family, noise, penalty, scaling, simulation }) => [
    ["glm", { family, noise, penalty, scaling, simulation }],
  ],

  render([response], { family, noise, penalty }) {
    const fits = [
      // The unpenalized coefficients can be far larger than the others, and would set the scale.
      { name: "Unpenalized", color: "neutral", fit: response.unpenalized, hiddenByDefault: true },
      { name: "Noisy copies", color: "noisy", fit: response.noisy },
      { name: "Exact", color: "ridge", fit: response.exact },
      { name: "Quadratic", color: "purple", fit: response.quadratic },
    ];
    const charts = [buildCoefficientChart(response.dataset, fits)];
    if (response.penalty?.diagonal.some(Boolean)) charts.push(buildPenaltyChart(response));
    const introduction = `${capitalize(describeNoise(noise))} is a penalty in ${FAMILY_NAMES[family]} regression too, but not ridge.`;
    return {
      summary: [introduction, describeAddedRidge(penalty), ...describeFits(response)],
      charts,
    };
  },
};
