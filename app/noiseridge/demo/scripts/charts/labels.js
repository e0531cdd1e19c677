// The shortening of long names to labels that remain distinct.

const ELLIPSIS = "…";
const MIN_LABEL_LENGTH = 6;
// This many characters are kept before the first difference between two names.
const CONTEXT_LENGTH = 4;

function truncateMiddle(text, maxLength) {
  if (text.length <= maxLength) return text;
  const tailLength = Math.floor((maxLength - 1) / 2);
  const head = text.slice(0, maxLength - 1 - tailLength);
  return head + ELLIPSIS + text.slice(text.length - tailLength);
}

function countCommonPrefix([first, ...others]) {
  const differsAt = (_, index) => others.some((other) => other[index] !== first[index]);
  const index = first.split("").findIndex(differsAt);
  return index < 0 ? first.length : index;
}

const hasDuplicates = (labels) => new Set(labels).size < labels.length;

/**
 * Returns a label of about `maxLength` characters or fewer for each of `names`. A long name loses
 * its middle. Names that would then be equal show where they differ, or as a last resort a number.
 */
export function shortenLabels(names, maxLength) {
  const length = Math.max(Math.floor(maxLength), MIN_LABEL_LENGTH);
  const namesByLabel = Map.groupBy(names, (name) => truncateMiddle(name, length));
  const labelsByName = new Map();
  for (const [label, group] of namesByLabel) {
    const start = Math.max(countCommonPrefix(group) - CONTEXT_LENGTH, 0);
    for (const name of group) {
      const excerpt = truncateMiddle(ELLIPSIS + name.slice(start), length);
      labelsByName.set(name, group.length > 1 ? excerpt : label);
    }
  }
  const labels = names.map((name) => labelsByName.get(name));
  if (!hasDuplicates(labels) || hasDuplicates(names)) return labels;
  return names.map((name, index) => {
    const prefix = `${index + 1}: `;
    return prefix + truncateMiddle(name, length - prefix.length);
  });
}
