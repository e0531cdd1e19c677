// Formatting of numbers, models and noise options for display.

// A proportion that needs more digits to differ from 1 differs only by rounding error.
const MAX_PROPORTION_DIGIT_COUNT = 12;

export const FAMILY_NAMES = { gaussian: "linear", binomial: "logistic", poisson: "Poisson" };

/** Returns `value` rounded to `digitCount` significant digits, or "unknown" if it is null. */
export function formatNumber(value, digitCount = 3) {
  if (value && Math.abs(value) < 1e-4) return value.toExponential(digitCount - 1);
  return value?.toLocaleString("en", { maximumSignificantDigits: digitCount }) ?? "unknown";
}

export const formatCount = (count) => count.toLocaleString("en");

/** Returns at least `minDigitCount`, and enough digits that `proportion` is not rounded up to 1. */
function countProportionDigits(proportion, minDigitCount) {
  for (let count = minDigitCount; count <= MAX_PROPORTION_DIGIT_COUNT; count++) {
    if (proportion >= 1 || Number(proportion.toPrecision(count)) < 1) return count;
  }
  return minDigitCount;
}

export const formatProportion = (proportion, digitCount = 3) =>
  formatNumber(proportion, countProportionDigits(proportion, digitCount));

export const formatPercent = (proportion, digitCount = 2) =>
  `${formatNumber(100 * proportion, countProportionDigits(proportion, digitCount))}%`;

export const capitalize = (text) => text[0].toUpperCase() + text.slice(1);

/** Returns a phrase for a request's `noise` option, such as "dropout at rate 0.3". */
export function describeNoise({ kind, rate, sigma, scale, steps }) {
  if (steps)
    return `jitter of sigma ${formatNumber(steps[0].sigma)} and then ${describeNoise(steps[1])}`;
  if (kind === "dropout") return `dropout at rate ${formatProportion(rate)}`;
  if (kind === "empirical") return `empirical noise at scale ${formatNumber(scale)}`;
  return `${kind} noise with sigma ${formatNumber(sigma)}`;
}

/** Returns a phrase for a stored `model`, such as "softmax regression for 3 classes". */
export function describeModel({ family, labels, link }) {
  if (!link) return `${FAMILY_NAMES[family]} regression`;
  const name = link === "softmax" ? "softmax" : "one-vs-rest logistic";
  return `${name} regression for ${formatCount(labels.length)} classes`;
}

export function describeCrossValidation({ method, folds: foldCount }) {
  if (method === "loo") return "leave-one-out cross-validation";
  return `${foldCount}-fold ${method === "forward" ? "forward " : ""}cross-validation`;
}
