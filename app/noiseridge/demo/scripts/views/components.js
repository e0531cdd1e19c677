// This view shows the shrinkage of each component, and the fitted values as a sum of components.

import { createBold, getElement } from "../dom.js";
import {
  capitalize,
  describeNoise,
  formatNumber,
  formatPercent,
  formatQuantity,
} from "../format.js";
import {
  buildPredictionChart,
  checkLinearFamily,
  isLargeFile,
  listIndices,
  MAX_PER_ROW_FILE_MB,
  NOISE_CONTROLS,
} from "./shared.js";

function buildSpectrumChart(components) {
  const x = listIndices(components);
  const shrinkageFactors = components.map((component) => component.shrinkage);
  const singularValues = components.map((component) => component.singular_value);
  const chart = {
    title: "Shrinkage of each component",
    series: [{ name: "Shrinkage factor", color: "ridge", mark: "bars", x, y: shrinkageFactors }],
    x: { title: "Component", names: x.map((index) => String(index + 1)) },
    y: {
      title: "Shrinkage factor",
      csvHeader: "Shrinkage factor, or singular value",
      range: [0, 1],
      percent: true,
    },
  };
  if (singularValues[0] !== null) {
    chart.title = "Singular values and their shrinkage";
    chart.series.push({
      name: "Singular value",
      color: "noisy",
      mark: "line",
      onY2: true,
      x,
      y: singularValues,
    });
    chart.y2 = { title: "Singular value", range: [0, singularValues[0]] };
  }
  return chart;
}

/** Returns a chart of the fit from the first `componentCount` components against the target. */
function buildPartialFitChart({ baseline, contributions, fitted, residuals }, componentCount) {
  const getPoint = (row) => [
    fitted[row] + residuals[row],
    contributions[row].slice(0, componentCount).reduce((sum, value) => sum + value, baseline),
  ];
  const title = `Fitted values from ${formatQuantity(componentCount, "component")}`;
  return buildPredictionChart(title, "Fitted", listIndices(fitted), getPoint);
}

export default {
  title: "Components",
  listControls: () => [...NOISE_CONTROLS, "component-toolbar"],

  getUnsupportedReason(settings) {
    const sizeReason = `This view fetches a number for every row and component, so it accepts files of up to ${MAX_PER_ROW_FILE_MB} MB.`;
    return checkLinearFamily(settings) ?? (isLargeFile(settings) ? [sizeReason] : null);
  },

  buildRequests: ({ noise, scaling }) => [
    ["decomposition", { noise, scaling, include_contributions: true }],
  ],

  render([response], settings) {
    const { components, df } = response;
    const componentCount = Math.min(Number(settings.components) || 0, components.length);
    Object.assign(getElement("components"), { max: components.length, value: componentCount });
    getElement("components-output").value = `${componentCount} of ${components.length}`;
    const formatShrinkage = (index) => formatPercent(components.at(index)?.shrinkage ?? 0);
    return {
      summary: [
        `${capitalize(describeNoise(settings.noise))} keeps `,
        createBold(`${formatShrinkage(0)} of the strongest component`, "ridge"),
        ` and ${formatShrinkage(-1)} of the weakest:`,
        ` ${formatNumber(df)} degrees of freedom, out of ${components.length}. The fit is their sum.`,
      ],
      charts: [buildSpectrumChart(components), buildPartialFitChart(response, componentCount)],
    };
  },
};
