// Messages above the page, which stay until they are dismissed.

import { button, byId, element } from "./dom.js";
import { messageOf } from "./server.js";

/** @param {string} text */
export function notify(text) {
  const board = byId("notices");
  if ([...board.children].some((shown) => shown.firstChild?.textContent === text)) return;
  const notice = element("p", { className: "notice" }, element("span", {}, text));
  notice.append(button("Dismiss", () => notice.remove()));
  board.append(notice);
}

/** @param {unknown} error */
export function report(error) {
  notify(messageOf(error));
}
