"""A trend in each format."""

import base64
import csv
import json
import shutil

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import mlbatch
from tests.support import cli, write
from tests.trend.test_changes import BAD, GOOD, days_at

HOSTILE = "=<img src=x onerror=alert(1)>\x1b[31m"
OPTIONS = ("--time", "day", "--by", "site", "--alert", "f1_micro", "--missing-truth", "skip", "--window", "2")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """One site falls on the eighth day, and the last two days have no labels."""
    sites = [days_at(levels, 800, seed) for seed, levels in enumerate([GOOD * 14, GOOD * 7 + [BAD[0] - 0.1] * 7])]
    columns = {name: np.concatenate([site[name] for site in sites]) for name in sites[0]}
    columns |= {"id": np.arange(len(columns["day"])), "site": np.repeat(["calm", HOSTILE], 14 * 800)}
    labels = {name: columns[name][columns["day"] < 12] for name in ("id", "y_true")}
    del columns["y_true"]
    columns["day"] = np.datetime64("2027-01-01") + columns["day"]
    folder = tmp_path_factory.mktemp("trend")
    return write(folder / "predictions", columns), write(folder / "labels", labels)


def shown(inputs, format, *more):
    return cli("trend", *inputs, *OPTIONS, "--format", format, *more, code=3)


def test_the_terminal_and_markdown(inputs):
    outcome = shown(inputs, "table")
    assert "since 2027-01-08" in outcome.stderr and "\x1b" not in outcome.output
    lines = outcome.stdout.splitlines()
    assert max(map(len, lines)) <= 80 and sum("no labels yet" in line for line in lines) == 1
    bars = next(line for line in lines if line.startswith("f1_macro")).split()[1]
    assert len(bars) == 14 and min(bars[:7]) > max(bars[8:13]) and bars[-1] == "·"
    markdown = shown(inputs, "markdown").stdout
    assert "### Alerts: 1 of 1 raised" in markdown and " <img" not in markdown.replace("\\<", "")


def test_json_and_csv_hold_the_same_figures(inputs):
    document = json.loads(shown(inputs, "json").stdout)
    assert [change["by"] for change in document["changes"]] == [{}, {"site": HOSTILE}]
    assert document["alerts"] == [{"metric": "f1_micro", "passed": False}]
    rows = list(csv.DictReader(shown(inputs, "csv").stdout.splitlines()))
    values = [row["value"] for row in rows if (row["scope"], row["metric"]) == ("period", "f1_macro")]
    assert [float(value) if value else None for value in values] == [
        each["metrics"]["f1_macro"] for each in document["periods"]
    ]
    assert [float(row["upper"]) for row in rows if row["scope"] == "change"] == [
        each["interval"][1] for each in document["changes"]
    ]


def test_prometheus_has_the_latest_window(inputs):
    last = json.loads(shown(inputs, "json", "--where", "day < '2027-01-14'").stdout)["periods"][-1]
    text = shown(inputs, "prometheus", "--where", "day < '2027-01-14'").stdout
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    gauges = {(each.name, each.labels["metric"], each.labels.get("slice")): each.value for each in samples}
    assert len(gauges) == len(samples)
    assert gauges["mlbatch_metric", "f1_micro", None] == last["metrics"]["f1_micro"]
    assert gauges["mlbatch_slice_metric", "labelled_share", "site=calm"] == 0.5
    assert gauges["mlbatch_alert", "f1_micro", None] == 1 and gauges["mlbatch_change", "f1_micro", None] < -0.05


def test_a_trend_with_no_change_in_every_format():
    trend = mlbatch.trend(days_at(GOOD, rows=3), time="day")
    for format in ("table", "markdown", "html", "notebook"):
        assert "No lasting change in f1_micro" in trend.render(format)
    assert trend.passed and trend.slices.is_empty() and "mlbatch_alert" not in trend.render("prometheus")


def test_the_page_in_a_browser(inputs, tmp_path):
    from playwright.sync_api import sync_playwright

    if (browser_path := shutil.which("chromium") or shutil.which("google-chrome")) is None:
        pytest.skip("no Chromium on PATH")
    for _ in range(2):
        printed = shown(inputs, "json", "-o", tmp_path).stdout
    assert (tmp_path / "result.json").read_text() == printed
    with sync_playwright() as playwright:
        page, complaints = playwright.chromium.launch(executable_path=browser_path).new_page(), []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda complaint: complaints.append(complaint))
        page.goto((tmp_path / "report.html").as_uri())
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True, True]
        chart = page.get_by_alt_text("f1_micro for site=").get_attribute("src")
        assert b"since 2027-01-08" in base64.b64decode(chart.partition(",")[2])
        page.get_by_label("Search Periods").fill("01-14")
        assert "no labels yet" in page.locator(".slices tbody tr:visible").first.inner_text()
    assert not complaints
