// A filter for each column, with counts and the mean outcome for its values.

import { address, go, hasConditions, selection, toggleConditions } from "./address.js";
import { element, quiet, withBar } from "./dom.js";
import { count, level } from "./numbers.js";
import { Panel } from "./panel.js";

const FIRST = ["correct", "performance", "label", "prediction", "confidence"];
const OPEN_AT_FIRST = ["correct", "performance", "label"];

/**
 * @param {Overview} overview
 * @param {string} column
 * @param {Answers["facet"]} facet
 */
function values(overview, column, facet) {
  const most = Math.max(...facet.values.map((value) => value.rows));
  // Values of a column are alternatives, and its ranges are not.
  const hasRanges = facet.values.some(({ where }) => !where[0]?.startsWith(`${column}=`));
  const rows = facet.values.map(({ name, where, rows, performance }) => {
    const onclick = () => toggleConditions(where, hasRanges ? [column] : []);
    const row = element(
      "button",
      { type: "button", key: name, title: name, ariaPressed: String(hasConditions(where)), onclick },
      element("span", {}, name),
      element("span", {}, count(rows)),
      overview.outcome &&
        element("span", { className: "quiet", title: overview.outcome.name }, level(overview, performance)),
    );
    return withBar(row, rows / most);
  });
  return [
    ...rows,
    !rows.length && quiet("No values here."),
    facet.more > 0 && quiet(`And ${count(facet.more)} rarer ones.`),
  ];
}

function typedCondition() {
  const input = element("input", { ariaLabel: "Add a condition", placeholder: "column<0.5", required: true });
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    go({ where: [...address().getAll("where"), input.value] });
    input.value = "";
  };
  return element("form", { onsubmit }, input);
}

/**
 * @param {HTMLDetailsElement} root
 * @param {Overview} overview
 */
export function filters(root, overview) {
  const columns = new Set([...FIRST.filter((name) => overview.columns.includes(name)), ...overview.columns]);
  root.open = matchMedia("(min-width: 900px)").matches;
  root.append(typedCondition());
  const updates = [...columns].map((column) => {
    const panel = new Panel("facet", "Counting…", (facet) => values(overview, column, facet));
    const update = () => root.open && box.open && panel.show(selection({ column, sort: null, order: null }));
    /** @type {HTMLDetailsElement} */
    const box = element(
      "details",
      { open: OPEN_AT_FIRST.includes(column) },
      element("summary", {}, column),
      panel.root,
    );
    for (const opened of [box, root]) opened.addEventListener("toggle", () => root.offsetParent && update());
    root.append(box);
    return update;
  });
  return () => {
    for (const update of updates) update();
  };
}
