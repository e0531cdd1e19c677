// This view regresses on one feature. It shows how the chosen noise attenuates the slope, and the
// correction for classical measurement error of known reliability.

import { createBold } from "../dom.js";
import {
  capitalize,
  describeNoise,
  formatCount,
  formatNumber,
  formatProportion,
} from "../format.js";
import { hasNoise } from "../settings.js";
import { checkLinearFamily, isLargeFile, listIndices, NOISE_CONTROLS } from "./shared.js";

const formatSlope = (fit) => formatNumber(fit.coefficients[0]);

/**
 * Returns the indices of the previewed rows that were fitted and have both values. `fittedIndices`
 * is the service's `row_indices`, which is null if it fitted every row.
 */
function listPlottedRows({ feature, target }, fittedIndices) {
  const isPresent = (row) =>
    [feature, target].every(({ values }) => Number.isFinite(values?.[row]));
  return (fittedIndices ?? listIndices(feature.values ?? [])).filter(isPresent);
}

function buildAttenuationChart({ ols, ridge, dataset }, corrected, rows, settings) {
  const { feature, target } = settings;
  const x = rows.map((row) => feature.values[row]);
  const [center, scale] = [dataset.centers[0], dataset.scales[0]];
  const extent = x.length ? [Math.min(...x), Math.max(...x)] : [center - scale, center + scale];
  const buildLine = (fit) => ({
    mark: "line",
    x: extent,
    y: extent.map((value) => fit.intercept + fit.coefficients[0] * value),
  });
  const subset =
    x.length < dataset.rows
      ? `: ${formatCount(x.length)} of ${formatCount(dataset.rows)} rows`
      : "";
  return {
    title: `Attenuation and its correction${subset}`,
    series: [
      {
        name: "Fitted rows",
        color: "neutral",
        mark: "dots",
        translucent: true,
        x,
        y: rows.map((row) => target.values[row]),
      },
      { name: "As measured", color: "muted", dashed: true, ...buildLine(ols) },
      ...(hasNoise(settings)
        ? [{ name: "With noise added", color: "noisy", dashed: true, ...buildLine(ridge) }]
        : []),
      { name: "Corrected", color: "ridge", ...buildLine(corrected) },
    ],
    x: { title: feature.name },
    y: { title: target.name },
  };
}

function describeAttenuation({ ridge }, settings) {
  if (!hasNoise(settings)) return [];
  const attenuation = createBold(`attenuate it to ${formatSlope(ridge)}`, "noisy");
  return [`${capitalize(describeNoise(settings.noise))} would `, attenuation, ". "];
}

/**
 * Returns the notes of all `responses`. The service tests only for a reliability that is
 * significantly too low, so one that leaves no residual variance gets a note here.
 */
function listNotes(responses, { feature, target, reliability }) {
  const [{ ols }, { corrected }] = responses;
  const notes = responses.flatMap((response) => response.notes);
  if (corrected.r_squared < 1 || Number(reliability) === 1) return notes;
  const code = "error_exceeds_residual";
  const message = `A reliability of ${reliability} is too low, so the slope is overcorrected. As measured, “${feature.name}” explains ${formatProportion(ols.r_squared)} of the variance of “${target.name}”, and its reliability cannot be below that.`;
  return [...notes.filter((note) => note.code !== code), { code, message, options: ["error"] }];
}

export default {
  title: "Measurement error",
  listControls: () => [...NOISE_CONTROLS, "measurement-toolbar"],

  getUnsupportedReason(settings) {
    return (
      checkLinearFamily(settings) ??
      (settings.feature ? null : ["This view needs a numeric feature."])
    );
  },

  buildRequests(settings) {
    const { feature, scaling, noise, reliability, options } = settings;
    const singleFeature = {
      features: [feature.name],
      exclude: undefined,
      categorical: undefined,
      // `correction` rejects imputed values, whose error is not that of a measurement.
      missing: options.missing && "drop",
    };
    const requests = [
      ["equivalence", { ...singleFeature, scaling, noise, simulation: { enabled: false } }],
      ["correction", { ...singleFeature, error: { reliability: Number(reliability) } }],
    ];
    // Only a response with a value for each row tells which rows were fitted.
    if (!isLargeFile(settings)) requests.push(["decomposition", singleFeature]);
    return requests;
  },

  render(responses, settings) {
    const [equivalence, { corrected }, decomposition] = responses;
    const rows = decomposition ? listPlottedRows(settings, decomposition.row_indices) : [];
    const { feature, reliability } = settings;
    const interval = corrected.confidence_intervals?.[0].map((bound) => formatNumber(bound));
    return {
      summary: [
        `On ${feature.name} alone, with no other feature, the slope is ${formatSlope(equivalence.ols)}. `,
        ...describeAttenuation(equivalence, settings),
        `If the feature already has classical measurement error, with reliability ${reliability}, `,
        createBold(`the corrected slope is ${formatSlope(corrected)}`, "ridge"),
        interval ? ` (95% confidence interval: ${interval.join(" to ")}).` : ".",
      ],
      notes: listNotes(responses, settings),
      charts: [buildAttenuationChart(equivalence, corrected, rows, settings)],
    };
  },
};
