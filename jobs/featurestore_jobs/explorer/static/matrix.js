// The confusion matrix. A cell selects its images.

import { hasConditions, toggleConditions } from "./address.js";
import { button, element, quiet } from "./dom.js";
import { count } from "./numbers.js";
import { Panel } from "./panel.js";

/** @param {number} rows */
function short(rows) {
  return rows < 10_000 ? String(rows) : rows.toLocaleString("en", { notation: "compact" });
}

/**
 * @param {Answers["matrix"]} matrix
 * @param {number} at
 */
function labelRow({ labels, predictions, cells }, at) {
  const own = cells[at] ?? [];
  const total = own.reduce((sum, cell) => sum + cell.rows, 0);
  const shown = own.map(({ rows, right, where }, column) => {
    if (!rows) return element("td", {});
    const title = `${labels[at]} as ${predictions[column]}: ${count(rows)}`;
    const cell = button(short(rows), () => toggleConditions(where, ["label", "prediction"]), {
      key: where.join(),
      className: right ? "right" : "wrong",
      title,
      ariaLabel: title,
      ariaPressed: String(hasConditions(where)),
    });
    cell.style.setProperty("--share", `${8 + 52 * Math.sqrt(rows / total)}%`);
    return element("td", {}, cell);
  });
  return element("tr", {}, element("th", { scope: "row", title: labels[at] ?? "" }, labels[at]), ...shown);
}

export function matrixPanel() {
  return new Panel("matrix", "Counting…", (matrix) => {
    if (!matrix.labels.length) return [quiet("No image of this selection has a label and a prediction.")];
    const headings = matrix.predictions.map((name) =>
      element("th", { scope: "col", title: name }, element("span", {}, name)),
    );
    const table = element(
      "table",
      {},
      element("tr", {}, element("td", {}), ...headings),
      ...matrix.labels.map((_, at) => labelRow(matrix, at)),
    );
    return [
      element("h2", {}, "Confusions"),
      quiet("A row for each label, and a column for each prediction. Choose a cell to see its images."),
      element("div", { className: "scroll" }, table),
      matrix.unshown > 0 &&
        quiet(
          `${count(matrix.unshown)} images have rarer predictions, or labels with fewer mistakes. Filter to see them.`,
        ),
    ];
  });
}
