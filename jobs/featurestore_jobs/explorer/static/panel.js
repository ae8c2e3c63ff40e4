// A part of the page that shows one of the server's answers, and says so while it waits or if that fails.

import { button, element, fill } from "./dom.js";
import { ask, messageOf } from "./server.js";

/** @param {string} text */
export function waiting(text) {
  return element("p", { className: "waiting", role: "status" }, text);
}

/**
 * @param {unknown} error
 * @param {() => void} retry
 */
export function failure(error, retry) {
  return element("p", { className: "failure", role: "alert" }, messageOf(error), " ", button("Try again", retry));
}

/** @template {keyof Answers} Question */
export class Panel {
  /** @type {string | null} */
  #query = null;
  #pending = new AbortController();
  #question;
  #meanwhile;
  #render;

  /**
   * @param {Question} question
   * @param {string} meanwhile
   * @param {(answer: Answers[Question]) => import("./dom.js").Child[]} render
   */
  constructor(question, meanwhile, render) {
    this.#question = question;
    this.#meanwhile = meanwhile;
    this.#render = render;
    this.root = element("div", { className: question });
  }

  /**
   * The earlier answer stays, dimmed, until the new one is there.
   * @param {string} query
   */
  async show(query) {
    if (query === this.#query) return;
    this.#query = query;
    this.#pending.abort();
    this.#pending = new AbortController();
    const { signal } = this.#pending;
    this.root.ariaBusy = "true";
    if (!this.root.firstChild || this.root.querySelector(":scope > .failure"))
      fill(this.root, waiting(this.#meanwhile));
    try {
      fill(this.root, ...this.#render(await ask(this.#question, query, signal)));
    } catch (error) {
      if (signal.aborted) return;
      this.#query = null;
      fill(
        this.root,
        failure(error, () => this.show(query)),
      );
    }
    this.root.ariaBusy = "false";
  }

  /** The next `show` asks again, and starts from an empty panel. */
  forget() {
    this.pause();
    this.#query = null;
    fill(this.root);
  }

  /** Frees the connection of a panel that is out of sight, since a browser has only a few. */
  pause() {
    if (this.root.ariaBusy !== "true") return;
    this.#pending.abort();
    this.#query = null;
    this.root.ariaBusy = "false";
  }
}
