"""Every source gives the same data, and a damaged one gives one line."""

import hashlib
import http.server
import json
import os
import random
import tarfile
import threading
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netlib.base.errors import UserError
from netlib.base.observer import SILENT
from netlib.data.cache import cached_images
from netlib.data.decode import Shape
from tests.data.sources.writers import SINGLE_LABEL_ONLY, WRITERS
from tests.support import PYTHON, dataset_at, index_at, result_of, run

NAMES = ["cat", "sea lion", "007", "NA", "猫", "Terry's", "a-b_c"]
SIDE = 8


def items_of(label_sets, seed=0):
    """Each of the label sets in every split."""
    draw = np.random.default_rng(seed)
    return [
        (draw.integers(0, 256, (SIDE, SIDE, 3), np.uint8), names, split)
        for split in ("train", "val", "test")
        for names in label_sets
    ]


def read(source):
    index = index_at(source)
    images = cached_images(index, Shape(SIDE), Path(os.environ["NETLIB_CACHE_DIR"]), 2, SILENT)
    return sorted(
        (images.pixels[row].tobytes(), index.classes_of(entry.label), entry.split)
        for row, entry in enumerate(index.entries)
    )


@st.composite
def label_sets(draw):
    names = draw(st.lists(st.sampled_from(NAMES), min_size=2, max_size=4, unique=True))
    subsets = st.lists(st.sampled_from(names), unique=True).map(sorted)
    return [[name] for name in names] + draw(st.lists(subsets, max_size=2))


@settings(max_examples=8)
@given(label_sets(), st.integers(0, 1000))
def test_every_source_gives_the_same_labels_splits_and_pixels(tmp_path_factory, sets, seed):
    items = items_of(sets, seed)
    expected = sorted((pixels.tobytes(), names, split) for pixels, names, split in items)
    multi_label = any(len(names) != 1 for names in sets)
    for name, write in WRITERS.items():
        if not (multi_label and name in SINGLE_LABEL_ONLY):
            assert read(write(tmp_path_factory.mktemp(name) / "set", items)) == expected, name


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("table", "*.csv"),
        ("workbook", "*.xlsx"),
        ("label_studio", "*.json"),
        ("metadata_jsonl", "train/*.jsonl"),
        ("parquet_images", "data/train*"),
        ("shards", "*train-0000.tar"),
        ("npz", "*.npz"),
    ],
)
def test_damage_gives_one_line_or_a_whole_reading(name, pattern, tmp_path):
    source = WRITERS[name](tmp_path / "set", items_of([["a"], ["b"], ["a"], ["b"]]))
    (path,) = (tmp_path / "set").glob(pattern)
    whole, draw, refused = path.read_bytes(), random.Random(0), 0
    for attempt in range(40):
        at = draw.randrange(len(whole.rstrip(b"\0")))
        garbled = whole[:at] + draw.randbytes(6) + whole[at + 6 :]
        path.write_bytes(garbled if attempt % 2 else whole[:at])
        try:
            dataset_at(source)
        except UserError as error:
            refused += 1
            assert "\n" not in str(error).strip()
    assert refused >= 10


def test_a_shard_that_breaks_off_between_two_files_is_refused(tmp_path):
    root = WRITERS["shards"](tmp_path / "set", items_of([["a"], ["b"]] * 2))
    path = root / "set-train-0000.tar"
    with tarfile.open(path) as tar:
        end = tar.getmembers()[2].offset
    path.write_bytes(path.read_bytes()[:end])
    with pytest.raises(UserError, match="breaks off"):
        index_at(root)


def test_unpacked_shards_are_read_too(tmp_path):
    root = WRITERS["shards"](tmp_path / "set", items_of([["a"], ["b"]]))
    for path in root.iterdir():
        with tarfile.open(path) as tar:
            tar.extractall(tmp_path / "files", filter="data")
    assert [entry.label for entry in index_at(tmp_path / "files").entries] == ["a", "b"] * 3


def test_an_npz_s_rows_of_0_and_1_are_multi_label_and_its_pickles_are_never_loaded(tmp_path):
    images = np.zeros((3, SIDE, SIDE), np.uint8)
    np.savez("chest.npz", x_train=images, y_train=[[0, 0, 0], [1, 0, 1], [0, 1, 0]])
    assert [entry.label for entry in index_at("chest.npz").entries] == ["", "0;2", "1"]
    np.savez("objects.npz", images=images, labels=np.array([{}, {}, {}]))
    with pytest.raises(UserError, match="pickles"):
        index_at("objects.npz")
    np.savez("volumes.npz", images=np.zeros((3, SIDE, SIDE, SIDE)), labels=[0, 1, 0])
    with pytest.raises(UserError, match="no volumes"):
        index_at("volumes.npz")


def test_an_npz_s_other_arrays_are_columns():
    images = np.zeros((4, SIDE, SIDE), np.uint8)
    np.savez("set.npz", masks=images + 1, scans=images, label=[0, 1, 0, 1], patient_id=[7, 7, 8, 8])
    index = index_at("set.npz")
    assert [(entry.label, entry.group) for entry in index.entries] == [
        *zip("0101", "7788", strict=True)
    ]
    assert not index.pictures.picture(index.entries[0].name).values.any()


def test_keras_s_pair_of_pairs_is_train_and_test():
    pair = np.zeros((2, SIDE, SIDE), np.uint8), np.array([0, 1])
    splits = sorted(entry.split for entry in index_at((pair, pair)).entries)
    assert splits == ["test", "test", "train", "train"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ((np.zeros((3, 8, 8)), [0, 1]), "3 images and 2 labels"),
        ((np.zeros((3, 64)), [0, 1, 0]), "N x H x W"),
        (np.zeros((3, 8, 8)), "This is a ndarray"),
        (iter([]), "This is a list_iterator"),
        ([1, 2, 3], "items are of the type int"),
        ({"photos": 1}, "needs images and labels"),
        ([], "no column that names images"),
    ],
    ids=range(7),
)
def test_objects_that_are_no_dataset_are_refused(data, cause):
    with pytest.raises(UserError, match=cause):
        index_at(data)


def test_changed_arrays_are_not_taken_from_the_cache():
    images = np.zeros((4, SIDE, SIDE), np.uint8)
    for source in ((images, [0, 1, 0, 1]), [(image, 0) for image in images]):
        before = read(source)
        images[0] += 9
        assert read(source) != before


def test_a_hub_dataset_is_fetched_and_then_works_offline(tmp_path):
    root = WRITERS["parquet_images"](tmp_path / "set", items_of([["a"], ["b"]] * 3))
    files = {str(path.relative_to(root)): path.read_bytes() for path in root.glob("*/*")}
    commit = "a" * 40

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def do_HEAD(self):
            path = self.path.partition("?")[0]
            content = files.get(path.partition(f"/resolve/{commit}/")[2])
            if "/tree/" in path:
                listing = [
                    {"type": "file", "path": n, "size": len(c), "oid": hashlib.sha1(c).hexdigest()}
                    for n, c in files.items()
                ]
                content = json.dumps(listing).encode()
            elif path.startswith("/api/datasets/me/pets"):
                siblings = [{"rfilename": name} for name in files]
                content = json.dumps(
                    {"id": "me/pets", "sha": commit, "siblings": siblings}
                ).encode()
            self.send_response(404 if content is None else 200)
            self.send_header("Content-Length", str(len(content := content or b"")))
            self.send_header("ETag", hashlib.sha1(content).hexdigest())
            self.send_header("X-Repo-Commit", commit)
            self.end_headers()
            return content

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": tmp_path / "hf"}
        hub |= {"HF_HUB_CACHE": tmp_path / "hf/hub", "HF_TOKEN": None}
        hub["HF_HUB_ETAG_TIMEOUT"] = None  # a machine's own may be more than a socket can wait
        command = [
            *PYTHON,
            "--model",
            "lenet",
            "--epochs",
            1,
            "--no-report",
            "--out",
            "run",
            "--data",
        ]
        assert "Cannot fetch the dataset me/other" in run(*command, "hf:me/other", status=1, **hub)
        run(*command, "hf:me/pets", **hub)
        server.shutdown()
    assert result_of(tmp_path / "run")["data"] == "hf:me/pets"
    assert "already finished" in run(*command, "hf:me/pets", **hub)
