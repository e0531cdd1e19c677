// Scales, which map the values of an axis to positions and choose its ticks.

import { formatNumber, formatPercent } from "../format.js";

const SUPERSCRIPTS = Object.fromEntries(
  [..."-0123456789"].map((character, index) => [character, "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"[index]]),
);
// A range that is narrower than this, relative to its maximum, is treated as a single value.
const MIN_RELATIVE_RANGE = 1e-9;
const RANGE_PADDING = 0.04;
const SINGLE_VALUE_PADDING = 0.1;
// On a logarithmic axis, 0 is drawn this proportion of the range below the smallest positive value.
const ZERO_OFFSET = 0.2;

function formatTick(value, { percent }) {
  if (percent) return formatPercent(value, 6);
  if (value === 0 || (Math.abs(value) >= 1e-3 && Math.abs(value) < 1e7))
    return formatNumber(value, 9);
  const [mantissa, exponent] = Number(value.toPrecision(9)).toExponential().split("e");
  const superscript = [...exponent].map((character) => SUPERSCRIPTS[character] ?? "").join("");
  return mantissa === "1" ? `10${superscript}` : `${mantissa}×10${superscript}`;
}

/** Returns the multiples of `step` from `low` to `high`, inclusive. */
function listMultiples(low, high, step) {
  const firstFactor = Math.ceil(low / step);
  const length = Math.max(Math.floor(high / step) - firstFactor + 1, 0);
  // Adding 0 turns -0 into 0, which is formatted without a sign.
  return Array.from({ length }, (_, index) => (firstFactor + index) * step + 0);
}

function computeLinearTicks(low, high, tickCount) {
  const magnitude = 10 ** Math.floor(Math.log10((high - low) / tickCount));
  const steps = [1, 2, 5, 10].map((factor) => factor * magnitude);
  const step = steps.find((candidate) => (high - low) / candidate <= tickCount);
  return listMultiples(low, high, step);
}

/** Returns tick values from 10^`low` to 10^`high`, with three per decade if they fit. */
function computeLogTicks(low, high, tickCount) {
  const exponents = listMultiples(Math.floor(low), high, Math.ceil((high - low) / tickCount));
  const factors = 3 * (high - low) <= tickCount ? [1, 2, 5] : [1];
  return exponents
    .flatMap((exponent) => factors.map((factor) => factor * 10 ** exponent))
    .filter((tick) => Math.log10(tick) >= low && Math.log10(tick) <= high);
}

/**
 * Returns the padded [low, high] of `values`. A linear axis that starts at 0 is not padded below.
 */
function computeDomain(values, isLog) {
  // Math.min(...values) would exceed the argument limit for long series.
  const min = values.length ? values.reduce((left, right) => Math.min(left, right)) : 0;
  const max = values.length ? values.reduce((left, right) => Math.max(left, right)) : 1;
  const isSingleValue = max - min <= MIN_RELATIVE_RANGE * Math.abs(max);
  const padding = isSingleValue
    ? SINGLE_VALUE_PADDING * Math.abs(max) || 1
    : RANGE_PADDING * (max - min);
  return [min === 0 && !isLog ? 0 : min - padding, max + padding];
}

function createCategoricalScale(names, tickCount) {
  const stride = Math.ceil(names.length / tickCount);
  const ticks = names
    .map((label, value) => ({ value, label }))
    .filter(({ value }) => value % stride === 0);
  return { normalize: (index) => (index + 0.5) / names.length, ticks };
}

function createLinearScale(values, tickCount) {
  const [low, high] = computeDomain(values, false);
  return {
    normalize: (value) => (value - low) / (high - low),
    tickValues: computeLinearTicks(low, high, tickCount),
  };
}

/** Returns a logarithmic scale. If `values` include 0, it has its own tick at the low end. */
function createLogScale(values, tickCount) {
  const [low, high] = computeDomain(values.filter((value) => value > 0).map(Math.log10), true);
  const hasZero = values.includes(0);
  const zeroPosition = low - ZERO_OFFSET * (high - low);
  const [start] = hasZero ? computeDomain([zeroPosition, high], true) : [low];
  return {
    normalize: (value) => ((value ? Math.log10(value) : zeroPosition) - start) / (high - start),
    tickValues: [...(hasZero ? [0] : []), ...computeLogTicks(low, high, tickCount)],
  };
}

/**
 * Returns the scale of `axis` that covers `values`. Its `normalize(value)` runs from 0 to 1 along
 * the axis, and its `ticks` are about `tickCount` objects with a `value` and a `label`.
 */
export function createScale(axis, values, tickCount) {
  if (axis.names) return createCategoricalScale(axis.names, tickCount);
  const createNumericScale = axis.log ? createLogScale : createLinearScale;
  const finiteValues = (axis.range ?? values).filter(Number.isFinite);
  const { normalize, tickValues } = createNumericScale(finiteValues, tickCount);
  const ticks = tickValues.map((value) => ({ value, label: formatTick(value, axis) }));
  return { normalize, ticks };
}
