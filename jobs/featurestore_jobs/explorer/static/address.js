// The address holds all of the page's state.

/** @typedef {Record<string, string | string[] | null>} Changes */

const NARROWING = ["where", "id", "finding", "listed", "lasso", "text", "like", "k"];
const SELECTING = [...NARROWING, "edit", "sort", "order"];
const TOKEN = "token";

/** The changes that select every row again. */
export const EVERYTHING = Object.fromEntries(NARROWING.map((name) => [name, null]));

export function address() {
  return new URLSearchParams(location.search);
}

/**
 * @param {URLSearchParams} fields
 * @param {Changes} changes
 */
function changed(fields, changes) {
  for (const [name, values] of Object.entries(changes)) {
    fields.delete(name);
    for (const value of [values || []].flat()) fields.append(name, value);
  }
  return fields;
}

/**
 * The part of the address that says which rows to show, as the server takes it.
 * @param {Changes} changes
 */
export function selection(changes = {}) {
  const fields = [...address()].filter(([name]) => SELECTING.includes(name));
  return changed(new URLSearchParams(fields), changes).toString();
}

/** @param {Changes} changes */
export function linkTo(changes) {
  return `?${changed(address(), changes)}`;
}

/**
 * @param {string} link
 * @param {boolean} replace Whether the Back button should pass this step over.
 */
export function follow(link, replace = false) {
  history[replace ? "replaceState" : "pushState"](null, "", link);
  dispatchEvent(new PopStateEvent("popstate"));
}

/** @param {Changes} changes */
export function go(changes, replace = false) {
  follow(linkTo(changes), replace);
}

/** @param {string[]} conditions */
export function hasConditions(conditions) {
  const where = address().getAll("where");
  return conditions.every((condition) => where.includes(condition));
}

/**
 * Adds conditions, or takes them away if they are there. Those on the `replaced` columns go in either case.
 * @param {string[]} conditions
 * @param {string[]} replaced
 */
export function toggleConditions(conditions, replaced = []) {
  const others = address()
    .getAll("where")
    .filter((one) => !conditions.includes(one) && !replaced.includes(one.split(/[!<>=]/)[0] ?? ""));
  go({ where: hasConditions(conditions) ? others : [...others, ...conditions] });
}

export function token() {
  return address().get(TOKEN) ?? "";
}

/** Each run has a new token. This browser keeps the latest, so that bookmarks outlive a run. */
export function rememberToken() {
  localStorage.setItem(TOKEN, token());
}

export function takeRememberedToken() {
  const remembered = localStorage.getItem(TOKEN);
  if (remembered) history.replaceState(null, "", linkTo({ [TOKEN]: remembered }));
}
