// Formatting of numbers, models and noise options for display.

// A proportion that needs more digits to differ from 1 differs only by rounding error.
const MAX_PROPORTION_DIGIT_COUNT = 12;
// A smaller relative distance between two fits may be only the tolerance of a solver.
export const MIN_RELATIVE_DISTANCE = 1e-5;
const MAX_LISTED_NAME_COUNT = 4;

export const FAMILY_NAMES = { gaussian: "linear", binomial: "logistic", poisson: "Poisson" };

/** Returns `value` rounded to `digitCount` significant digits, or "unknown" if it is null. */
export function formatNumber(value, digitCount = 3) {
  if (value && Math.abs(value) < 1e-4) return value.toExponential(digitCount - 1);
  return (
    value?.toLocaleString("en", {
      maximumSignificantDigits: digitCount,
      signDisplay: "negative",
    }) ?? "unknown"
  );
}

export const formatCount = (count) => count.toLocaleString("en");

/** Returns `count` with its noun, such as "1 row" or "1,200 rows". */
export const formatQuantity = (count, singular, plural = `${singular}s`) =>
  `${formatCount(count)} ${count === 1 ? singular : plural}`;

/** Returns the first few of `names` in quotes, followed by the count of the others. */
export function formatNames(names) {
  const listed = names.slice(0, MAX_LISTED_NAME_COUNT).map((name) => `“${name}”`);
  const otherCount = names.length - listed.length;
  return listed.join(", ") + (otherCount ? ` and ${formatCount(otherCount)} more` : "");
}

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

export const formatDistance = (relativeDistance) =>
  relativeDistance < MIN_RELATIVE_DISTANCE
    ? `under ${formatPercent(MIN_RELATIVE_DISTANCE)}`
    : formatPercent(relativeDistance);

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
