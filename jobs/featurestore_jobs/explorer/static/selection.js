// The bar above the grid: what is selected, how the model does on it, and what can be done with it.

import { address, EVERYTHING, go, selection } from "./address.js";
import { button, choice, element, fill, quiet } from "./dom.js";
import { report } from "./notices.js";
import { count, level } from "./numbers.js";
import { Panel } from "./panel.js";
import { download } from "./server.js";

/** @type {Record<string, string>} */
const LISTS = { copies: "copies", labels: "doubtful labels", flipped: "flipped by the edits" };
/** @type {Record<string, (value: string) => string>} */
const CHIPS = {
  finding: (title) => `finding: ${title}`,
  listed: (name) => LISTS[name] ?? name,
  where: (condition) => condition,
  id: (id) => id,
  lasso: () => "inside the lasso",
  text: (text) => `“${text}”`,
  like: (query) => `like ${new URLSearchParams(query).get("id") ?? "the earlier selection"}`,
};
const HITS = ["30", "100", "300", "1000"];

/** @param {string} query The images to find more of. */
export function moreLike(query) {
  go({ ...EVERYTHING, tab: "images", sort: null, order: null, image: null, like: query });
}

function chosen() {
  return [...address()].filter(([name]) => Object.hasOwn(CHIPS, name));
}

function chips() {
  return chosen().map(([name, value]) => {
    const text = CHIPS[name]?.(value) ?? value;
    const others = address()
      .getAll(name)
      .filter((other) => other !== value);
    return button(`${text} ✕`, () => go({ [name]: others }), { className: "chip", ariaLabel: `Remove ${text}` });
  });
}

/**
 * @param {Overview} overview
 * @param {Answers["summary"]} summary
 */
function figures(overview, { rows, performance, rest, tested }) {
  const hasOutcome = performance !== null;
  return element(
    "p",
    { role: "status" },
    element("b", {}, `${count(rows)} ${rows === 1 ? overview.things.slice(0, -1) : overview.things}`),
    hasOutcome && ` · ${overview.outcome?.name} ${level(overview, performance, 1)}`,
    hasOutcome && rest !== null && `, and ${level(overview, rest, 1)} on the rest `,
    hasOutcome &&
      rest !== null &&
      element(
        "span",
        { className: tested ? "tag" : "tag untested", title: tested ? "" : "This difference may be chance." },
        tested ? "tested" : "untested",
      ),
  );
}

/** @param {Overview} overview */
function tools(overview) {
  const fields = address();
  const isSearch = fields.has("text") || fields.has("like");
  const isDown = fields.get("order") === "down";
  const own = isSearch ? "similarity" : fields.has("listed") ? "rank" : "dataset order";
  const columns = ["id", ...overview.columns].map((name) => /** @type {[string, string]} */ ([name, name]));
  const hits = HITS.map((k) => /** @type {[string, string]} */ ([k, k]));
  return [
    choice("Sort by", [["", own], ...columns], fields.get("sort") ?? "", (sort) => go({ sort })),
    fields.has("sort") &&
      button(isDown ? "Highest first" : "Lowest first", () => go({ order: isDown ? null : "down" }), { key: "order" }),
    isSearch && choice("Nearest", hits, fields.get("k") ?? "100", (k) => go({ k })),
    chosen().length > 0 && button("More like these", () => moreLike(selection({ sort: null, order: null }))),
    button("Download", () => download("selection.csv", selection()).catch(report)),
  ];
}

/**
 * @param {HTMLElement} root
 * @param {Overview} overview
 */
export function selectionBar(root, overview) {
  const command = element("div", {});
  const summary = new Panel("summary", "Counting…", (answer) => {
    const { lines, note } = answer.command;
    fill(command, note && quiet(note), element("pre", {}, lines.join("\n")));
    return [figures(overview, answer)];
  });
  const chipRow = element("div", { className: "row" });
  const toolRow = element("div", { className: "row" });
  const shownCommand = element("details", { className: "command" }, element("summary", {}, "Command"), command);
  fill(root, chipRow, summary.root, toolRow, shownCommand);
  return () => {
    fill(chipRow, ...chips(), chosen().length > 1 && button("Clear all", () => go(EVERYTHING)));
    fill(toolRow, ...tools(overview));
    summary.show(selection({ sort: null, order: null }));
  };
}
