// This view shows the cross-validation error at every noise level. Empirical noise has a measured
// level, so under it the ridge varies instead.

import { createBold, createButton } from "../dom.js";
import { capitalize, describeCrossValidation, describeModel, formatNumber } from "../format.js";
import { updateState } from "../state.js";
import { buildModelChart, listIndices, PALETTE, SCALED_COEFFICIENT_TITLE } from "./shared.js";
import { describeRegularization } from "./train.js";

const MAX_PATH_COUNT = 60;
// The error axis always covers this many levels on each side of the selected one.
const NEIGHBOR_COUNT = 2;
const LEVEL_DIGIT_COUNT = 6;
// Rounding must not turn a dropout rate into 1, which is invalid.
const MAX_ROUNDED_RATE = 1 - 10 ** -LEVEL_DIGIT_COUNT;

const roundLevel = (value) => Number(value.toPrecision(LEVEL_DIGIT_COUNT));
const isEmpirical = ({ kind }) => kind === "empirical";

const getMetricName = ({ family }) =>
  family === "gaussian" ? "Mean squared error" : "Mean deviance";

/**
 * Returns the chart of the validation curve, which the fits of a classifier share. Its axis omits
 * large errors far from the selected level, which would flatten the curve.
 */
function buildErrorChart({ levels, targets: [{ level, validation }], metrics, model }) {
  const { errors, standard_errors: standardErrors } = validation;
  const presentErrors = errors.filter((error) => error !== null);
  const minError = Math.min(...presentErrors);
  const standardError = standardErrors[errors.indexOf(minError)] ?? 0;
  const selectedIndex = levels.filter((candidate) => candidate < level).length;
  const neighborErrors = errors.filter(
    (_, index) => Math.abs(index - selectedIndex) <= NEIGHBOR_COUNT,
  );
  // A curve that rises from its lowest level has no interior minimum to magnify.
  const cutoff = selectedIndex
    ? Math.max(2.5 * minError + 1.5 * standardError, ...neighborErrors)
    : Infinity;
  const margin = 1.5 * standardError;
  const range = [
    Math.max(minError - margin, 0),
    Math.min(Math.max(...presentErrors), cutoff) + margin,
  ];
  const name = getMetricName(model);
  const selectedError = metrics[0].cross_validation?.deviance ?? null;
  return {
    title: "Cross-validation error, with ±1 standard error",
    series: [
      { name, color: "ridge", mark: "line", x: levels, y: errors, errors: standardErrors },
      { name: "Selected", color: "text", mark: "rings", x: [level], y: [selectedError] },
    ],
    y: { title: name, csvErrorHeader: "Standard error", range },
  };
}

/** Returns the chart of coefficient paths. Only the largest get a color and a legend entry. */
function buildPathChart({ levels, coefficients, dataset, best }) {
  const getMagnitude = (index) => Math.abs(best.fit.scaled_coefficients[index]);
  const featureIndices = listIndices(dataset.feature_names)
    .sort((left, right) => getMagnitude(right) - getMagnitude(left))
    .slice(0, MAX_PATH_COUNT);
  const series = featureIndices.map((index, rank) => ({
    name: dataset.feature_names[index],
    color: PALETTE[rank] ?? "neutral",
    mark: "line",
    translucent: rank >= PALETTE.length,
    omitFromLegend: rank >= PALETTE.length,
    x: levels,
    y: coefficients.map((row) => row[index] * dataset.scales[index]),
  }));
  const isTruncated = featureIndices.length < dataset.feature_names.length;
  const title = isTruncated
    ? `Coefficient paths of the largest ${MAX_PATH_COUNT}`
    : "Coefficient paths";
  return { title, series, y: { title: SCALED_COEFFICIENT_TITLE } };
}

function describeSelectedLevel(training, settings) {
  const { model, levels, level_name: levelName, targets, metrics } = training;
  const [{ level, validation }] = targets;
  const [{ cross_validation: score, baseline }] = metrics;
  const fixedNoise = isEmpirical(settings) ? settings.noise : undefined;
  const regularization = describeRegularization(training, settings.kind, fixedNoise);
  const isLowest = level === levels[0];
  const comparison =
    isLowest || validation.errors[0] === null
      ? ""
      : `, against ${formatNumber(validation.errors[0])} at ${levelName} ${formatNumber(levels[0])}`;
  // The default levels of a linear model approach 0, but do not include it.
  const conclusion = `${capitalize(settings.kind)} noise does not help here. ${level ? "At the lowest level" : "Without it"}, `;
  const isNoiseless = isLowest && !fixedNoise;
  return [
    isNoiseless ? conclusion : "",
    createBold(isNoiseless ? regularization : capitalize(regularization), "ridge"),
    settings.rule === "best"
      ? " predicts left-out rows best"
      : " is the strongest within one standard error of the best",
    ` in ${describeModel(model)}. By ${describeCrossValidation(validation)},`,
    ` its ${getMetricName(model).toLowerCase()} is ${formatNumber(score?.deviance)}${comparison}.`,
    ` On the training rows, the intercept alone has ${formatNumber(baseline?.deviance)}.`,
  ];
}

/** Returns the button that opens the first view with the noise and the ridge of the tuned model. */
function createJumpButton({ model, targets: [{ level, penalty }] }, { kind }) {
  const maxLevel = kind === "dropout" ? MAX_ROUNDED_RATE : Infinity;
  const changes = {
    view: "equivalence",
    level: String(Math.min(roundLevel(level), maxLevel)),
    jitter: "",
    // The penalty of a linear model is that of the noise itself.
    ridge: model.family === "gaussian" ? "" : String(roundLevel(penalty.lambda)),
  };
  return createButton("Jump to this level", () => updateState(changes), "primary");
}

export default {
  title: "Best level",
  listControls: () => ["kind", "level", "validation-toolbar"],

  buildRequests(settings) {
    const { family, scaling, cv } = settings;
    const [kind, noise] = isEmpirical(settings) ? ["ridge", settings.noise] : [settings.kind];
    const requests = [["train", { family, tune: kind, noise, scaling, cv }]];
    if (family === "gaussian") requests.push(["path", { kind, noise, scaling, cv }]);
    return requests;
  },

  render([training, path], settings) {
    const referenceLines = [{ x: training.targets[0].level, color: "ridge" }];
    const regularization = isEmpirical(settings) ? "fixed_noise" : "tuned_noise";
    const changes = { view: "train", regularization, scaling: settings.scaling };
    const actions = [createButton("Predict with this model", () => updateState(changes))];
    let title = `${training.level_name} (solid: selected)`;
    if (!isEmpirical(settings)) {
      referenceLines.push({ x: Number(settings.level), color: "noisy", dashed: true });
      actions.unshift(createJumpButton(training, settings));
      title = `${training.level_name} (dashed: current; solid: selected)`;
    }
    const levelAxis = { x: { title, log: true }, referenceLines };
    return {
      summary: describeSelectedLevel(training, settings),
      actions,
      charts: [
        { ...buildErrorChart(training), ...levelAxis },
        path ? { ...buildPathChart(path), ...levelAxis } : buildModelChart(training),
      ],
    };
  },
};
