"""The HTML report in a real browser, and the JSON files against their schemas."""

import json
import shutil
import tomllib
from pathlib import Path

import jsonschema
import pytest
from conftest import DATA, DIGITS, ROOT, quantize
from playwright.sync_api import sync_playwright

HOSTILE = "<img src=x onerror=alert(1)>"


def write_reports():
    Path("model.mlir").write_text(DIGITS.read_text().replace("/conv2/", f"/{HOSTILE}/"))
    samples = ["--calib", DATA / "calib.npy", "--eval", DATA / "eval.npy", "--labels", DATA / "labels.npy"]
    files = ["--report", "report.html", "--report", "report.json", "--write-spec", "spec.toml"]
    quantize("model.mlir", "--preset", "w4a8", "--max-bits", 4.5, *samples, *files)
    return json.loads(Path("report.json").read_text())


def validate(instance, name):
    jsonschema.validate(instance, json.loads((ROOT / f"schemas/{name}.schema.json").read_text()))


def test_files_follow_their_schemas():
    validate(write_reports(), "report")
    validate(json.loads((ROOT / "tests/formats/v1/report.json").read_text()), "report")
    for spec in [Path("spec.toml"), ROOT / "tests/formats/v1/spec.toml"]:
        validate(tomllib.loads(spec.read_text()), "spec")
    with pytest.raises(jsonschema.ValidationError):
        validate({"unit": [{"presett": "w8"}]}, "spec")


def test_the_page_works_offline_by_keyboard_and_on_a_phone():
    report = write_reports()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 375, "height": 700}, offline=True)
        trouble = []
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("request", lambda request: request.url.endswith("report.html") or trouble.append(request.url))
        page.goto(Path("report.html").resolve().as_uri())
        assert "top-1" in page.inner_text("h1")
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        assert HOSTILE in page.inner_text("#units") and page.locator("img").count() == 0

        names = page.locator("#units tbody:visible button")
        page.get_by_role("button", name="Effect on output").press("Enter")
        assert names.all_inner_texts() == [unit["name"] for unit in sorted(report["units"], key=lambda u: u["rank"])]
        page.get_by_label("Filter").fill("classif")
        assert names.all_inner_texts() == ["dot_1"]
        assert page.locator(".details svg:visible").count() == 0
        names.press("Space")
        assert page.locator(".details svg:visible").count() == 1

        light = page.evaluate("getComputedStyle(document.body).backgroundColor")
        page.emulate_media(color_scheme="dark")
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light
        assert not trouble
