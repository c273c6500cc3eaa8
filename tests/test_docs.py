"""The README and the manual: their code runs, and their links lead somewhere. And the examples."""

import re
import shlex
from pathlib import Path

import polars as pl
import pytest

from examples import effect, pool_regression, recommend

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pages
def test_the_code_runs(page, tmp_path, monkeypatch, run):
    """Every Python block, and every shell line that starts with `rankfill`, in order and in an empty folder."""
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        for line in code.splitlines() if language == "sh" else ():
            if line.startswith("rankfill "):
                run(*shlex.split(line, comments=True)[1:])


@pages
def test_the_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], link


def test_a_new_user_who_likes_star_wars_is_offered_its_like(data_folder):
    offered = set(recommend.main(data_folder / "movielens-small" / "ratings.csv")["movieId"])
    assert 1198 in offered  # Raiders of the Lost Ark
    assert not offered & {260, 1196, 1210}


def test_the_examples_find_the_truth_of_their_simulations():
    assert (recommend.main()["movieId"] % 6 == 0).all()
    low, high = effect.main().interval
    assert low < -20 < high < 0


def test_the_pooled_regression_on_bfi_is_near_that_of_the_complete_rows(data_folder):
    pooled = pool_regression.main(data_folder / "bfi" / "bfi.csv", count=3)
    table = pl.read_csv(data_folder / "bfi" / "bfi.csv", null_values="NA").select("N1", "N2", "E2", "age")
    complete_rows = pool_regression.regress(table.drop_nulls().to_numpy().astype(float), 0, [1, 2, 3])[0]
    assert ((pooled.interval[0] < complete_rows) & (complete_rows < pooled.interval[1])).all()
    assert 0.65 < pooled.estimate[1] < 0.8


def test_california_would_have_smoked_more_without_the_law(data_folder, tmp_path):
    result = effect.main(data_folder / "prop99" / "california_prop99.csv", tmp_path / "effect.png")
    assert -30 < result.estimate < -10
    assert result.cells["effect"][-1] < result.cells["effect"][0] < 0
    assert abs(result.placebos.mean()) < 5
    assert (tmp_path / "effect.png").stat().st_size > 10_000
