// This view shows the cross-validation error at every noise level. Empirical noise has a measured
// level, so under it the ridge varies instead.

import { createBold, createButton } from "../dom.js";
import { capitalize, describeCrossValidation, describeModel, formatNumber } from "../format.js";
import { updateState } from "../state.js";
import { buildModelChart, listIndices, PALETTE, SCALED_COEFFICIENT_TITLE } from "./shared.js";
import { describeRegularization } from "./train.js";

const MAX_PATH_COUNT = 60;
const LEVEL_DIGIT_COUNT = 6;
// Rounding must not turn a dropout rate into 1, which is invalid.
const MAX_ROUNDED_RATE = 1 - 10 ** -LEVEL_DIGIT_COUNT;

const roundLevel = (value) => Number(value.toPrecision(LEVEL_DIGIT_COUNT));
const isEmpirical = ({ kind }) => kind === "empirical";

/** Returns the validation curve. The fits of a classifier share one, of all its classes. */
function buildValidationCurve({ levels, targets: [{ validation }], model }) {
  return {
    metricName: model.family === "gaussian" ? "Mean squared error" : "Mean deviance",
    levels,
    errors: validation.errors,
    standardErrors: validation.standard_errors,
  };
}

/** Returns the chart of a validation curve. Its axis omits large errors, which would flatten it. */
function buildErrorChart({ metricName, levels, errors, standardErrors }) {
  const presentErrors = errors.filter((error) => error !== null);
  const minError = Math.min(...presentErrors);
  const standardError = standardErrors[errors.indexOf(minError)] ?? 0;
  const margin = 1.5 * standardError;
  const cutoff = 2.5 * minError + 3 * standardError;
  const range = [
    Math.max(minError - margin, 0),
    Math.min(Math.max(...presentErrors) + margin, cutoff),
  ];
  return {
    title: "Cross-validation error, with ±1 standard error",
    series: [
      {
        name: metricName,
        color: "ridge",
        mark: "line",
        x: levels,
        y: errors,
        errors: standardErrors,
      },
    ],
    y: { title: metricName, csvErrorHeader: "Standard error", range },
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

function describeChosenLevel(training, { metricName, errors }, settings) {
  const { model, targets, metrics } = training;
  const [{ cross_validation: score, baseline }] = metrics;
  const fixedNoise = isEmpirical(settings) ? settings.noise : undefined;
  return [
    createBold(capitalize(describeRegularization(training, settings.kind, fixedNoise)), "ridge"),
    settings.rule === "best"
      ? " predicts left-out rows best"
      : " is the strongest within one standard error of the best",
    ` in ${describeModel(model)}.`,
    ` By ${describeCrossValidation(targets[0].validation)}, its ${metricName.toLowerCase()} is`,
    ` ${formatNumber(score?.deviance)}, against ${formatNumber(errors[0])} at the lowest level`,
    ` and ${formatNumber(baseline?.deviance)} for the intercept alone.`,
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
    const curve = buildValidationCurve(training);
    const referenceLines = [{ x: training.targets[0].level, color: "ridge" }];
    const regularization = isEmpirical(settings) ? "fixed_noise" : "tuned_noise";
    const actions = [
      createButton("Predict with this model", () => updateState({ view: "train", regularization })),
    ];
    let title = `${training.level_name} (solid: chosen)`;
    if (!isEmpirical(settings)) {
      referenceLines.push({ x: Number(settings.level), color: "noisy", dashed: true });
      actions.unshift(createJumpButton(training, settings));
      title = `${training.level_name} (dashed: current; solid: chosen)`;
    }
    const levelAxis = { x: { title, log: true }, referenceLines };
    return {
      summary: describeChosenLevel(training, curve, settings),
      actions,
      charts: [
        { ...buildErrorChart(curve), ...levelAxis },
        path ? { ...buildPathChart(path), ...levelAxis } : buildModelChart(training),
      ],
    };
  },
};
