"""Every format says the same, and users' text stays text in each."""

import csv
import io
import json
import shutil
from itertools import pairwise

import numpy as np
import pytest
from markdown_it import MarkdownIt
from prometheus_client.parser import text_string_to_metric_families
from rich.cells import cell_len

import mlbatch
from tests.support import synthetic

HOSTILE = [
    "<img src=x onerror=alert(1)></td><script>alert(2)</script>",
    "=HYPERLINK(1);=2",
    "a|b *c* [d](e) `f` @team _g_",
    "\x1b[31mred\x1b]0;title\x07\u202e",
    'line\nbreak "q" \\',
    "[bold]$x^2$[/bold]",
    "長い" * 200,
]
OPTIONS = {"per_label": True, "by": "country", "confusions": 20, "ci": True, "vocabulary": HOSTILE, "metric": "all"}


@pytest.fixture(scope="module")
def result():
    columns = synthetic(700) | {"country": HOSTILE * 100}
    return mlbatch.evaluate(columns, gate=["each_label(recall)>0.99", "map>0"], **OPTIONS)


@pytest.fixture(scope="module")
def comparison(result):
    return mlbatch.compare(result, mlbatch.evaluate(synthetic(700, skill=1.5) | {"country": HOSTILE * 100}, **OPTIONS))


def test_the_terminal_fits_80_columns_and_obeys_nothing(result, comparison):
    for text in (repr(result), repr(comparison)):
        assert max(map(cell_len, text.splitlines())) <= 80 and text.replace("\n", "").isprintable()
        assert f"{result.metrics['average_precision_weighted']:.4f}" in text
    assert "[bold]" in repr(result)


def test_the_worst_come_first_when_there_are_too_many():
    ids = np.arange(500)
    text = repr(
        mlbatch.evaluate({"y_true": ids, "y_pred": np.where(ids == 321, 0, ids), "k": ids}, per_label=True, by="k")
    )
    assert text.count("─\n321 ") == 2 and "30 of 500 labels" in text and "worst 30 of 500 slices" in text


def test_markdown(result, comparison):
    for subject in (result, comparison):
        tokens = MarkdownIt().enable("table").parse(subject.render("markdown"))
        cells = [token.children for before, token in pairwise(tokens) if before.type == "td_open"]
        assert {child.type for cell in cells for child in cell} == {"text"}
    assert "@team" not in result.render("markdown")
    assert HOSTILE[0] in MarkdownIt().enable("table").render(result.render("markdown")).replace("&lt;", "<").replace(
        "&gt;", ">"
    )


def test_json_and_csv(result, comparison):
    assert (
        json.loads(result.render("json")) == result.to_dict()
        and json.loads(comparison.render("json")) == comparison.to_dict()
    )
    rows = list(csv.DictReader(io.StringIO(result.render("csv"))))
    overall = {row["metric"]: float(row["value"]) for row in rows if row["scope"] == "overall"}
    assert overall == result.metrics | {"rows": 700, "labels": 7}
    assert not any(part.startswith(tuple("=+-@")) for row in rows for part in row["key"].split(";"))
    assert comparison.render("csv").count("\ndelta,") == len(result.metrics)


def test_prometheus(result):
    samples = [
        sample for family in text_string_to_metric_families(result.render("prometheus")) for sample in family.samples
    ]
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert len(values) == len(samples) and values["mlbatch_metric", "map"] == result.metrics["map"]
    assert values["mlbatch_label_metric", "tp", HOSTILE[4]] == result.per_label["tp"][4]
    assert values["mlbatch_gate_passed", "map>0"] == 1


def test_the_notebook_view(result):
    assert "<table>" in result._repr_html_() and "<script>" not in result._repr_html_()


def test_the_page_stays_small_with_a_million_labels():
    random = np.random.default_rng(0)
    ids = np.concatenate([np.arange(10**6), random.zipf(1.3, 10**5) % 10**6])
    columns = {"y_true": ids, "y_pred": np.where(random.random(len(ids)) < 0.7, ids, ids // 2), "k": ids % 2000}
    page = mlbatch.evaluate(columns, by="k", confusions=5000).render("html")
    assert len(page.encode()) < 5_000_000 and "of 1,000,000 labels" in page and "of 2,000 slices" in page


def test_the_page_in_a_browser(result, comparison, tmp_path):
    from playwright.sync_api import sync_playwright

    browser_path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if browser_path is None:
        pytest.skip("no Chromium on PATH")
    with sync_playwright() as playwright:
        page, complaints, requests = playwright.chromium.launch(executable_path=browser_path).new_page(), [], []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda complaint: complaints.append(complaint))
        page.on("request", lambda request: requests.append(request.url))
        for name, subject in (("comparison.html", comparison), ("result.html", result)):
            (tmp_path / name).write_text(subject.render("html"))
            page.goto((tmp_path / name).as_uri())
            assert page.evaluate("document.images.length && [...document.images].every(image => image.naturalWidth)")
        assert page.locator("h2").all_inner_texts() == [
            *("Gates: 1 of 2 failed", "Metrics", "F1 against support", "Labels", "Long tail", "By country"),
            *("Precision and recall", "Confusions", "Audit", "Conventions", "Run"),
        ]
        for supports in (sorted(result.per_label["support"]), sorted(result.per_label["support"])[::-1]):
            page.click(".labels th:text('support')")
            assert list(map(int, page.locator(".labels td:nth-child(2)").all_inner_texts())) == supports
        page.fill(".labels input", "ONERROR")
        assert page.locator(".labels tr:visible td:first-child").all_inner_texts() == HOSTILE[:1]
    assert not complaints and all(url.startswith(("file:", "data:")) for url in requests)
