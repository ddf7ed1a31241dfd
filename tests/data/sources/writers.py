"""One list of (pixels, classes, split), written as each source would hold it."""

import csv
import io
import json
import shutil
import tarfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import torch
from PIL import Image
from pyarrow import parquet

WRITERS = {}
SINGLE_LABEL_ONLY = set()


def writer(write):
    WRITERS[write.__name__] = write
    return write


def single(write):
    SINGLE_LABEL_ONLY.add(write.__name__)
    return writer(write)


def png(pixels):
    Image.fromarray(pixels).save(encoded := io.BytesIO(), "PNG")
    return encoded.getvalue()


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def by_split(items):
    return {s: [item for item in items if item[2] == s] for s in dict.fromkeys(i[2] for i in items)}


def classes_of(items):
    return sorted({name for _, names, _ in items for name in names})


def label_of(names, items):
    return list(names) if any(len(other) != 1 for _, other, _ in items) else names[0]


def records(root, items):
    """With each image saved under images/."""
    for n, (pixels, names, split) in enumerate(items):
        save(root / f"images/{n}.png", png(pixels))
        yield {"file_name": f"images/{n}.png", "label": label_of(names, items), "split": split}


def save_rows(path, rows):
    csv.writer(text := io.StringIO()).writerows(rows)
    save(path, text.getvalue())


@single
def folders(root, items):
    for n, (pixels, (name,), split) in enumerate(items):
        save(root / split / name / f"{n}.png", png(pixels))
    return root


@single
def zipped(root, items):
    return shutil.make_archive(root / "all", "zip", folders(root / "in", items))


@single
def lists(root, items):
    rows = list(records(root, items))
    for split in by_split(items):
        lines = (f"{row['file_name']} {row['label']}\n" for row in rows if row["split"] == split)
        save(root / f"{split}.txt", "".join(lines))
    return root


@writer
def table(root, items):
    save_rows(
        root / "labels.csv", [["path", "label", "split"], *map(dict.values, records(root, items))]
    )
    return root / "labels.csv"


@writer
def workbook(root, items):
    book = openpyxl.Workbook()
    for row in [["path", "label", "split"], *map(dict.values, records(root, items))]:
        book.active.append([*map(str, row)])
    book.save(root / "labels.xlsx")
    return root / "labels.xlsx"


@writer
def roboflow(root, items):
    classes = classes_of(items)
    for split, part in by_split(items).items():
        rows = [["filename", *classes]]
        for n, (pixels, names, _) in enumerate(part):
            save(root / split / f"{n}.png", png(pixels))
            rows.append([f"{n}.png", *(int(name in names) for name in classes)])
        save_rows(root / split / "_classes.csv", rows)
    return root


@writer
def metadata_jsonl(root, items):
    for split, part in by_split(items).items():
        lines = []
        for n, (pixels, names, _) in enumerate(part):
            save(root / split / f"{n}.png", png(pixels))
            lines.append(json.dumps({"file_name": f"{n}.png", "label": label_of(names, items)}))
        save(root / split / "metadata.jsonl", "\n".join(lines))
    return root


@writer
def label_studio(root, items):
    tasks = [
        {
            "data": {
                "image": f"/data/local-files/?d=home/{row['file_name']}",
                "split": row["split"],
            },
            "annotations": [{"result": [{"from_name": "choice", "value": {"choices": names}}]}],
        }
        for row, (_, names, _) in zip(records(root, items), items, strict=True)
    ]
    return save(root / "export.json", json.dumps(tasks))


@writer
def parquet_paths(root, items):
    parquet.write_table(pa.Table.from_pylist(list(records(root, items))), root / "labels.parquet")
    return root


@writer
def parquet_images(root, items):
    classes = classes_of(items)
    feature = {"names": classes, "_type": "ClassLabel"}
    feature = (
        {"feature": feature, "_type": "List"}
        if isinstance(label_of(items[0][1], items), list)
        else feature
    )
    described = {"huggingface": json.dumps({"info": {"features": {"label": feature}}})}
    (root / "data").mkdir(parents=True)
    for split, part in by_split(items).items():
        rows = [
            {
                "image": {"bytes": png(pixels), "path": None},
                "label": label_of([*map(classes.index, names)], items),
            }
            for pixels, names, _ in part
        ]
        whole = pa.Table.from_pylist(rows).replace_schema_metadata(described)
        parquet.write_table(whole, root / f"data/{split}-00000-of-00001.parquet", row_group_size=2)
    return root


@writer
def shards(root, items):
    root.mkdir(parents=True, exist_ok=True)
    for n, (pixels, names, split) in enumerate(items):
        label = label_of(names, items)
        note = {"json": json.dumps({"label": label})} if isinstance(label, list) else {"cls": label}
        with tarfile.open(root / f"set-{split}-{n % 2:04}.tar", "a") as tar:
            for kind, content in {
                "png": png(pixels),
                **{k: v.encode() for k, v in note.items()},
            }.items():
                member = tarfile.TarInfo(f"{n:06}.{kind}")
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
    return root


@single
def npz(root, items):
    arrays = {}
    for split, part in by_split(items).items():
        arrays[f"{split}_images"] = np.stack([pixels for pixels, _, _ in part])
        arrays[f"{split}_labels"] = np.array([names for _, names, _ in part])
    root.mkdir(parents=True)
    np.savez_compressed(root / "set.npz", **arrays)
    return root / "set.npz"


@writer
def tensors(root, items):
    def pair(part):
        images = torch.from_numpy(np.stack([pixels for pixels, _, _ in part]))
        return images.permute(0, 3, 1, 2) / 255, [label_of(names, items) for _, names, _ in part]

    return {split: pair(part) for split, part in by_split(items).items()}


@writer
def data_frame(root, items):
    return pd.DataFrame(
        [row | {"file_name": root / row["file_name"]} for row in records(root, items)]
    )


@writer
def dataset(root, items):
    class Pairs:
        def __init__(self, part):
            self.part = part

        def __len__(self):
            return len(self.part)

        def __getitem__(self, at):
            return Image.fromarray(self.part[at][0]), label_of(self.part[at][1], items)

    return {split: Pairs(part) for split, part in by_split(items).items()}
