import pytest
from helpers import CLASS_NAMES, browser_page

from unperturb import UnperturbError, evaluate, load_classifier, write_report

NAME = "<svg onload=alert(2)>&amp;.png"


def test_the_page_in_a_browser(folder, tiny, tmp_path):
    (folder / "0.png").rename(folder / NAME)
    rows = "".join(f"{i}.png,{i % 4}\n" for i in range(1, 12))
    (folder / "labels.csv").write_text(f"file,label\n{NAME},0\n{rows}<b>gone.png,1\n")
    defenses = ["jpeg+median", lambda x: (x * 15).round() / 15]
    results = evaluate(
        load_classifier(tiny), folder, defenses, "bim:steps=3", [0.01, 0.1], output=tmp_path
    )
    write_report(tmp_path / "results.json", tmp_path / "report.html")
    with browser_page(bypass_csp=True) as (page, events):
        page.goto((tmp_path / "report.html").as_uri())
        assert [e for e in events if not str(e).startswith("data:")] == [page.url]
        assert page.inner_text("body").split("\n\n")[1] == results["verdict"][0]
        text = page.text_content("body")
        assert all(words in text for words in (NAME, "<b>gone.png", *CLASS_NAMES))
        assert "all zero" in page.inner_text("#checks")
        assert page.locator("h2").all_inner_texts()[1:4] == [
            "Accuracy against strength",
            "Accuracy against time",
            "Pictures",
        ]
        assert page.locator("details[open] .strip").first.locator(
            "figcaption"
        ).all_inner_texts() == ["clean", "attacked", "jpeg", "median"]
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_run_near_chance_still_gets_its_page(linear, tmp_path):
    results = evaluate(linear, (linear.images, (linear.labels + 1) % 10), "jpeg")
    write_report(results, tmp_path / "report.html")
    assert "robustness was not measured" in (tmp_path / "report.html").read_text()
    with pytest.raises(UnperturbError, match="format 2"):
        write_report(results | {"format": 2}, tmp_path / "report.html")
