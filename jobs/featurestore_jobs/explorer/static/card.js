// An image with what the model said of it. Choosing it opens the image alone.

import { address, go } from "./address.js";
import { element } from "./dom.js";
import { brief } from "./numbers.js";
import { framed } from "./pictures.js";

/** @param {Card} card */
export function verdictOf(card) {
  const mark = card.correct === null ? card.prediction && "→" : card.correct ? "✓" : "✗";
  const className = card.correct === null ? "" : card.correct ? "right" : "wrong";
  const title = card.performance === null ? "confidence" : "performance";
  const number = card.performance ?? card.confidence;
  return element(
    "span",
    { className: "verdict" },
    element("span", { className }, [mark, card.prediction].filter(Boolean).join(" ")),
    number !== null && element("span", { className: "quiet", title }, brief(number)),
  );
}

/** @param {Card} card */
export function cardOf(card) {
  const open = () => go({ image: card.id }, address().has("image"));
  const made = element(
    "button",
    { type: "button", className: "card", key: card.id, onclick: open },
    framed(card.id),
    element("span", {}, card.label ?? card.id),
    verdictOf(card),
    card.remark && element("span", { className: "quiet", title: card.remark }, card.remark),
  );
  made.dataset.id = card.id;
  return made;
}

/** @param {Card[]} cards */
export function strip(cards) {
  return element("div", { className: "strip" }, ...cards.map(cardOf));
}
