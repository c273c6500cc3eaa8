import functools
import http.server
import shutil
import threading
import zipfile

import numpy as np
import pytest

from rankfill.datasets import fetch
from rankfill.errors import RankfillError

RATINGS = "userId,movieId,rating,timestamp\n1,10,4.5,99\n2,10,3,98\n2,11,1,97\n"


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder, and the loopback address that serves it."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (folder := tmp_path / "site").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield folder, f"http://127.0.0.1:{server.server_port}/data.zip"
        server.shutdown()


def publish(folder, members):
    with zipfile.ZipFile(folder / "data.zip", "w") as archive:
        for name, text in members.items():
            archive.writestr(f"data/{name}", text)


def test_a_download_is_checked_and_cached(site, tmp_path, monkeypatch):
    folder, url = site
    monkeypatch.setattr(fetch, "MOVIELENS_DIGEST", fetch.digest(list(np.array([[1, 2, 2], [10, 10, 11], [4.5, 3, 1]]))))
    publish(folder, {"ratings.csv": RATINGS})
    assert fetch.fetch_movielens(tmp_path / "cache", url=url).values.tolist() == [4.5, 3, 1]
    (folder / "data.zip").unlink()
    assert fetch.fetch_movielens(tmp_path / "cache", url=url).shape == (2, 2)


def test_coat_has_its_five_parts(site, tmp_path, monkeypatch):
    folder, url = site
    draw = np.random.default_rng(0).integers
    parts = {"train": (4, 6), "test": (4, 6), "propensities": (4, 6), "user_features": (4, 2), "item_features": (6, 3)}
    arrays = {name: draw(6, size=shape) for name, shape in parts.items()}
    monkeypatch.setattr(fetch, "COAT_DIGEST", fetch.digest(list(arrays.values())))
    publish(folder, {f"{name}.ascii": "\n".join(" ".join(map(str, row)) for row in arrays[name]) for name in arrays})
    coat = fetch.fetch_coat(tmp_path / "cache", url=url)
    assert len(coat.train) == np.count_nonzero(arrays["train"])
    assert len(coat.column_features.columns) == 3


def test_a_revised_download_is_used_with_a_warning(site, tmp_path):
    folder, url = site
    publish(folder, {"ratings.csv": RATINGS})
    with pytest.warns(UserWarning, match="differ"):
        assert len(fetch.fetch_movielens(tmp_path / "cache", url=url)) == 3


@pytest.mark.parametrize(("members", "message"), [({"a": ""}, "no ratings"), (None, "404")])
def test_a_bad_download_is_not_kept(site, tmp_path, members, message):
    folder, url = site
    if members:
        publish(folder, members)
    with pytest.raises(RankfillError, match=message):
        fetch.fetch_movielens(tmp_path / "cache", url=url)
    assert not list((tmp_path / "cache").iterdir())


@pytest.mark.filterwarnings("error:The numbers")
@pytest.mark.parametrize("name", ["coat", "movielens-small"])
def test_the_digests_are_those_of_the_real_data(site, tmp_path, data_folder, name):
    folder, url = site
    shutil.make_archive(folder / "data", "zip", data_folder, name)
    if name == "coat":
        assert len(fetch.fetch_coat(tmp_path / "cache", url=url).test) == 4640
    else:
        assert len(fetch.fetch_movielens(tmp_path / "cache", url=url)) == 100_836
