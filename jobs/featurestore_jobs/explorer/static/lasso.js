// Drawing round some dots of the map, with a pointer or with the keyboard.

import { address, go } from "./address.js";

const MOST_CORNERS = 60;
const RING_CORNERS = 16;
const STEP = 0.025;
/** @type {Record<string, [x: number, y: number, radius: number]>} */
const MOVES = {
  ArrowLeft: [-STEP, 0, 0],
  ArrowRight: [STEP, 0, 0],
  ArrowUp: [0, -STEP, 0],
  ArrowDown: [0, STEP, 0],
  "+": [0, 0, STEP],
  "=": [0, 0, STEP],
  "-": [0, 0, -STEP],
};

/** @returns {Point[]} */
export function chosenLasso() {
  const numbers = (address().get("lasso") ?? "").split("_").map(Number);
  return Array.from({ length: Math.floor(numbers.length / 2) }, (_, at) => [
    numbers[2 * at] ?? 0,
    numbers[2 * at + 1] ?? 0,
  ]);
}

/** @param {Point[]} corners A mere click has too few, and takes the lasso away. */
function choose(corners) {
  const kept = corners.filter((_, at) => at % Math.ceil(corners.length / MOST_CORNERS) === 0);
  const numbers = kept.flat().map((value) => value.toFixed(3));
  go({ lasso: kept.length < 3 ? null : numbers.join("_") });
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {(corners: Point[]) => void} draw
 */
export function addLasso(canvas, draw) {
  /** @type {Point[] | null} */
  let drawn = null;
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    drawn = [];
  };
  canvas.onpointermove = (event) => {
    drawn?.push([event.offsetX / canvas.clientWidth, event.offsetY / canvas.clientHeight]);
    if (drawn) draw(drawn);
  };
  canvas.onpointerup = () => {
    if (drawn) choose(drawn);
    drawn = null;
  };

  const ring = { x: 0.5, y: 0.5, radius: 0.1 };
  /** @returns {Point[]} */
  const corners = () =>
    Array.from({ length: RING_CORNERS }, (_, at) => {
      const angle = (2 * Math.PI * at) / RING_CORNERS;
      return [ring.x + ring.radius * Math.cos(angle), ring.y + ring.radius * Math.sin(angle)];
    });
  canvas.onkeydown = (event) => {
    const move = MOVES[event.key];
    if (event.key === "Enter") choose(corners());
    if (!move || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    ring.x = Math.min(Math.max(ring.x + move[0], 0), 1);
    ring.y = Math.min(Math.max(ring.y + move[1], 0), 1);
    ring.radius = Math.max(ring.radius + move[2], STEP);
    draw(corners());
  };
}
