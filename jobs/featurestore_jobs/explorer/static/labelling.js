// The controls that review one image's label.

import { address, go } from "./address.js";
import { button, element, fill, quiet } from "./dom.js";
import { messageOf } from "./server.js";

/**
 * @param {import("./review.js").Review} review
 * @param {Detail} detail
 */
export function labelling(review, { card, next, stored_label, predicted_label }) {
  const state = element("p", { role: "status" });
  const describe = () => {
    const label = review.labelOf(card.id);
    const decided = label === stored_label ? `Confirmed as ${label}` : `Corrected to ${label}`;
    fill(state, label !== undefined && element("b", {}, `${decided}, and not yet saved.`));
  };
  const decide = async (/** @type {string | null} */ label) => {
    const isNew = label !== null && label !== stored_label && !review.knows(label);
    if (isNew && !confirm(`No image has the label “${label}” yet. Use it all the same?`)) return;
    try {
      await review.decide(card.id, label);
      describe();
      const isStillShown = state.closest("dialog")?.open && address().get("image") === card.id;
      if (label !== null && next !== null && isStillShown) go({ image: next }, true);
    } catch (error) {
      fill(state, element("span", { className: "failure" }, `That was not kept. ${messageOf(error)}`));
    }
  };
  const input = element("input", { ariaLabel: "Another label", placeholder: "Another label (L)", required: true });
  input.setAttribute("list", "labels");
  input.dataset.shortcut = "l";
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    input.closest("dialog")?.focus();
    if (input.value.trim()) decide(input.value.trim());
  };
  /**
   * @param {string} shortcut
   * @param {string} text
   * @param {string | null} label
   */
  const action = (shortcut, text, label) => {
    const made = button(`${text} (${shortcut.toUpperCase()})`, () => decide(label), { key: shortcut });
    made.dataset.shortcut = shortcut;
    return made;
  };
  describe();
  return [
    element("h3", {}, "Review the label"),
    element(
      "div",
      { className: "row" },
      stored_label !== null && action("c", `Confirm ${stored_label}`, stored_label),
      predicted_label !== null &&
        predicted_label !== stored_label &&
        action("p", `Take ${predicted_label}`, predicted_label),
      element("form", { onsubmit }, input),
      action("u", "Undo", null),
    ),
    state,
    stored_label !== card.label && quiet("The label above is the predictions table's. A review changes the dataset's."),
  ];
}
