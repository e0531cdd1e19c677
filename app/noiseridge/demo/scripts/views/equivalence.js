// For a linear model, this compares least squares, the fit to noisy copies and ridge, and shows the
// noisy fit converging to ridge.

import { copyText, createBold, createElement } from "../dom.js";
import {
  capitalize,
  describeNoise,
  formatCount,
  formatDistance,
  formatNumber,
  MIN_RELATIVE_DISTANCE,
} from "../format.js";
import { hasNoise } from "../settings.js";
import { buildCoefficientChart } from "./shared.js";

// If a larger relative distance passes the agreement test, the test has too little power.
const MAX_CONCLUSIVE_DISTANCE = 0.25;

function createAlphaButton(alpha) {
  const properties = { className: "full-precision", title: "Copy at full precision" };
  const button = createElement("button", properties, formatNumber(alpha));
  button.onclick = () => {
    button.textContent = String(alpha);
    copyText(button, button);
  };
  return button;
}

function describePenalty({ form, lambda, alpha, diagonal }) {
  if (form === "ridge") {
    return [
      createBold(`ridge with λ = ${formatNumber(lambda)}`, "ridge"),
      " (alpha ",
      createAlphaButton(alpha),
      ")",
    ];
  }
  if (form === "matrix")
    return [createBold("a penalty matrix", "ridge"), ", which couples the features"];
  const sorted = diagonal.toSorted((left, right) => left - right);
  return [
    createBold("a separate penalty for each feature", "ridge"),
    `, from ${formatNumber(sorted[0])} to ${formatNumber(sorted.at(-1))}`,
  ];
}

function describeAgreement({ consistent, relative_distance: relativeDistance }) {
  const distance = `${formatDistance(relativeDistance ?? 0)} apart`;
  if (consistent === false)
    return `disagrees: the two are ${distance}, more than Monte Carlo error explains.`;
  if (!consistent || relativeDistance > MAX_CONCLUSIVE_DISTANCE)
    return `is ${distance}: too few copies to tell.`;
  return `agrees: the two are ${distance}, within Monte Carlo error.`;
}

function describeSimulation({ noisy, agreement }) {
  if (!noisy) return [];
  const copies = createBold(`${formatCount(noisy.copies)} noisy copies`, "noisy");
  return [" A real fit to ", copies, ` ${describeAgreement(agreement)}`];
}

function buildConvergenceChart(points) {
  const x = points.map((point) => point.copies);
  const y = points.map((point) => point.relative_distance);
  // The reference line is constant / √copies, fitted by least squares on the logarithmic scale.
  const logSum = x.reduce(
    (sum, copyCount, index) => sum + Math.log(y[index] * Math.sqrt(copyCount)),
    0,
  );
  const constant = Math.exp(logSum / x.length);
  const reference = x.map((copyCount) => constant / Math.sqrt(copyCount));
  return {
    title: "The noisy fit converges to ridge",
    series: [
      { name: "Noisy to ridge", color: "noisy", mark: "line", x, y },
      { name: "1 / √copies", color: "neutral", mark: "line", dashed: true, x, y: reference },
    ],
    x: { title: "Noisy copies of each row", log: true },
    y: { title: "Relative distance", log: true, percent: true },
  };
}

export default {
  buildRequests: ({ noise, scaling, simulation }) => [
    ["equivalence", { noise, scaling, simulation }],
  ],

  render([response], settings) {
    const leastSquares = { name: "Least squares", color: "neutral", fit: response.ols };
    if (!hasNoise(settings)) {
      return {
        summary: [
          "With no noise there is no penalty, so the fit is ",
          createBold("least squares", "neutral"),
          ".",
        ],
        charts: [buildCoefficientChart(response.dataset, [leastSquares])],
      };
    }
    const fits = [
      leastSquares,
      { name: "Noisy copies", color: "noisy", fit: response.noisy },
      { name: "Ridge", color: "ridge", fit: response.ridge },
    ];
    const charts = [buildCoefficientChart(response.dataset, fits)];
    const points = response.convergence.filter(
      (point) => point.relative_distance > MIN_RELATIVE_DISTANCE,
    );
    if (points.length > 1) charts.push(buildConvergenceChart(points));
    return {
      summary: [
        `${capitalize(describeNoise(settings.noise))} is `,
        ...describePenalty(response.penalty),
        ".",
        ...describeSimulation(response),
      ],
      charts,
    };
  },
};
