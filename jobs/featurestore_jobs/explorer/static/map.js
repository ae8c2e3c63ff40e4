// The map of the vectors, coloured by a column.

import { address, go, selection } from "./address.js";
import { choice, element, fill, quiet } from "./dom.js";
import { addLasso, chosenLasso } from "./lasso.js";
import { count } from "./numbers.js";
import { Panel } from "./panel.js";

const SIDE = 1000;
const LEGEND = 16;
const GREY = "#8892a0";
/** @type {Map<string, string>} */
const FIXED = new Map([
  ["true", "#2b8fd6"],
  ["false", "#e8622c"],
  ["(empty)", GREY],
]);
const GOLDEN_ANGLE = 137.5;

/** @param {Answers["map"]} map */
function palette({ names, ordered }) {
  return names.map((name, at) => {
    const share = at / Math.max(names.length - 1, 1);
    const inOrder = `oklch(${0.78 - 0.25 * share} 0.16 ${50 + 210 * share})`;
    return FIXED.get(name) ?? (ordered ? inOrder : `oklch(${0.56 + 0.1 * (at % 3)} 0.17 ${250 + GOLDEN_ANGLE * at})`);
  });
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Answers["map"]} map
 * @param {Point[]} lasso
 */
function paint(canvas, map, lasso) {
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const colours = palette(map);
  const radius = map.dots.length > 1500 ? 3.5 : 7;
  const dot = (/** @type {Point} */ [x, y], /** @type {string} */ colour) => {
    pen.fillStyle = colour;
    pen.beginPath();
    pen.arc(x * SIDE, y * SIDE, radius, 0, 2 * Math.PI);
    pen.fill();
  };
  pen.clearRect(0, 0, SIDE, SIDE);
  for (const point of map.others) dot(point, `${GREY}28`);
  for (const [at, point] of map.dots.entries()) dot(point, colours[map.colours[at] ?? 0] ?? GREY);
  pen.beginPath();
  for (const [x, y] of lasso) pen.lineTo(x * SIDE, y * SIDE);
  pen.closePath();
  pen.strokeStyle = getComputedStyle(document.body).color;
  pen.lineWidth = 4;
  pen.stroke();
}

/** @param {Answers["map"]} map */
function legend(map) {
  const colours = palette(map);
  const entries = map.names.slice(0, LEGEND).map((name, at) => {
    const entry = element("span", {}, name);
    entry.style.setProperty("--colour", colours[at] ?? GREY);
    return entry;
  });
  const more = map.names.length - entries.length;
  return element("div", { className: "row legend" }, ...entries, more > 0 && `and ${count(more)} more`);
}

/** @param {Overview} overview */
export function mapTool(overview) {
  const canvas = element("canvas", { width: SIDE, height: SIDE, tabIndex: 0, key: "map", ariaLabel: "The map" });
  /** @type {Answers["map"] | null} */
  let shown = null;
  const draw = (/** @type {Point[]} */ lasso) => shown && paint(canvas, shown, lasso);
  addLasso(canvas, draw);
  const panel = new Panel("map", "Laying out the map, which takes some seconds…", (map) => {
    shown = map;
    draw(chosenLasso());
    return [
      canvas,
      legend(map),
      quiet(
        "Similar images lie close together. Draw round some to select them, or use the arrow keys, + and −, and Enter.",
        map.dots.length < map.rows &&
          ` ${count(map.dots.length)} of ${count(map.rows)} are drawn; a lasso takes them all.`,
      ),
    ];
  });
  const heading = element("div", { className: "row" });
  const usual = ["performance", "correct", "confidence", "label"].find((name) => overview.columns.includes(name));
  const columns = overview.columns.map((name) => /** @type {[string, string]} */ ([name, name]));
  return {
    root: element("div", {}, heading, panel.root),
    pause: () => panel.pause(),
    show() {
      const colour = address().get("colour") ?? usual ?? overview.columns[0] ?? "";
      fill(
        heading,
        element("h2", {}, "Map"),
        colour && choice("Colour by", columns, colour, (colour) => go({ colour })),
      );
      draw(chosenLasso());
      panel.show(selection({ colour, lasso: null, sort: null, order: null }));
    },
  };
}
