// This view trains a model, scores it beside the baseline, and offers it for download and for
// prediction. A model under a fixed noise is also compared with plain ridge.

import { createBold, createButton, createTable, saveFile } from "../dom.js";
import {
  describeCrossValidation,
  describeModel,
  describeNoise,
  formatNumber,
  formatPercent,
  formatProportion,
  formatQuantity,
} from "../format.js";
import { buildOutOfFoldCharts } from "./out-of-fold.js";
import { buildFeatureChart, buildModelChart, isLargeFile, NOISE_CONTROLS } from "./shared.js";

// Each metric is [field of a score, title, formatter].
const METRICS = [
  ["rmse", "RMSE", formatNumber],
  ["log_loss", "Log loss", formatNumber],
  ["accuracy", "Accuracy", (value) => formatPercent(value, 3)],
  ["auc", "AUC", formatProportion],
];
const DEVIANCE_METRIC = ["deviance", "Mean deviance", formatNumber];

/** Returns the chosen regularization. Empirical noise has a measured level, so it is not tuned. */
function resolveRegularization({ regularization, kind }) {
  return regularization === "tuned_noise" && kind === "empirical" ? "fixed_noise" : regularization;
}

/**
 * Returns a phrase for the noise and the ridge of a response of `train`. `tunedKind` is the kind of
 * noise if its level was tuned, and `fixedNoise` is the request's `noise` option, if any.
 */
export function describeRegularization(
  { model, level_name: levelName, targets },
  tunedKind,
  fixedNoise,
) {
  const [{ level, penalty }] = targets;
  const isNoiseTuned = levelName && levelName !== "lambda";
  const noise = isNoiseTuned && level ? { kind: tunedKind, [levelName]: level } : fixedNoise;
  const parts = noise ? [describeNoise(noise)] : [];
  // The penalty of a linear model includes that of the noise.
  const isPenaltyRidge = model.family !== "gaussian" || !noise;
  const lambda = levelName === "lambda" ? level : isPenaltyRidge && penalty.lambda;
  if (lambda) parts.push(`ridge λ = ${formatNumber(lambda)}`);
  return parts.join(" and ") || "no regularization";
}

/** Returns a list of [title, score] for the model, for plain ridge if fitted, and the baseline. */
function listScores(training, plainRidge) {
  const listModelScores = (name, { metrics: [scores] }) => [
    [`${name}, cross-validated`, scores.cross_validation],
    [`${name}, cross-validated under the noise`, scores.under_noise],
    [`${name}, held out`, scores.holdout],
  ];
  return [
    ...listModelScores("This model", training),
    ...(plainRidge ? listModelScores("Plain ridge", plainRidge) : []),
    ["Intercept alone, on the training rows", training.metrics[0].baseline],
  ].filter(([, score]) => score);
}

function listMetrics(scores) {
  const metrics = METRICS.filter(([field]) => scores.some(([, score]) => score[field] !== null));
  return metrics.length ? metrics : [DEVIANCE_METRIC];
}

function createMetricTable(scores) {
  const metrics = listMetrics(scores);
  const rows = scores.map(([title, score]) => [
    title,
    ...metrics.map(([field, , format]) => (score[field] === null ? "" : format(score[field]))),
  ]);
  return createTable(["Score", ...metrics.map(([, title]) => title)], rows);
}

/** Returns a chart of the first fit's coefficients, with and without the fixed noise. */
function buildComparisonChart(training, plainRidge) {
  const { x, y, series } = buildModelChart(training);
  const seriesList = [
    { ...buildModelChart(plainRidge).series[0], name: "Plain ridge", color: "noisy", mark: "line" },
    { ...series[0], name: "This model", mark: "line" },
  ];
  return buildFeatureChart(`Coefficients for ${series[0].name}`, x.names, y, seriesList);
}

function describeTraining(training, plainRidge, settings) {
  const { model, targets, dataset, metrics } = training;
  const { validation } = targets[0];
  // Where the service chooses to tune a noise, it is dropout.
  const tunedKind = settings.regularization ? settings.kind : "dropout";
  const parts = [
    "The model is ",
    createBold(describeModel(model), "ridge"),
    ` with ${describeRegularization(training, tunedKind, plainRidge && settings.noise)}`,
    validation ? `, tuned by ${describeCrossValidation(validation)}.` : ".",
  ];
  const rmseUnderNoise = metrics[0].under_noise?.rmse;
  if (rmseUnderNoise)
    parts.push(
      ` If new rows have that noise too, expect an RMSE of ${formatNumber(rmseUnderNoise)}.`,
    );
  const [rmse, ridgeRmse] = [metrics, plainRidge?.metrics].map((list) => list?.[0].holdout?.rmse);
  if (rmse && ridgeRmse) {
    parts.push(
      ` On ${formatQuantity(dataset.rows_held_out, "held-out row")} `,
      createBold(`its RMSE is ${formatNumber(rmse)}`, "ridge"),
      ", against ",
      createBold(`${formatNumber(ridgeRmse)} for plain ridge`, "noisy"),
      ".",
    );
  }
  return parts;
}

function saveModel(model) {
  saveFile(new Blob([JSON.stringify(model)], { type: "application/json" }), "model.json");
}

export default {
  title: "Train and predict",

  listControls(state) {
    const noiseControls = { tuned_noise: ["kind"], fixed_noise: NOISE_CONTROLS }[
      resolveRegularization(state)
    ];
    return ["training-toolbar", "validation-toolbar", ...(noiseControls ?? [])];
  },

  buildRequests(settings) {
    const { family, kind, noise, scaling, cv } = settings;
    // Without `cv`, the service falls back to a default penalty if it cannot cross-validate.
    const isDefaultCv = !cv.method && cv.rule === "best";
    const buildRequest = (options) => [
      "train",
      { family, ...options, scaling, cv: isDefaultCv ? undefined : cv },
    ];
    const isPlotted =
      settings.classCount <= 2 && !isLargeFile(settings) && !settings.omitsOutOfFold;
    const buildModelRequest = (options) =>
      buildRequest({ ...options, include_out_of_fold: isPlotted || undefined });
    switch (resolveRegularization(settings)) {
      case "ridge":
        return [buildModelRequest({ tune: "ridge" })];
      case "tuned_noise":
        return [buildModelRequest({ tune: kind })];
      case "fixed_noise":
        return [buildModelRequest({ tune: "ridge", noise }), buildRequest({ tune: "ridge" })];
      default:
        return [buildModelRequest({})];
    }
  },

  // The service can train on too few rows to cross-validate, and on too many rows to return.
  getFallbackSettings({ code, options }, settings) {
    const isChartError = code === "too_few_rows" || options?.includes("include_out_of_fold");
    return isChartError && !settings.omitsOutOfFold ? { ...settings, omitsOutOfFold: true } : null;
  },

  render([training, plainRidge], settings) {
    const { model } = training;
    return {
      summary: describeTraining(training, plainRidge, settings),
      report: createMetricTable(listScores(training, plainRidge)),
      actions: [createButton("Download the model", () => saveModel(model), "primary")],
      model,
      charts: [
        ...buildOutOfFoldCharts(training, settings),
        plainRidge ? buildComparisonChart(training, plainRidge) : buildModelChart(training),
      ],
    };
  },
};
