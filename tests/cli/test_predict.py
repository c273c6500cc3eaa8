from pathlib import Path

import numpy as np
import polars as pl
import pytest

import rankfill as rf
from rankfill.completion import answers


@pytest.fixture(autouse=True)
def fit(cells):
    fit = rf.complete(rf.read("long.csv"), "bayes")
    fit.save("model")
    return fit


def test_pairs_are_answered_in_their_order(run, cells, error, monkeypatch):
    monkeypatch.setattr(answers, "_BLOCK_PAIRS", 100)
    pairs = cells.filter(seen=False, new=False).reverse()
    pairs.select("item", "user").write_csv("pairs.csv")
    table = run("predict model pairs.csv").table
    assert table[:, :2].equals(pairs[:, :2])
    assert error(table) < 0.15
    assert run("predict model pairs.csv -o out.xlsx --json").json["lines"] == len(pairs)


def test_an_unseen_id_is_flagged_with_one_plain_line(run):
    Path("pairs.csv").write_text("user,item\nu01,i01\n[/b]stranger,i01\n")
    result = run("predict model pairs.csv")
    assert result.table["supported"].to_list() == [True, False]
    assert result.err.splitlines()[-1].startswith("Warning: The row '[/b]stranger' was never seen")
    assert "UnseenWarning" not in result.err


def test_a_matrix_is_never_taken_for_pairs(run):
    assert "--layout wide" in run("predict model wide.csv", status=2).err
    assert run("predict model wide.csv --layout wide").table.equals(run("predict model long.csv").table)


def test_intervals_need_a_model_saved_with_them(run, fit):
    assert "add --interval" in run("predict model long.csv --interval 0.8", status=2).err
    fit.calibrate().save("model")
    table = run("predict model long.csv --interval 0.8").table
    np.testing.assert_allclose([table["low"], table["high"]], fit.interval(table["user"], table["item"], 0.8))


def test_top_ranks_unseen_cells_and_folds_in_new_rows(run, cells, error):
    cells.filter("seen")[:, :3].write_csv("all.csv")
    result = run("top model all.csv -n 2")
    table, unseen = result.table, cells.filter(seen=False)
    assert table["rank"].to_list() == [1, 2] * 70
    assert table.join(unseen, on=["user", "item"], how="anti").is_empty()
    best = unseen.group_by("user").agg(pl.col("truth").max()).join(table.filter(rank=1), on="user")
    assert (best["truth"] - best["value"]).abs().max() < 0.5
    assert error(table.tail(20)) < 0.2
    assert "not fitted on: 10, such as 'u60'" in result.err
    assert run("top model new.csv -o out.csv --json").json["folded_in"] == 10


def test_top_goes_by_the_files_cells_where_a_known_row_has_others(run):
    Path("changed.csv").write_text(pl.read_csv("long.csv").head(2).write_csv() + "u00,unheard of,3\n")
    result = run("top model changed.csv -o out.csv --json")
    assert result.json["folded_in"] == result.json["rows"]
    assert "1 cells are in columns that the model has never seen" in result.err


def test_top_leaves_out_skipped_cells(run):
    first = run("top model new.csv -n 2").table
    first.filter(rank=1)[:, :2].write_csv("skip.csv")
    assert (
        run("top model new.csv -n 1 --skip skip.csv").table.join(first.filter(rank=1), on=["user", "item"]).is_empty()
    )


def test_rows_without_ids_are_folded_in_unless_they_are_the_fitted_ones(run):
    matrix = pl.read_csv("wide.csv")[:, 1:].to_numpy()
    np.save("fitted.npy", matrix)
    np.save("other.npy", matrix[::-1])
    run("complete fitted.npy --save model")
    folded = [run(f"top model {name}.npy -o {name}.csv -n 1 --json").json["folded_in"] for name in ("fitted", "other")]
    assert folded == [0, 60]
    np.testing.assert_allclose(pl.read_csv("other.csv")["value"][::-1], pl.read_csv("fitted.csv")["value"], atol=0.05)


def test_a_model_is_never_overwritten_and_a_damaged_one_is_named(run):
    Path("model.csv").write_bytes(Path("model").read_bytes()[:-99])
    assert "would overwrite" in run("top model.csv long.csv -o model.csv", status=2).err
    assert "model.csv" in run("predict model.csv long.csv", status=2).err


def test_the_cluster_commands_agree_with_the_local_ones(run):
    distributed = pytest.importorskip("distributed")
    Path("parts").mkdir()
    for number, part in enumerate(pl.read_csv("long.csv").iter_slices(400)):
        part.write_parquet(f"parts/{number}.parquet")
    pl.DataFrame({"user": ["u01", "u02", "u03"], "age": [30, 40, 55]}).write_csv("users.csv")
    run("complete parts --save model --row-features users.csv")
    loopback = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    with distributed.LocalCluster(
        n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", **loopback
    ) as cluster:
        address = f"--scheduler {cluster.scheduler_address}"
        run(f"complete parts --save remote --row-features users.csv {address}")
        for command in ("predict", "top"):
            run(f"{command} remote parts -o {command} {address}")
            there, here = pl.read_parquet(command), run(f"{command} model parts").table
            assert there.drop("value").rows() == here.drop("value").rows()
            np.testing.assert_allclose(there["value"], here["value"], rtol=1e-3)
