import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

LABELS = ["<script>document.title='run'</script>", "[red]x[/red]", r"$\x$", "${x}", "=1+1", "_under"]
BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
PROBE = """<script>
const heading = [...document.querySelectorAll("#results th")].find(cell => cell.textContent === "k");
heading.click(); heading.click();
const texts = selector => [...document.querySelectorAll(selector)].map(node => node.textContent.trim());
document.body.textContent = JSON.stringify({
  title: document.title, sections: texts("h2"), classes: texts("#classes td:first-child"),
  ks: texts(`#results td:nth-child(${heading.cellIndex + 1})`).map(Number),
  hidden: (box => box.scrollWidth > box.clientWidth)(document.querySelector("#results").parentNode),
  overflow: document.documentElement.scrollWidth > innerWidth, fetched: performance.getEntriesByType("resource").length,
});
</script>"""


@pytest.fixture
def awkward_run(nearlab):
    name = "données, year=2024 ${x}.csv"
    x = np.random.default_rng(0).normal(size=120) + np.arange(120) % 6
    pd.DataFrame({"[b]a, b": x, "other": x**2, "${y} <b>": LABELS * 20}).to_csv(name, index=False)
    return name, nearlab(
        f"data.path={name}", "data.target=${y} <b>", "data.features=[b]a, b,other", "k=range(1,13)", "out=run"
    ).out


@pytest.mark.figures
def test_text_stays_text_in_the_terminal_the_config_and_the_predictions(nearlab, awkward_run):
    name, out = awkward_run
    assert all(label in out for label in LABELS) and "[b]a, b" in out
    assert "already done" in nearlab("experiment=run/config.yaml", "out=run").out
    nearlab("predict", "model=run", f"data.path={name}", "out=p.csv")
    assert set(pd.read_csv("p.csv").prediction) == {"'=1+1" if label == "=1+1" else label for label in LABELS}
    assert "Tally" in nearlab("explain", "model=run", f"data.path={name}", "row=2").out


@pytest.mark.skipif(not BROWSER and not os.environ.get("CI"), reason="needs Chromium")
@pytest.mark.figures
def test_the_page_in_a_browser(awkward_run, tmp_path):
    Path("probe.html").write_text(Path("run/report.html").read_text().replace("</body>", PROBE + "</body>"))
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--window-size=1200,900"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    dom = subprocess.run(
        [BROWSER, *flags, "--dump-dom", (tmp_path / "probe.html").as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    page = json.loads(html.unescape(re.search(r"<body>(\{.*\})", dom)[1]))
    assert page["title"].startswith("nearlab: données") and sorted(page["classes"]) == sorted(LABELS)
    assert page["ks"] == sorted(list(range(1, 13)) * 10, reverse=True)
    assert page["sections"] == [
        "Recommendation",
        "Score against K",
        "What each setting changed",
        "What the distance weighs",
        "Probabilities",
        "Confusion matrix",
        "All configurations",
        "How to repeat this run",
    ]
    assert not page["overflow"] and not page["hidden"] and not page["fetched"]
    assert {path.stem for path in Path("run/figures").iterdir()} == {
        "score_by_k",
        "effects",
        "confusion",
        "curves",
        "columns",
    }
