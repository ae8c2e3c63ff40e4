// A grid that scrolls through any number of rows, and holds only the cards that are in sight.

import { cardOf } from "./card.js";
import { element, fill, quiet } from "./dom.js";
import { failure, waiting } from "./panel.js";
import { ask } from "./server.js";

const LEAST_WIDTH = 124;
const LEAST_WIDTH_ON_A_PHONE = 104;
const CAPTION_HEIGHT = 54;
// Browsers cut off an element that is much taller, so past this a scrolled pixel stands for several.
const MOST_HEIGHT = 8_000_000;
const PAGES_KEPT = 40;
const SETTLING_MS = 40;

export class Grid {
  #root;
  #cells = element("div", { className: "cells" });
  #spacer = element("div", { className: "spacer" }, this.#cells);
  /** @type {string | null} */
  #query = null;
  #pending = new AbortController();
  /** @type {Map<number, Card[] | null>} A page that has been asked for is null. */
  #pages = new Map();
  /** @type {Map<number, HTMLElement>} */
  #shown = new Map();
  #total = 0;
  #pageSize = 1;
  #current = 0;
  #wantsFocus = false;
  #settling = 0;

  /** @param {HTMLElement} root */
  constructor(root) {
    this.#root = root;
    root.addEventListener("scroll", () => this.#draw());
    root.addEventListener("keydown", (event) => this.#move(event));
    new ResizeObserver(() => this.#draw()).observe(root);
  }

  /** @param {string} query */
  async show(query) {
    if (query === this.#query) return;
    this.#query = query;
    this.#pending.abort();
    this.#pending = new AbortController();
    this.#total = 0;
    this.#root.ariaBusy = "true";
    if (!this.#spacer.isConnected) fill(this.#root, waiting("Finding the images…"));
    const first = await this.#fetch(0);
    if (!first) return;
    this.#pages = new Map([[0, first.cards]]);
    this.#shown = new Map();
    this.#total = first.total;
    this.#pageSize = first.size;
    this.#current = 0;
    this.#cells.replaceChildren();
    fill(this.#root, first.total ? this.#spacer : quiet("No image is in this selection."));
    this.#root.scrollTop = 0;
    this.#root.ariaBusy = "false";
    this.#draw();
  }

  /** @param {number} page */
  async #fetch(page) {
    const query = this.#query ?? "";
    const { signal } = this.#pending;
    try {
      return await ask("rows", `${query}&page=${page}`, signal);
    } catch (error) {
      if (signal.aborted) return null;
      this.#query = null;
      this.#total = 0;
      this.#root.ariaBusy = "false";
      fill(
        this.#root,
        failure(error, () => this.show(query)),
      );
      return null;
    }
  }

  /** @param {number} page */
  async #load(page) {
    this.#pages.set(page, null);
    const found = await this.#fetch(page);
    if (!found) return;
    this.#pages.set(page, found.cards);
    for (const old of [...this.#pages.keys()].slice(0, -PAGES_KEPT)) this.#pages.delete(old);
    this.#draw();
  }

  #measure() {
    const { clientWidth: width, clientHeight: height } = this.#root;
    const columns = Math.max(1, Math.floor(width / (width < 500 ? LEAST_WIDTH_ON_A_PHONE : LEAST_WIDTH)));
    const rowHeight = Math.floor(width / columns) + CAPTION_HEIGHT;
    const full = Math.ceil(this.#total / columns) * rowHeight;
    const stretch = full > MOST_HEIGHT ? (full - height) / (MOST_HEIGHT - height) : 1;
    return { columns, rowHeight, height, stretch, spacer: Math.min(full, MOST_HEIGHT) };
  }

  /** @param {number} place */
  #cell(place) {
    const card = this.#pages.get(Math.floor(place / this.#pageSize))?.[place % this.#pageSize];
    const shown = this.#shown.get(place);
    if (shown && (shown.dataset.id || !card)) return shown;
    const cell = card ? cardOf(card) : element("div", { className: "card" }, element("span", { className: "frame" }));
    cell.addEventListener("focus", () => {
      this.#current = place;
    });
    return cell;
  }

  #draw() {
    if (!this.#total || !this.#root.clientWidth) return;
    const { columns, rowHeight, height, stretch, spacer } = this.#measure();
    this.#spacer.style.height = `${spacer}px`;
    const top = this.#root.scrollTop * stretch;
    const firstRow = Math.max(0, Math.floor(top / rowHeight) - 1);
    const end = Math.min(this.#total, (Math.ceil((top + height) / rowHeight) + 1) * columns);
    const places = Array.from({ length: end - firstRow * columns }, (_, at) => firstRow * columns + at);
    Object.assign(this.#cells.style, {
      gridTemplateColumns: `repeat(${columns}, minmax(0, 1fr))`,
      gridAutoRows: `${rowHeight}px`,
      top: `${this.#root.scrollTop + firstRow * rowHeight - top}px`,
    });
    this.#shown = new Map(places.map((place) => [place, this.#cell(place)]));
    const current = this.#current;
    fill(this.#cells, ...this.#shown.values());
    this.#current = current; // Filling has given the focus back to the card that had it.
    // The grid is one stop for the Tab key, and the arrows move within it.
    const stop = this.#shown.has(this.#current) ? this.#current : Math.ceil(top / rowHeight) * columns;
    for (const [place, cell] of this.#shown) cell.tabIndex = place === stop ? 0 : -1;
    if (this.#wantsFocus) this.#shown.get(this.#current)?.focus({ preventScroll: true });
    this.#wantsFocus &&= !this.#shown.get(this.#current)?.dataset.id;
    // A dragged scroll bar passes many pages, and only the one where it rests is fetched.
    clearTimeout(this.#settling);
    this.#settling = setTimeout(() => {
      const pages = new Set(places.map((place) => Math.floor(place / this.#pageSize)));
      for (const page of pages) if (this.#total && !this.#pages.has(page)) this.#load(page);
    }, SETTLING_MS);
  }

  /** @param {KeyboardEvent} event */
  #move(event) {
    const { columns, rowHeight, height, stretch } = this.#measure();
    const screenful = Math.max(1, Math.floor(height / rowHeight)) * columns;
    /** @type {Record<string, number>} */
    const steps = {
      ArrowLeft: -1,
      ArrowRight: 1,
      ArrowUp: -columns,
      ArrowDown: columns,
      PageUp: -screenful,
      PageDown: screenful,
      Home: -this.#total,
      End: this.#total,
    };
    const step = steps[event.key];
    if (!step || !this.#total || event.altKey) return;
    event.preventDefault();
    this.#current = Math.min(Math.max(this.#current + step, 0), this.#total - 1);
    const rowTop = Math.floor(this.#current / columns) * rowHeight;
    const top = Math.min(Math.max(this.#root.scrollTop * stretch, rowTop + rowHeight - height), rowTop);
    this.#root.scrollTop = top / stretch;
    this.#wantsFocus = true;
    this.#draw();
  }
}
