// Puts the page together, and keeps it in step with the address.

import { address, EVERYTHING, follow, go, linkTo, rememberToken, selection, takeRememberedToken } from "./address.js";
import { conceptsTool } from "./concepts.js";
import { detailDialog } from "./detail.js";
import { byId, element, fill } from "./dom.js";
import { filters } from "./filters.js";
import { besidePanel, findingsPanel } from "./findings.js";
import { Grid } from "./grid.js";
import { mapTool } from "./map.js";
import { matrixPanel } from "./matrix.js";
import { notify, report } from "./notices.js";
import { count } from "./numbers.js";
import { failure, waiting } from "./panel.js";
import { Review } from "./review.js";
import { selectionBar } from "./selection.js";
import { ask } from "./server.js";

/** @typedef {{root: HTMLElement, show: () => void, pause: () => void}} Tool */

/**
 * Each tab's name, and what choosing it does to the address.
 * @param {Overview} overview
 */
function tabsOf(overview) {
  /** @type {Record<string, import("./address.js").Changes>} */
  const tabs = {};
  if (overview.model) tabs.Findings = { ...EVERYTHING, sort: null, order: null };
  tabs.Images = {};
  if (overview.has_matrix) tabs.Confusions = {};
  tabs.Map = {};
  tabs.Copies = { ...EVERYTHING, listed: "copies", sort: null, order: null };
  if (overview.labels.length) tabs["Doubtful labels"] = { ...tabs.Copies, listed: "labels" };
  if (overview.concepts) tabs.Concepts = {};
  return Object.entries(tabs).map(([name, changes]) => ({ name, id: name.toLowerCase().replace(" ", "-"), changes }));
}

/**
 * What stands beside the grid, by tab.
 * @param {Overview} overview
 */
function toolsOf(overview) {
  const beside = besidePanel();
  const matrix = matrixPanel();
  const showBeside = () => beside.show(new URLSearchParams({ finding: address().get("finding") ?? "" }).toString());
  /** @type {Map<string, Tool>} */
  const tools = new Map([
    ["beside", { root: beside.root, show: showBeside, pause: () => beside.pause() }],
    ["confusions", { root: matrix.root, show: () => matrix.show(selection()), pause: () => matrix.pause() }],
    ["map", mapTool(overview)],
  ]);
  if (overview.concepts) tools.set("concepts", conceptsTool(overview.concepts));
  return tools;
}

/** @param {Overview} overview */
function browser(overview) {
  const tools = toolsOf(overview);
  const grid = new Grid(byId("grid"));
  const showSelection = selectionBar(byId("selection"), overview);
  const showFilters = filters(/** @type {HTMLDetailsElement} */ (byId("filters")), overview);
  return (/** @type {string} */ tab) => {
    const tool = tools.get(tab) ?? (address().has("finding") ? tools.get("beside") : undefined);
    for (const other of tools.values()) if (other !== tool) other.pause();
    if (byId("side").firstChild !== tool?.root) fill(byId("side"), tool?.root);
    byId("browser").dataset.tab = tab;
    grid.show(selection());
    showSelection();
    showFilters();
    tool?.show();
  };
}

/** @param {() => string} currentTab */
function searchBox(currentTab) {
  const input = /** @type {HTMLInputElement} */ (byId("sentence"));
  byId("search").onsubmit = (event) => {
    event.preventDefault();
    const tab = currentTab() === "findings" ? "images" : currentTab();
    go({ tab, text: input.value.trim(), like: null, sort: null, order: null });
  };
  return () => {
    input.value = address().get("text") ?? "";
  };
}

/** @param {MouseEvent} event */
function followOwnLink(event) {
  const link = event.target instanceof Element && event.target.closest("a[href^='?']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  follow(link.getAttribute("href") ?? "");
}

/** @param {Overview} overview */
function start(overview) {
  document.title = `${overview.name} · featurestore`;
  const about = `${count(overview.rows)} ${overview.things}`;
  fill(byId("title"), overview.name, element("small", { title: `Version ${overview.version}` }, about));
  for (const notice of overview.notices) notify(notice);
  if (overview.unsavable) notify(`Reviewed labels can be downloaded, but not saved. ${overview.unsavable}`);
  const review = new Review(overview);
  review.load().catch(report);
  const tabs = tabsOf(overview);
  const currentTab = () => (tabs.find(({ id }) => id === address().get("tab")) ?? tabs[0])?.id ?? "";
  const findings = findingsPanel(overview);
  fill(byId("findings"), findings.root);
  const showBrowser = browser(overview);
  const showSentence = searchBox(currentTab);
  const showDetail = detailDialog(/** @type {HTMLDialogElement} */ (byId("detail")), overview, review);

  const render = () => {
    const tab = currentTab();
    // The audit's lists belong to their tabs, and stay behind when the plain grid is chosen.
    const leavesList = tabs.some(({ id, changes }) => id === tab && changes.listed);
    const links = tabs.map(({ name, id, changes }) => {
      const href = linkTo({ ...(leavesList && id !== "map" ? { listed: null } : {}), ...changes, tab: id });
      return element("a", { href, key: id, ariaCurrent: id === tab ? "page" : null }, name);
    });
    fill(byId("tabs"), ...links);
    byId("findings").hidden = tab !== "findings";
    byId("browser").hidden = tab === "findings";
    if (tab === "findings") findings.show("");
    else showBrowser(tab);
    showSentence();
    showDetail();
  };
  addEventListener("popstate", render);
  addEventListener("click", followOwnLink);
  render();
}

async function open() {
  fill(byId("findings"), waiting("Opening the dataset…"));
  try {
    const overview = await ask("overview").catch(() => {
      takeRememberedToken();
      return ask("overview");
    });
    rememberToken();
    start(overview);
  } catch (error) {
    fill(byId("findings"), failure(error, open));
  }
}

open();
