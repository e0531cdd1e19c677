// For a logistic or Poisson model, this compares the exact fit with its quadratic approximation.

import { createBold } from "../dom.js";
import {
  capitalize,
  describeNoise,
  FAMILY_NAMES,
  formatCount,
  formatDistance,
  formatNames,
} from "../format.js";
import { hasNoise } from "../settings.js";
import { buildCoefficientChart, buildFeatureChart, describeAddedRidge } from "./shared.js";

// The service reports each fit that does not exist in a note with one of these codes.
const MISSING_FIT_CODES = ["separable", "not_converged"];
// A ridge that leaves a fit without a solution is increased by this factor.
const RIDGE_GROWTH_FACTOR = 10;

const computeNorm = (values) => Math.sqrt(values.reduce((sum, value) => sum + value ** 2, 0));

function formatRelativeDistance(
  { scaled_coefficients: actual },
  { scaled_coefficients: reference },
) {
  const distance = computeNorm(actual.map((value, index) => value - reference[index]));
  return formatDistance(distance / (computeNorm(reference) || 1));
}

function describeFits({ exact, quadratic, noisy }) {
  if (!exact) return [];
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

function describeNoiseEffect(response, settings) {
  const { family, noise, penalty } = settings;
  const modelName = `${FAMILY_NAMES[family]} regression`;
  if (!hasNoise(settings))
    return [`With no noise, this is plain ${modelName}.`, describeAddedRidge(penalty)];
  return [
    `${capitalize(describeNoise(noise))} is a penalty in ${modelName} too, but not ridge.`,
    describeAddedRidge(penalty),
    ...describeFits(response),
  ];
}

/** Returns the notes of a response, with one note in place of those on the missing `fits`. */
function mergeMissingFitNotes({ notes, dataset }, fits, { penalty }) {
  const isMissingFitNote = ({ code }) => MISSING_FIT_CODES.includes(code);
  const missingFitNotes = notes.filter(isMissingFitNote);
  const otherNotes = notes.filter((note) => !isMissingFitNote(note));
  const missingFits = fits.filter(({ fit }) => !fit);
  if (!missingFitNotes.length || !missingFits.length) return otherNotes;

  const columns = [...new Set(missingFitNotes.flatMap((note) => note.columns))];
  const cause = missingFitNotes.some(({ code }) => code === "separable")
    ? `The outcomes are separable${columns.length ? ` by ${formatNames(columns)}` : ""}, so some coefficients diverge`
    : "The solver did not converge";
  const fitNames = missingFits.map(({ name }) => name.toLowerCase());
  const fitList = new Intl.ListFormat("en", { type: "disjunction" }).format(fitNames);
  const message = `${cause}. There is no ${fitList} fit.`;
  // The lower bound is an alpha of 1, the default of `train`.
  const lambda = Math.max(1 / dataset.rows, RIDGE_GROWTH_FACTOR * (penalty?.lambda ?? 0));
  const needsRidge = missingFits.some(({ name }) => name !== "Unpenalized");
  const suggestion = needsRidge ? { penalty: { lambda: Number(lambda.toPrecision(2)) } } : null;
  return [...otherNotes, { code: "separable", message, suggested_options: suggestion }];
}

/** Returns the fits that `settings` make distinct. One that does not exist has a null `fit`. */
function listFits({ unpenalized, noisy, exact, quadratic, notes }, settings) {
  const exactFit = { name: "Exact", color: "ridge", fit: exact };
  // The unpenalized coefficients can be far larger than the others, and would set the scale.
  const unpenalizedFit = {
    name: "Unpenalized",
    color: "neutral",
    fit: unpenalized,
    hiddenByDefault: true,
  };
  if (!hasNoise(settings))
    return settings.penalty?.lambda ? [unpenalizedFit, exactFit] : [exactFit];
  const isSimulated = !notes.some(({ code }) => code === "simulation_skipped");
  return [
    unpenalizedFit,
    ...(isSimulated ? [{ name: "Noisy copies", color: "noisy", fit: noisy }] : []),
    exactFit,
    { name: "Quadratic", color: "purple", fit: quadratic },
  ];
}

export default {
  buildRequests: ({ family, noise, penalty, scaling, simulation }) => [
    ["glm", { family, noise, penalty, scaling, simulation }],
  ],

  render([response], settings) {
    const fits = listFits(response, settings);
    const charts = [];
    if (fits.some(({ fit, hiddenByDefault }) => fit && !hiddenByDefault))
      charts.push(buildCoefficientChart(response.dataset, fits));
    if (hasNoise(settings) && response.penalty?.diagonal.some(Boolean))
      charts.push(buildPenaltyChart(response));
    return {
      summary: describeNoiseEffect(response, settings),
      notes: mergeMissingFitNotes(response, fits, settings),
      charts,
    };
  },
};
