// Editing concepts in place, and what that does to ORCA-R.

import { address, go } from "./address.js";
import { button, element, fill, quiet } from "./dom.js";
import { report } from "./notices.js";
import { count } from "./numbers.js";
import { Panel } from "./panel.js";
import { download } from "./server.js";

/** @type {Record<string, string>} */
const METRICS = { accuracy: "Accuracy", auroc: "AUROC", fpr95: "FPR95" };

/** @returns {Edit[]} */
function edits() {
  try {
    return address()
      .getAll("edit")
      .map((edit) => JSON.parse(edit));
  } catch {
    return []; // The server says what is wrong with the address.
  }
}

/** @param {Edit[]} wanted */
function setEdits(wanted) {
  go({ edit: wanted.map((edit) => JSON.stringify(edit)), listed: wanted.length ? "flipped" : null });
}

function editQuery() {
  return new URLSearchParams([...address()].filter(([name]) => name === "edit")).toString();
}

/** @param {number | null} value */
function points(value, signed = false) {
  return value === null ? "–" : `${signed && value > 0 ? "+" : ""}${(100 * value).toFixed(2)}`;
}

/** @param {Answers["comparison"]} comparison */
function changes({ metrics, flipped, fixed, broken }) {
  const headings = ["", "Before", "After", "Change", "95% interval"].map((text) => element("th", {}, text));
  const rows = Object.entries(metrics)
    .filter(([name]) => name in METRICS)
    .map(([name, { before, after, change, low, high }]) => {
      const cells = [points(before), points(after), points(change, true), `${points(low)} to ${points(high)}`];
      return element("tr", {}, element("th", {}, METRICS[name]), ...cells.map((text) => element("td", {}, text)));
    });
  return [
    rows.length > 0 && element("table", {}, element("tr", {}, ...headings), ...rows),
    element("p", { role: "status" }, `${count(flipped)} flipped: ${count(fixed)} fixed and ${count(broken)} broken.`),
    element(
      "div",
      { className: "row" },
      button("Download the concepts", () => download("edited.json", editQuery()).catch(report)),
      button("Undo all edits", () => setEdits([])),
    ),
  ];
}

/**
 * @param {string} name
 * @param {string} original
 * @param {number} place
 */
function field(name, original, place) {
  const isOwn = (/** @type {Edit} */ edit) => edit[0] === name && edit[1] === place;
  const input = element("input", { ariaLabel: `Concept ${place + 1} of ${name}`, placeholder: original });
  input.onchange = () => {
    const text = input.value.trim();
    const others = edits().filter((edit) => !isOwn(edit));
    setEdits(text && text !== original ? [...others, [name, place, text]] : others);
  };
  const update = () => {
    input.value = edits().find(isOwn)?.[2] ?? original;
    input.classList.toggle("edited", input.value !== original);
  };
  return { input, update };
}

/** @param {[string, string[]][]} concepts */
export function conceptsTool(concepts) {
  const panel = new Panel("comparison", "Scoring again…", changes);
  const result = element("div", { className: "result" });
  /** @type {(() => void)[]} */
  const updates = [];
  // A class gets its fields when it is opened, since there can be a thousand classes.
  const classes = concepts.map(([name, own], at) => {
    const open = at === 0 || edits().some((edit) => edit[0] === name);
    const box = element("details", { open }, element("summary", {}, name));
    box.ontoggle = () => {
      box.ontoggle = null;
      for (const { input, update } of own.map((text, place) => field(name, text, place))) {
        box.append(input);
        updates.push(update);
        update();
      }
      if (!own.length) box.append(quiet("This class has only its name."));
    };
    return box;
  });
  const hint = quiet("Change a concept and press Enter. ORCA-R is scored again, and your file stays as it is.");
  return {
    root: element("div", { className: "concepts" }, element("h2", {}, "Concepts"), result, ...classes),
    pause: () => panel.pause(),
    show() {
      for (const update of updates) update();
      fill(result, address().has("edit") ? panel.root : hint);
      if (address().has("edit")) panel.show(editQuery());
    },
  };
}
