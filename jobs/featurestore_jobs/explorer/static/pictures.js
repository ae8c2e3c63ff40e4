// Small pictures. They are fetched some at a time, since those in a shard cost one pass over it for each request.

import { notify, report } from "./notices.js";
import { send } from "./server.js";

const BATCH = 24;
const REQUESTS = 2;
const KEPT = 2000;
const LACKING =
  "Some pictures were not found, or have changed since they were embedded. To see them, start again with " +
  "--images DIR, or run embed with --thumbnails. All else works without them.";

/** @type {Map<string, string | null>} */
const known = new Map();
/** @type {Map<HTMLElement, string>} */
const waiting = new Map();
let running = 0;

/**
 * @param {HTMLElement} frame
 * @param {string} id
 * @param {string | null | undefined} picture
 */
function place(frame, id, picture) {
  if (picture) frame.replaceChildren(Object.assign(new Image(), { src: picture, alt: id }));
  else frame.replaceChildren(id);
}

async function fetchSome() {
  // Frames that have scrolled away meanwhile are forgotten.
  for (const frame of waiting.keys()) if (!frame.isConnected) waiting.delete(frame);
  if (running >= REQUESTS || !waiting.size) return;
  const batch = [...waiting].slice(0, BATCH);
  for (const [frame] of batch) waiting.delete(frame);
  running += 1;
  fetchSome();
  try {
    const ids = batch.map(([, id]) => id);
    const found = new Map(Object.entries(await send("pictures", ids)));
    for (const id of ids) known.set(id, found.get(id) ?? null);
    if (ids.some((id) => !found.has(id))) notify(LACKING);
  } catch (error) {
    report(error);
  }
  for (const [frame, id] of batch) place(frame, id, known.get(id));
  for (const id of [...known.keys()].slice(0, -KEPT)) known.delete(id);
  running -= 1;
  fetchSome();
}

const sight = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      const frame = /** @type {HTMLElement} */ (target);
      if (isIntersecting) waiting.set(frame, frame.title);
      if (isIntersecting || !frame.isConnected) sight.unobserve(frame);
    }
    fetchSome();
  },
  { rootMargin: "400px" },
);

/**
 * A square that gets the image's picture once it is in sight, or else its id.
 * @param {string} id
 */
export function framed(id) {
  const frame = Object.assign(document.createElement("span"), { className: "frame", title: id });
  if (known.has(id)) place(frame, id, known.get(id));
  else sight.observe(frame);
  return frame;
}
