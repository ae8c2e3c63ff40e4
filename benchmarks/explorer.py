"""The explorer, timed in a real browser: from an action until its numbers and pictures are on the page."""

import shutil
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

import featurestore as fs
from verbs import listening, write_inputs
from workspace import flags, header, row

FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_CHANGE_AND_WAIT = """async (query) => {
  const start = performance.now();
  history.pushState(null, "", `${location.search.split("&")[0]}&${query}`);
  dispatchEvent(new PopStateEvent("popstate"));
  const isBusy = () => document.querySelector("#browser [aria-busy=true], #grid .card:nth-child(-n+12) .frame:empty");
  while (isBusy()) await new Promise(requestAnimationFrame);
  if (document.querySelector(".failure")) throw new Error(document.querySelector(".failure").textContent);
  return (performance.now() - start) / 1000;
}"""


def _peak_gigabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def _session(browser, title, arguments, labels):
    """The browser is open before the command starts."""
    header(title, "Seconds, median", "Slowest")
    page, start = browser.new_page(viewport={"width": 1366, "height": 800}), time.perf_counter()
    with listening("explore", *arguments, "--no-browser") as (url, server):
        page.goto(url)
        page.wait_for_selector("article .frame:not(:empty)", timeout=300_000)
        row("From the command to the first finding's pictures", time.perf_counter() - start, "")
        words = np.random.default_rng().integers(10**9, size=5)
        for name, queries in {
            "The grid": ["tab=images"],
            "A filter": [f"tab=images&where=label={label}&where=confidence>0.{at}" for at, label in enumerate(labels)],
            "Sorting": [f"tab=images&sort={column}" for column in ("confidence", "label", "id")],
            "A new sentence": [f"tab=images&text=field number {word}" for word in words],
            "The map": ["tab=map"],
            "The audit's copies": ["tab=copies&listed=copies"],
        }.items():
            seconds = [page.evaluate(_CHANGE_AND_WAIT, query) for query in queries]
            row(name, float(np.median(seconds)), max(seconds))
        row("The server's peak, GB", _peak_gigabytes(server), "")


def explorer(space):
    store, options = space.eurosat(), space.eurosat_options
    fs.embed_text(store, "eurosat", concepts=options["concepts"], prompt=options["prompt"])
    labels = sorted(set(fs.read(store, "eurosat").table["label"].to_pylist()))[:7]
    write_inputs(space, 10**6)
    fs.import_vectors(large := space.fresh("verbs.zarr"), space.work / "rows.npz", name="set", model="ViT-B-32/openai")
    fs.embed_text(large, "set")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        _session(browser, "EuroSAT", [store.address, "eurosat", *flags(options)], labels)
        _session(browser, "A million rows", [large, "set", "--predictions", space.work / "a.parquet"], labels)
