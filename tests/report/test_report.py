import io
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.sparse import coo_array

import rankfill as rf
from benchmarks.assessment import hidden_values

MARKUP = "<b id=x>bold</b>"


@pytest.fixture(scope="module")
def frame():
    random = np.random.default_rng(0)
    values = random.normal(size=(60, 2)) @ random.normal(size=(2, 12)) + random.normal(0, 0.3, (60, 12))
    values[random.random(values.shape) < 0.4] = values[0] = np.nan
    columns = [r"$\nosuch$", "US$ to $", *"abcdefghij"]
    return pd.DataFrame(values, [MARKUP + "long" * 10_000, *map(str, range(59))], columns)


@pytest.fixture(scope="module")
def fit(frame):
    return rf.complete(frame)


@pytest.fixture(scope="module")
def page(fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "page.html"
    rf.report.write(fit, path, title=f"{MARKUP} & é")
    return path


def test_the_page_stands_alone_and_labels_stay_text(page):
    text = page.read_text("utf-8")
    assert len(re.findall(r'<img alt="[^"]+" src="data:image/png', text)) == text.count("src=") == 7
    assert not re.search(r"<script|<link|href=|url\(", text)
    assert MARKUP not in text
    assert text.count("&lt;b id=x&gt;") == 3  # title, heading, and the advice on the empty row
    assert "long" * 200 not in text


def test_a_browser_shows_every_plot(page, tmp_path):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser is None:
        pytest.skip("no chromium or google-chrome on the PATH")
    # The page allows no script, so a frame around it does the looking.
    (tmp_path / "frame.html").write_text(
        f'<iframe width="1000" src="{page.as_uri()}" onload="const page = this.contentDocument;'
        "document.title = [[...page.images].filter(image => image.naturalWidth && image.width > 300).length,"
        "page.querySelectorAll('#x').length, page.body.scrollWidth <= 1000, page.querySelector('h1').innerText.length]"
        '"></iframe>'
    )
    options = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    options += " disable-sync allow-file-access-from-files dump-dom"
    options += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *(f"--{each}" for each in options.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    shown = subprocess.run([*command, (tmp_path / "frame.html").as_uri()], capture_output=True, text=True, timeout=120)
    assert f"<title>7,0,true,{len(MARKUP) + 4}</title>" in shown.stdout, shown.stderr[-2000:]


def test_plots_show_the_fit(fit, frame):
    picture = rf.report.mask(fit).axes[0]
    labels = [label.get_text() for label in picture.get_xticklabels()]
    assert np.array_equal(picture.images[0].get_array().sum(axis=0), frame[labels].count())

    rows, columns = (each.filter(like="factor_").to_numpy() for each in (fit.row_factors[1:], fit.column_factors))
    heights = [bar.get_height() for bar in rf.report.spectrum(fit).axes[0].patches]
    assert heights == pytest.approx(np.linalg.svdvals(rows @ columns.T)[: len(heights)] / np.sqrt(59 * 12), rel=1e-4)

    levels, covered = rf.report.coverage(fit).axes[0].lines[1].get_data()
    assert covered == pytest.approx(levels, abs=0.05)
    assert np.array_equal(rf.report.tuning(fit).axes[0].lines[0].get_ydata(), fit.tuning.measures)


def test_plots_leave_pyplot_alone(fit, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    figure = rf.report.residuals(fit)
    figure.savefig(io.BytesIO(), format="svg")
    assert isinstance(figure, Figure)
    assert figure.canvas.manager is None


def test_a_loaded_model_says_what_it_cannot_show(fit, frame, tmp_path):
    fit.save(tmp_path / "model")
    loaded = rf.load(tmp_path / "model")
    rf.report.write(loaded, tmp_path / "page.html")
    assert "pass data=" in (tmp_path / "page.html").read_text("utf-8")
    with pytest.raises(rf.InputError, match="refit"):
        rf.report.coverage(loaded)
    assert "fitted cells" in rf.report.residuals(loaded, frame[::-1]).axes[0].get_title("left")


def test_the_detection_curve_crosses_a_half_at_the_limit(fit):
    values = hidden_values("one limit", np.random.default_rng(0), (80, 12))
    limit = np.nanquantile(values, 0.2)
    censored = rf.complete(np.where(values < limit, np.nan, values), rf.Bayes(limits=limit))
    across, chance = rf.report.detection(censored).axes[0].lines[0].get_data()
    assert across[np.argmax(chance > 0.5)] == pytest.approx(limit, abs=0.1)
    with pytest.raises(rf.InputError, match="below_limit"):
        rf.report.detection(fit)


def test_the_page_is_small_for_a_huge_matrix(tmp_path):
    random = np.random.default_rng(0)
    data = coo_array((random.normal(size=200), random.integers(10**6, size=(2, 200))), (10**6, 10**6))
    rf.report.write(rf.complete(data, "spectral"), tmp_path / "page.html")
    assert (tmp_path / "page.html").stat().st_size < 1_000_000


@pytest.mark.parametrize("dense", [[[1.0, np.nan]], np.ones((10, 10))])
def test_tiny_and_constant_tables_get_a_page(dense, tmp_path):
    rf.report.write(rf.complete(np.array(dense)), tmp_path / "page.html")
    assert "not drawn" in (tmp_path / "page.html").read_text("utf-8")


def test_bad_input_is_named(fit, tmp_path):
    with pytest.raises(rf.InputError, match="does not exist"):
        rf.report.write(fit, tmp_path / "absent" / "page.html")
    with pytest.raises(rf.InputError, match="result of rankfill"):
        rf.report.write(np.ones((2, 2)), tmp_path / "page.html")
