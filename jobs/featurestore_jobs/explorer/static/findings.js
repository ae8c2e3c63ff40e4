// The tested findings, and beside one of them the similar images that go well.

import { EVERYTHING, linkTo } from "./address.js";
import { strip } from "./card.js";
import { element, quiet } from "./dom.js";
import { brief, count, level, percent } from "./numbers.js";
import { Panel } from "./panel.js";

const EXAMPLES = 8;

/**
 * @param {Overview} overview
 * @param {Finding} finding
 */
function figures(overview, finding) {
  const graded = overview.outcome?.graded;
  const points = (/** @type {number} */ value) => (graded ? brief(value) : (100 * value).toFixed(1));
  const parts = [
    `${count(finding.size)} ${overview.things}`,
    `${overview.outcome?.name} ${level(overview, finding.performance, 1)}, and ${level(overview, finding.rest, 1)} on the rest`,
    `a gap of ${points(finding.gap)}${graded ? "" : " points"}`,
    `allowing for luck, ${points(finding.cautious)} (95% interval ${points(finding.low)} to ${points(finding.high)})`,
  ];
  if (finding.share !== null) parts.push(`${percent(finding.share)} of all ${graded ? "loss" : "mistakes"}`);
  return parts.join(" · ");
}

/** @param {Finding} finding */
function remarks(finding) {
  return [
    finding.kind === "unnamed" && "These images look alike, but no text fits them.",
    finding.inside && `They do worse than the others of: ${finding.inside}.`,
    finding.drawn && `Taken for ${finding.often_taken_for} in ${percent(finding.drawn)} of their mistakes.`,
    finding.also.length && `Much the same images: ${finding.also.join("; ")}.`,
  ]
    .filter(Boolean)
    .join(" ");
}

/**
 * @param {Overview} overview
 * @param {ShownFinding} shown
 * @param {number} place
 */
function article(overview, { title, finding, cards }, place) {
  const href = linkTo({ ...EVERYTHING, tab: "images", finding: title, image: null });
  return element(
    "article",
    { className: "box" },
    element(
      "h3",
      {},
      element("a", { href }, `${place + 1}. ${title}`),
      " ",
      element("span", { className: "tag" }, finding.kind),
    ),
    element("p", {}, figures(overview, finding)),
    remarks(finding) && quiet(remarks(finding)),
    strip(cards.slice(0, EXAMPLES)),
  );
}

/**
 * @param {Overview} overview
 * @param {Answers["findings"]} answer
 */
function opening(overview, { basis, findings, too_few_units, units }) {
  const known = basis === "performance";
  const overall = known
    ? `has ${overview.outcome?.name} ${level(overview, overview.outcome?.mean ?? null, 1)} on ${count(overview.rows)} ${overview.things}.`
    : "has no result that is known to be right or wrong, so this goes by its confidence.";
  const worse = known ? "does significantly worse" : "is significantly less sure";
  let verdict = `It ${worse} on ${findings.length === 1 ? "this set" : `these ${findings.length} sets`}.`;
  if (!findings.length) verdict = `No set of ${overview.things} was found on which it ${worse}.`;
  if (too_few_units) verdict = `There are too few independent units to tell where it fails: ${units}.`;
  return element("p", { className: "opening" }, element("b", {}, overview.model), ` ${overall} ${verdict}`);
}

/** @param {Overview} overview */
export function findingsPanel(overview) {
  const meanwhile = "Testing where the model fails. The Images tab works meanwhile…";
  return new Panel("findings", meanwhile, (answer) => [
    opening(overview, answer),
    answer.findings.length > 0 &&
      quiet(
        "Choose one to see all of its images. The chance that any finding is mere luck is at most 5%. ",
        "A finding says where the model fails, which need not be why.",
      ),
    answer.sink &&
      quiet(`The prediction ${answer.sink.prediction} draws ${percent(answer.sink.share)} of all mistakes.`),
    ...answer.findings.map((shown, place) => article(overview, shown, place)),
    ...answer.notices.map((notice) => quiet(notice)),
  ]);
}

export function besidePanel() {
  return new Panel("beside", "Finding similar images…", (cards) => [
    element("h2", {}, "Similar ones that go well"),
    quiet(cards.length ? "They are outside the finding, and nearest to a sample of it." : "There are none."),
    strip(cards),
  ]);
}
