import gzip
import hashlib
import shutil
import struct
import threading
from collections import Counter
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from netlib.base.errors import UserError
from netlib.base.observer import SILENT
from netlib.data.sources import named
from netlib.data.sources.catalogue import CATALOGUE
from netlib.data.sources.named import Place, index_named, with_arc_split
from tests.support import free_port, write_images


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A loopback server with a made-up archive that has COIL-20's file names."""
    root = tmp_path_factory.mktemp("site")
    write_images(
        root, [f"coil-20-proc/obj{o}__{pose}.png" for o in range(1, 21) for pose in range(72)]
    )
    shutil.make_archive(root / "coil-20-proc", "zip", root, "coil-20-proc")
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield root, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def load(tmp_path, monkeypatch):
    coil = CATALOGUE["coil20"]
    closed = [f"http://127.0.0.1:{free_port()}/"]
    monkeypatch.setitem(CATALOGUE, "coil20", replace(coil, sites=closed, files=dict(coil.files)))
    monkeypatch.setitem(
        CATALOGUE, "fashion-mnist", replace(CATALOGUE["fashion-mnist"], sites=closed)
    )
    return lambda name: index_named(name, tmp_path / "data", tmp_path / "cache", SILENT)


def test_coil_is_downloaded_once_checked_and_labelled_by_object(site, load, tmp_path):
    root, address = site
    CATALOGUE["coil20"].sites.append(f"{address}/")
    with pytest.raises(UserError, match="wrong checksum"):
        load("coil20")
    assert not list(tmp_path.glob("data/coil20/[!.]*"))
    checksum = hashlib.sha256((root / "coil-20-proc.zip").read_bytes()).hexdigest()
    CATALOGUE["coil20"].files["coil-20-proc.zip"] = checksum
    index = load("coil20")
    assert {e.name: e.label for e in index.entries}["coil-20-proc/obj3__17.png"] == "obj3"
    assert Counter(entry.label for entry in index.entries) == {f"obj{o}": 72 for o in range(1, 21)}
    CATALOGUE["coil20"].sites.pop()
    assert load("coil20") == index


def test_without_a_network_it_says_which_file_to_put_where(load, tmp_path):
    with pytest.raises(UserError, match=f"put it at {tmp_path}/data/coil20/coil-20-proc.zip"):
        load("coil20")


def test_a_zip_in_the_data_folder_is_used_without_writing_there(site, load, tmp_path):
    (tmp_path / "data").mkdir()
    shutil.copy(site[0] / "coil-20-proc.zip", tmp_path / "data")
    assert len(load("coil20").entries) == 1440
    assert [path.name for path in (tmp_path / "data").iterdir()] == ["coil-20-proc.zip"]


def test_an_incomplete_coil_is_refused(load, tmp_path):
    write_images(tmp_path, ["data/coil20/obj1__0.png"])
    with pytest.raises(UserError, match=r"incomplete: it lacks obj1__1\.png"):
        load("coil20")


@pytest.mark.parametrize("seed", range(4))
def test_the_arc_split_holds_out_one_unbroken_quarter(seed, site, tmp_path):
    index = with_arc_split(
        named.turntable(Place(CATALOGUE["coil20"], site[0], tmp_path, SILENT)), seed
    )
    assert Counter(entry.split for entry in index.entries) == {
        "train": 1000,
        "val": 80,
        "test": 360,
    }
    poses = {int(e.name.partition("__")[2][:-4]) for e in index.entries if e.split == "test"}
    assert poses == set(range(18 * seed, 18 * seed + 18))


@pytest.mark.parametrize(
    ("folder", "suffix"),
    [("fashion-mnist", ".gz"), ("fashion-mnist", ""), ("FashionMNIST/raw", "")],
)
def test_fashion_mnist_is_found_and_keeps_its_official_test_set(folder, suffix, load, tmp_path):
    (tmp_path / "data" / folder).mkdir(parents=True)
    pixels = np.random.default_rng(0).integers(0, 256, (5, 28, 28), np.uint8)
    for prefix, part in (("train", slice(3)), ("t10k", slice(3, 5))):
        for name, array in (
            ("images-idx3", pixels[part]),
            ("labels-idx1", np.arange(5, dtype=np.uint8)[part]),
        ):
            content = (
                struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
                + array.tobytes()
            )
            path = tmp_path / "data" / folder / f"{prefix}-{name}-ubyte{suffix}"
            path.write_bytes(gzip.compress(content) if suffix else content)
    index = load("fashion-mnist")
    assert [entry[1:3] for entry in index.entries[2:]] == [
        ("Pullover", "train"),
        ("Dress", "test"),
        ("Coat", "test"),
    ]
    np.testing.assert_array_equal([index.pictures.picture(e.name) for e in index.entries], pixels)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(UserError, match="damaged"):
        load("fashion-mnist")


@pytest.mark.parametrize("layout", ["kaggle", "kaggle zip", "microsoft"])
def test_dogs_vs_cats_is_found_or_says_how_to_get_it(layout, load, tmp_path):
    with pytest.raises(UserError, match="Kaggle account"):
        load("dogs-vs-cats")
    folder = tmp_path / "data/dogs-vs-cats"
    if layout == "microsoft":
        write_images(
            folder, ["PetImages/Cat/1.jpg", "PetImages/Dog/1.jpg", "PetImages/Dog/Thumbs.db"]
        )
    else:
        write_images(folder, ["train/cat.1.jpg", "train/dog.1.jpg", "test1/1.jpg"])
    if layout == "kaggle zip":
        shutil.make_archive(folder / "train", "zip", folder, "train")
        shutil.rmtree(folder / "train")
    assert [entry.label for entry in load("dogs-vs-cats").entries] == ["cat", "dog"]
