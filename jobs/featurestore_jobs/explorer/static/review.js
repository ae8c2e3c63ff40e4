// Labels that have been confirmed or corrected, and saving them. The server keeps them, so a reload loses none.

import { button, byId, element, fill } from "./dom.js";
import { notify, report } from "./notices.js";
import { count } from "./numbers.js";
import { ask, download, send } from "./server.js";

const AFTER_RELOAD = "notices";

export class Review {
  /** @type {Map<string, string>} */
  #labels = new Map();
  #overview;

  /** @param {Overview} overview */
  constructor(overview) {
    this.#overview = overview;
    for (const notice of JSON.parse(sessionStorage.getItem(AFTER_RELOAD) ?? "[]")) notify(notice);
    sessionStorage.removeItem(AFTER_RELOAD);
  }

  async load() {
    const decisions = await ask("decisions");
    this.#labels = new Map(decisions.map(({ id, label }) => [id, label]));
    const stale = decisions.filter(({ fits }) => !fits).map(({ id }) => id);
    if (stale.length) {
      notify(
        `${count(stale.length)} unsaved labels, such as that of ${stale[0]}, are for images that have changed in the ` +
          "store since. They are neither saved nor downloaded until you review them again.",
      );
    }
    this.#draw();
  }

  /** @param {string} label */
  knows(label) {
    return this.#overview.labels.includes(label) || [...this.#labels.values()].includes(label);
  }

  /** @param {string} id */
  labelOf(id) {
    return this.#labels.get(id);
  }

  /**
   * @param {string} id
   * @param {string | null} label Null takes a decision back.
   */
  async decide(id, label) {
    await send("decide", { id, label, version: this.#overview.version });
    if (label === null) this.#labels.delete(id);
    else this.#labels.set(id, label);
    this.#draw();
  }

  async #save() {
    fill(byId("review"), element("span", { className: "waiting" }, "Saving…"));
    try {
      const { name, version, changed, notices } = await send("save");
      const saved = `Saved as ${name}@${version}, with ${count(changed)} rows changed.`;
      sessionStorage.setItem(AFTER_RELOAD, JSON.stringify([saved, ...notices]));
      location.reload();
    } catch (error) {
      report(error);
      this.#draw();
    }
  }

  async #discard() {
    if (!confirm(`Discard ${count(this.#labels.size)} unsaved labels? That can't be undone.`)) return;
    await send("discard");
    await this.load();
  }

  #draw() {
    const { size } = this.#labels;
    const { unsavable } = this.#overview;
    if (!size) return fill(byId("review"));
    fill(
      byId("review"),
      element("b", {}, `${count(size)} unsaved ${size === 1 ? "label" : "labels"}`),
      unsavable
        ? element("span", {}, `They can't be saved here. ${unsavable}`)
        : button("Save as a new version", () => this.#save(), { className: "primary" }),
      button("Download for annotate", () => download("labels.csv").catch(report)),
      button("Discard", () => this.#discard().catch(report)),
    );
  }
}
