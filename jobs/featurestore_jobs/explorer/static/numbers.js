// Numbers as the page writes them.

/** @param {number} value */
export function count(value) {
  return value.toLocaleString("en");
}

/** @param {number} value */
export function percent(value, digits = 0) {
  return `${(100 * value).toFixed(digits)}%`;
}

/** @param {number} value */
export function brief(value) {
  return Number.isInteger(value) ? String(value) : String(Number(value.toPrecision(3)));
}

/**
 * A mean outcome: an accuracy in percent, and any other as it is.
 * @param {Overview} overview
 * @param {number | null} value
 */
export function level(overview, value, digits = 0) {
  if (value === null) return "–";
  return overview.outcome?.graded ? brief(value) : percent(value, digits);
}
