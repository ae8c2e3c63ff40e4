// One image, large.

import { address, go, selection } from "./address.js";
import { strip, verdictOf } from "./card.js";
import { button, element, fill, quiet, withBar } from "./dom.js";
import { labelling } from "./labelling.js";
import { brief, count, percent } from "./numbers.js";
import { Panel } from "./panel.js";
import { moreLike } from "./selection.js";

const CONCEPTS = 10;

/**
 * @param {string} text
 * @param {string} number
 * @param {number} share
 * @param {boolean} voted Whether it is for the predicted class.
 */
function vote(text, number, share, voted) {
  const row = element(
    "div",
    { className: voted ? "voted" : "", title: text },
    element("span", {}, text),
    element("span", {}, number),
  );
  return withBar(row, share);
}

/** @param {Why} why */
function votes({ prediction, classes, concepts }) {
  const best = Math.max(concepts[0]?.similarity ?? 0, 0.001);
  return [
    element("h3", {}, "ORCA's top classes"),
    ...classes.map(({ name, share }) => vote(name, percent(share), share, name === prediction)),
    element("h3", {}, "Its top concepts"),
    ...concepts
      .slice(0, CONCEPTS)
      .map(({ name, concept, similarity }) =>
        vote(`${name}: ${concept}`, similarity.toFixed(3), similarity / best, name === prediction),
      ),
  ];
}

/** @param {Detail} detail */
function pictures({ card, picture, masks }) {
  const shownMasks = Object.entries(masks).map(([kind, src]) =>
    element("figure", {}, element("img", { src, alt: `The ${kind} mask` }), element("figcaption", {}, kind)),
  );
  return element(
    "div",
    { className: "large" },
    picture ? element("img", { src: picture, alt: card.id }) : quiet("The picture was not found, or has changed."),
    element("div", { className: "masks" }, ...shownMasks),
  );
}

/** @param {Detail} detail */
function columns({ columns }) {
  const entries = Object.entries(columns).filter(([name, value]) => name !== "id" && value !== null);
  const pairs = entries.flatMap(([name, value]) => [
    element("dt", {}, name),
    element("dd", {}, typeof value === "number" ? brief(value) : String(value)),
  ]);
  return element("dl", {}, ...pairs);
}

/** @param {Detail} detail */
function steps({ card, place, total, previous, next }) {
  const step = (/** @type {string} */ text, /** @type {string | null} */ image, /** @type {string} */ shortcut) => {
    const made = button(text, () => go({ image }, true), { disabled: image === null });
    made.dataset.shortcut = shortcut;
    return made;
  };
  return element(
    "div",
    { className: "row" },
    step("← Previous", previous, "arrowleft"),
    place !== null && element("span", { className: "quiet" }, `${count(place + 1)} of ${count(total)}`),
    step("Next →", next, "arrowright"),
    button("More like this", () => moreLike(new URLSearchParams({ id: card.id }).toString())),
  );
}

/**
 * @param {HTMLDialogElement} dialog
 * @param {Overview} overview
 * @param {import("./review.js").Review} review
 */
export function detailDialog(dialog, overview, review) {
  const panel = new Panel("image", "Loading the image…", (detail) => [
    element("div", {}, element("h2", {}, detail.card.id), steps(detail), pictures(detail)),
    element(
      "div",
      {},
      element("p", { className: "said" }, element("b", {}, detail.card.label ?? "No label"), verdictOf(detail.card)),
      detail.card.remark && quiet(detail.card.remark),
      ...labelling(review, detail),
      ...(detail.why ? votes(detail.why) : []),
      element("h3", {}, "Columns"),
      columns(detail),
    ),
  ]);
  const neighbours = new Panel("neighbours", "Finding its neighbours…", (cards) => [
    element("h3", {}, "Nearest images"),
    strip(cards),
  ]);
  const labels = element("datalist", { id: "labels" }, ...overview.labels.map((value) => element("option", { value })));
  fill(
    dialog,
    button("Close", () => dialog.close(), { className: "close" }),
    panel.root,
    neighbours.root,
    labels,
  );
  dialog.tabIndex = -1;
  dialog.onclose = () => !dialog.open && address().has("image") && go({ image: null });

  addEventListener("keydown", (event) => {
    const isTyping = event.target instanceof HTMLInputElement || event.ctrlKey || event.metaKey || event.altKey;
    // A key that comes before the next image is there would judge one that nobody has seen.
    if (!dialog.open || isTyping || panel.root.ariaBusy === "true") return;
    const control = dialog.querySelector(`[data-shortcut="${CSS.escape(event.key.toLowerCase())}"]`);
    if (!(control instanceof HTMLElement) || (event.repeat && !event.key.startsWith("Arrow"))) return;
    event.preventDefault();
    if (control instanceof HTMLInputElement) control.focus();
    else control.click();
  });

  return () => {
    const image = address().get("image");
    if (image === null) {
      for (const part of [panel, neighbours]) part.forget();
      return dialog.close();
    }
    if (!dialog.open) dialog.showModal();
    panel.show(selection({ image }));
    neighbours.show(new URLSearchParams({ image }).toString());
  };
}
