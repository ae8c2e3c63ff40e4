"""The explorer in a real browser, on the demo's photos with the real model. Any console error fails a test."""

import csv
import json
import re
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import featurestore as fs
from fakes import CONCEPTS, picture, write
from servers import explorer, free_port

MARKUP = "<img src=x onerror=alert(1)>\"'<script>"
expect.set_options(timeout=40_000)


@pytest.fixture(scope="module")
def folder(demo, tmp_path_factory):
    return Path(shutil.copytree(demo[0], tmp_path_factory.mktemp("explored"), dirs_exist_ok=True))


@pytest.fixture(scope="module")
def given(folder):
    return {"store": folder / "features.zarr", "name": "photos", "concepts": folder / "concepts.json"}


@pytest.fixture(scope="module")
def url(given):
    with explorer(given["store"], "--concepts", given["concepts"]) as url:
        yield url


@pytest.fixture(scope="module")
def scored(given):
    return fs.score(**given, method="orca-r")


@pytest.fixture
def visit(browser):
    """`trouble` is the page's list of errors and outside requests. A test that expects some empties it."""
    contexts = []

    def visit(url, width=1366):
        contexts.append(browser.new_context(viewport={"width": width, "height": 800}))
        page, own = contexts[-1].new_page(), f"http://{urlsplit(url).netloc}/"
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda happened: visit.trouble.append(happened))
        page.on(
            "request",
            lambda sent: sent.url.removeprefix("blob:").startswith((own, "data:")) or visit.trouble.append(sent),
        )
        page.goto(url)
        return page

    visit.trouble = []
    yield visit
    for context in contexts:
        context.close()
    assert visit.trouble == []


def settled(page):
    page.wait_for_function("() => document.querySelector('#grid').ariaBusy === 'false'", timeout=60_000)
    expect(page.locator("#browser [aria-busy=true]")).to_have_count(0)


def shown(page):
    settled(page)
    return page.locator("#grid [data-id]").evaluate_all("cards => cards.map(card => card.dataset.id)")


def downloaded(page, name="Download"):
    with page.expect_download() as download:
        page.get_by_role("button", name=name, exact=True).click()
    return download.value.path().read_text(encoding="utf-8")


def selected(page):
    settled(page)
    return list(csv.DictReader(downloaded(page).splitlines()))


def ids(rows):
    return [row["id"] for row in rows]


def test_it_opens_on_the_findings_and_one_shows_all_its_images(visit, url, given):
    page, explained = visit(url), fs.explain(**given)
    first = explained.findings[0]
    expect(page.locator("article h3 a")).to_have_text([f"{n}. {f.name}" for n, f in enumerate(explained.findings, 1)])
    expect(page.locator("article").first.locator("img")).to_have_count(8)
    page.locator("article a").first.click()
    members = {row["id"] for row in explained.table.to_pylist() if row["finding"] == first.name}
    assert set(ids(selected(page))) == members
    expect(page.locator(".summary")).to_contain_text(f"{first.size} images · accuracy {first.performance:.1%}")
    expect(page.locator(".summary .tag")).to_have_text("tested")
    beside = page.locator(".beside [data-id]").evaluate_all("cards => cards.map(card => card.dataset.id)")
    assert len(beside) > 4
    assert members.isdisjoint(beside)
    expect(page.locator(".beside .right")).to_have_count(len(beside))


def test_filters_and_sorting_stay_in_the_address(visit, url, scored):
    page, rows = visit(f"{url}&tab=images"), scored.table.to_pylist()
    wrong = [row for row in rows if row["label"] != row["prediction"]]
    expect(page.locator(".facet button[title=false]")).to_have_text(f"false{len(wrong)}0%")
    page.locator(".facet button[title=false]").click()
    page.get_by_label("Sort by").select_option("confidence")
    page.get_by_role("button", name="Lowest first").click()
    expected = [row["id"] for row in sorted(wrong, key=lambda row: (-row["confidence"], row["id"]))]
    assert shown(page)[:10] == shown(visit(page.url))[:10] == expected[:10]
    page.go_back()
    assert shown(page)[0] == wrong[0]["id"]


def test_a_cell_of_the_matrix_selects_its_images(visit, url, scored):
    page = visit(f"{url}&tab=confusions")
    cell = page.locator(".matrix button.wrong").first
    label, prediction, count = re.fullmatch(r"(.+) as (.+): (\d+)", cell.get_attribute("title")).groups()
    cell.click()
    expected = {r["id"] for r in scored.table.to_pylist() if (r["label"], r["prediction"]) == (label, prediction)}
    assert (set(shown(page)), len(expected)) == (expected, int(count))


def test_a_new_sentence_and_more_like_these(visit, url, given):
    page = visit(url)
    page.get_by_label("Search by a sentence").fill("whiskers and green eyes")
    page.keyboard.press("Enter")
    hits = fs.search(given["store"], "photos", "whiskers and green eyes", k=100).hits
    assert ids(selected(page)) == [hit.id for hit in hits]
    expect(page.locator(".summary .tag")).to_have_text("untested")
    page.get_by_label("Nearest").select_option("30")
    page.get_by_role("button", name="More like these").click()
    alike = fs.search(given["store"], "photos", ids=[hit.id for hit in hits[:30]], k=100).hits
    assert set(ids(selected(page))) == {hit.id for hit in alike}


def test_the_lasso_selects_by_pointer_and_by_keyboard(visit, url):
    page, halves = visit(f"{url}&tab=map&colour=label"), []
    expect(page.locator(".legend span")).to_have_count(6)
    box = page.locator("canvas").bounding_box()
    for left, right in ((0.003, 0.5), (0.5, 0.997)):
        corners = [(left, 0.003), (left, 0.003), (right, 0.003), (right, 0.997), (left, 0.997)]
        for at, (x, y) in enumerate(corners):
            page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
            if not at:
                page.mouse.down()
        page.mouse.up()
        halves.append(set(ids(selected(page))))
    assert min(map(len, halves)) > 20
    assert (len(halves[0] | halves[1]), halves[0] & halves[1]) == (288, set())
    page.locator("canvas").focus()
    for key in ["+"] * 10 + ["ArrowLeft", "Enter"]:
        page.keyboard.press(key)
    assert 0 < len(selected(page)) < 288


def test_one_image_shows_orcas_concepts_and_its_neighbours(visit, url, given):
    page = visit(f"{url}&tab=images")
    id = shown(page)[2]
    page.locator("#grid .card").nth(2).click()
    why = fs.why(**given, id=id)
    top = [f"{vote.name}: {vote.concept}{vote.similarity:.3f}" for vote in why.concepts[:10]]
    expect(page.locator("dialog .bar")).to_contain_text(top)
    assert page.locator(".large > img").evaluate("image => image.decode().then(() => image.naturalWidth)") > 160
    nearest = fs.search(given["store"], "photos", id=id, k=2).hits[1].id
    expect(page.locator(".neighbours [data-id]").first).to_have_attribute("data-id", nearest)


def test_a_segmenters_image_is_shown_with_both_masks(visit, store):
    ids = fs.read(store, "photos").table["id"].to_pylist()
    for at, id in enumerate(ids):
        for kind, edge in (("truth", 8), ("predicted", 8 + at % 4)):
            Path(kind, id).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.tile(np.arange(16) < edge, (16, 1)).astype(np.uint8)).save(Path(kind, id))
    fs.evaluate_masks("truth", "predicted", out="masks.csv")
    with explorer("store.zarr", "--predictions", "masks.csv", "--truth", "truth", "--predicted", "predicted") as url:
        masks = visit(f"{url}&tab=images&image={ids[3]}").locator(".masks figure")
        expect(masks).to_have_text(["truth", "predicted"])
        assert len(set(masks.locator("img").evaluate_all("images => images.map(image => image.src)"))) == 2


def test_editing_a_concept_changes_the_metrics_and_shows_the_flips(visit, url, given):
    page = visit(f"{url}&tab=concepts")
    page.locator(".concepts input").first.fill("blocky pixels")
    page.keyboard.press("Enter")
    edited = json.loads(downloaded(page, "Download the concepts"))
    assert next(iter(edited.values()))[0] == "blocky pixels"
    expected = fs.compare(given["store"], "photos", given["concepts"], edited)
    assert expected.flipped
    assert ids(selected(page)) == expected.table["id"].to_pylist()
    expect(page.locator(".comparison")).to_contain_text(f"{100 * expected.metrics['auroc'].after:.2f}")
    page.reload()
    expect(page.locator("input.edited")).to_have_value("blocky pixels")


def test_review_with_only_the_keyboard_outlives_a_reload_and_a_restart(visit, demo):
    shutil.copytree(demo[0], "demo")
    arguments = ["demo/features.zarr", "--concepts", "demo/concepts.json", "--port", free_port()]
    before = fs.read("demo/features.zarr", "photos").table.to_pylist()
    with explorer(*arguments) as url:
        page = visit(f"{url}&tab=images")
        settled(page)
        for _ in range(20):
            if not page.evaluate("document.activeElement.matches('#grid .card')"):
                page.keyboard.press("Tab")
        for keys, place in ((["ArrowRight", "Enter"], 2), (["c"], 3), (["l", *"cat", "Enter"], 4), (["c"], 5)):
            for key in keys:
                page.keyboard.press(key)
            expect(page.locator(".image[aria-busy=false]")).to_contain_text(f"{place} of 288")
        page.keyboard.press("ArrowLeft")
        expect(page.locator(".image[aria-busy=false]")).to_contain_text("Confirmed as")
        page.keyboard.press("u")
        expect(page.locator("#review")).to_contain_text("2 unsaved labels")
        page.keyboard.press("Escape")
        expect(page.locator("#grid .card:focus")).to_have_count(1)
        page.reload()
        expect(page.locator("#review")).to_contain_text("2 unsaved labels")
        settled(page)
        bookmark = page.url
        page.goto("about:blank")
    with explorer(*arguments) as url:
        page.goto(url)
        page.get_by_role("button", name="Save as a new version").press("Enter")
        expect(page.locator("#notices")).to_contain_text("with 2 rows changed")
        assert visit.trouble == []
        page.goto(bookmark)
        expect(page.locator("#grid .card").nth(2)).to_contain_text("cat")
        settled(page)
        page.goto("about:blank")
        assert all("401" in str(one) for one in visit.trouble)
        visit.trouble.clear()
    before[2]["label"] = "cat"
    expected = [row | {"reviewed": "true" if at in (1, 2) else None} for at, row in enumerate(before)]
    assert fs.read("demo/features.zarr", "photos").table.to_pylist() == expected


@pytest.mark.parametrize("tab", ["findings", "images", "confusions", "map", "concepts", "images&image={}"])
def test_no_screen_is_wider_than_a_phone(visit, url, scored, tab):
    page = visit(f"{url}&tab={tab.format(scored.table['id'][0])}", width=375)
    expect(page.locator(".card:visible").first).to_be_visible()
    expect(page.locator("[aria-busy=true]")).to_have_count(0)
    widest = "Math.max(...[...document.querySelectorAll('html, main, dialog')].map(part => part.scrollWidth))"
    assert page.evaluate(widest) <= 375


def test_the_audits_lists_on_eurosat(visit, eurosat_sample):
    photos = Path(shutil.copytree(eurosat_sample, "photos"))
    shutil.copy(min(photos.glob("Industrial/*")), photos / "SeaLake/misplaced.jpg")
    fs.embed("store", photos, name="set")
    audited = fs.audit("store", "set")
    with explorer("store") as url:
        page = visit(url)
        expect(page.locator("#notices")).to_contain_text("--predictions")
        page.get_by_role("link", name="Copies").click()
        assert set(ids(selected(page))) == {id for copy in audited.copies for id in (copy.id, copy.of)}
        page.get_by_role("link", name="Doubtful labels").click()
        assert ids(selected(page)) == [one.id for one in audited.labels]
        expect(page.locator("[data-id='SeaLake/misplaced.jpg']")).to_contain_text("maybe Industrial")


def test_markup_stays_text(visit, store, photos):
    write(photos / f"red/{MARKUP}.png", picture((131, 30, 119), 77))
    id = f"red/{MARKUP}.png"
    fs.embed(store, photos, name="photos", labels={"id": [id], "note": [MARKUP]})
    marked = write("marked.json", json.dumps(CONCEPTS | {"red": [f"red {MARKUP}", "red paint", "red light"]}))
    fs.embed_text(store, concepts=marked)
    with explorer("store.zarr", "--concepts", marked) as url:
        page = visit(f"{url}&tab=concepts")
        page.locator("#filters summary", has_text="note").click()
        page.locator(".facet button", has_text=MARKUP).click()
        assert shown(page) == [id]
        page.locator("#grid .card").click()
        expect(page.locator("dialog h2")).to_have_text(id)
        assert page.locator("body script, [onerror]").count() == 0
        page.close()  # Before the server goes, since the dialog is still fetching.


def test_a_million_rows_scroll_to_the_last_without_pictures(visit):
    vectors = np.random.default_rng(0).normal(size=(10**6, 4)).astype(np.float16) + np.float16([9, 0, 0, 0])
    fs.import_vectors("store", vectors, name="set", model="four-wide")
    last = fs.read("store", "set").table["id"][-1].as_py()
    with explorer("store") as url:
        page = visit(url)
        expect(page.locator("#notices")).to_contain_text("pictures were not found")
        page.locator("#grid").evaluate("grid => grid.scrollTo(0, grid.scrollHeight)")
        expect(page.locator(f"#grid [data-id='{last}']")).to_be_in_viewport(ratio=0.95)
        page.locator("#grid [data-id]").last.press("Home")
        expect(page.locator("#grid [data-id='0']")).to_be_focused()
        page.keyboard.press("End")
        expect(page.locator(f"#grid [data-id='{last}']")).to_be_focused()
        assert page.locator("#grid .card").count() < 100


def test_a_served_store_says_that_it_is_read_only_and_does_the_rest(visit, store, serve):
    with explorer(serve(store), "--concepts", "concepts.json") as url:
        page = visit(f"{url}&tab=images")
        expect(page.locator("#notices")).to_contain_text("read-only")
        first = shown(page)[0]
        page.locator("#grid .card").first.click()
        page.get_by_role("button", name="Confirm").click()
        expect(page.locator(".image")).to_contain_text("2 of 18")
        page.keyboard.press("Escape")
        assert first in downloaded(page, "Download for annotate")
        assert page.get_by_role("button", name="Save").count() == 0


def test_an_empty_selection_a_wrong_one_and_a_stopped_server_are_explained(visit, store):
    with explorer("store.zarr", "--concepts", "concepts.json") as url:
        page = visit(f"{url}&tab=map&where=confidence>2")
        expect(page.locator("#grid")).to_have_text("No image is in this selection.")
        settled(page)
        assert visit.trouble == []
        page.get_by_label("Add a condition").fill("lable=red")
        page.keyboard.press("Enter")
        expect(page.locator("#grid")).to_contain_text("Did you mean label?")
    page.get_by_role("button", name="Clear all").click()
    expect(page.locator("#grid")).to_contain_text("still running?")
    page.goto("about:blank")
    visit.trouble.clear()


def test_a_label_that_no_image_has_needs_confirming(browser, url):
    with browser.new_page() as page:
        page.goto(f"{url}&image=cat/00-clean.jpg")
        asked = []
        page.on("dialog", lambda dialog: asked.append(dialog.message) or dialog.dismiss())
        page.get_by_label("Another label").fill("cta")
        page.keyboard.press("Enter")
        assert ("“cta”" in asked[0], page.inner_text("#review")) == (True, "")
