"""The pages, in a real browser."""

import shutil

import pytest

import featurestore as fs
from fakes import CONCEPTS, picture, write

MARKUP = "<img src=x onerror=alert(1)>\"'<script>"
MARKED = CONCEPTS | {"red": [f"red {MARKUP}", "red paint", "red light"]}
REPORTS = {
    "score": lambda store, **more: fs.score(store, "photos", concepts=MARKED, review="10%", **more),
    "explain": lambda store, **more: fs.explain(store, "photos", concepts=CONCEPTS, sentences=[MARKUP], **more),
    "cluster": lambda store, **more: fs.cluster(store, "photos", k=3, sentences=[MARKUP], **more),
    "compare": lambda store, **more: fs.compare(
        store, "photos", CONCEPTS, {"red": ["green paint"], "green": [], "blue": ["red paint"]}, **more
    ),
}


@pytest.fixture
def visit(browser, tmp_path):
    def visit(width=1280):
        page, events = browser.new_page(viewport={"width": width, "height": 800}), []
        for event in ("console", "pageerror", "dialog", "request"):
            page.on(event, lambda happened: events.append(getattr(happened, "url", happened)))
        page.goto(url := (tmp_path / "page.html").as_uri())
        assert [event for event in events if not str(event).startswith("data:")] == [url]
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    return visit


def pictures(page):
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert all(widths)
    return len(widths)


@pytest.mark.parametrize("width", [1280, 375])
@pytest.mark.parametrize("verb", REPORTS)
def test_pages_work_offline_and_markup_stays_text(store, photos, visit, verb, width):
    write(photos / f"red/{MARKUP}.png", picture((131, 30, 119), 77))
    fs.embed(store, photos, name="photos")
    REPORTS[verb](store, report="page.html")
    page = visit(width)
    assert pictures(page) >= 3
    assert MARKUP in page.text_content("body")
    assert page.locator("script, [onerror], .notice").count() == 0


def test_the_score_page_has_its_curves(store, visit):
    REPORTS["score"](store, report="page.html")
    page = visit()
    assert (page.locator("polyline").count(), page.locator("svg").count()) == (10, 6)
    assert page.locator("article .bar").count() >= 3 * 4


def test_pictures_come_from_a_moved_folder_or_thumbnails_or_the_page_says_how(store, photos, visit):
    moved = photos.rename(photos.with_name("moved"))
    REPORTS["cluster"](store, report="page.html")
    assert (pictures(page := visit()), "--images DIR" in page.inner_text(".notice")) == (0, True)
    REPORTS["cluster"](store, report="page.html", images=moved)
    assert pictures(visit()) == 18
    assert fs.embed(store, moved, name="photos", thumbnails=True).encoded == 0
    shutil.rmtree(moved)
    REPORTS["cluster"](store, report="page.html")
    assert pictures(visit()) == 18
