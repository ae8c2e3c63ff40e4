// Building the page. Strings only ever become text nodes, so users' text stays text.

/** @typedef {Node | string | false | null | undefined} Child */

/** @param {Child[]} children */
function present(children) {
  return /** @type {(Node | string)[]} */ (children.filter(Boolean));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]> & {key?: string}} properties `key` finds the element again after `fill`.
 * @param {Child[]} children
 */
export function element(tag, properties, ...children) {
  const { key, ...own } = /** @type {{key?: string}} */ (properties);
  const made = document.createElement(tag);
  Object.assign(made, own);
  if (key) made.dataset.key = key;
  made.append(...present(children));
  return made;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Replaces an element's children, and keeps the keyboard's focus where it was.
 * @param {HTMLElement} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  const focused = /** @type {HTMLElement | null} */ (document.activeElement);
  const key = parent.contains(focused) && focused?.dataset.key;
  parent.replaceChildren(...present(children));
  if (key) withKey(parent, key)?.focus({ preventScroll: true });
}

/**
 * @param {HTMLElement} parent
 * @param {string} key
 */
export function withKey(parent, key) {
  return /** @type {HTMLElement | null} */ (parent.querySelector(`[data-key="${CSS.escape(key)}"]`));
}

/**
 * @param {string} text
 * @param {() => unknown} onclick
 * @param {Partial<HTMLButtonElement> & {key?: string}} properties
 */
export function button(text, onclick, properties = {}) {
  return element("button", { type: "button", key: text, onclick, ...properties }, text);
}

/** @param {Child[]} children */
export function quiet(...children) {
  return element("p", { className: "quiet" }, ...children);
}

/**
 * @param {string} label
 * @param {[value: string, text: string][]} options
 * @param {string} chosen
 * @param {(value: string) => void} choose
 */
export function choice(label, options, chosen, choose) {
  const select = element(
    "select",
    { key: label, ariaLabel: label, onchange: () => choose(select.value) },
    ...options.map(([value, text]) => element("option", { value, selected: value === chosen }, text)),
  );
  return element("label", {}, `${label} `, select);
}

/**
 * A row whose background is filled to `share` of its width.
 * @template {HTMLElement} Row
 * @param {Row} row
 * @param {number} share
 */
export function withBar(row, share) {
  row.classList.add("bar");
  row.style.setProperty("--share", `${100 * Math.max(share, 0)}%`);
  return row;
}
