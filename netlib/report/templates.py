"""Filling a template, as one page that needs no other file."""

import base64
import io
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from netlib.base.files import write_text
from netlib.data.dataset import Dataset
from netlib.report.pictures import picture


class Shown(NamedTuple):
    picture: Image.Image
    path: str
    label: str
    split: str


def write_page(path: Path, template: str, title: str, **content: object) -> None:
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    templates.filters |= {"embedded": _embedded, "percent": lambda share: f"{share:.1%}"}
    write_text(path, templates.get_template(template).render(title=title, **content))


def showing(dataset: Dataset) -> Callable[[int], Shown]:
    """For a template to call, so that only the rows that it shows are read."""

    def shown(row: int) -> Shown:
        pixels = torch.tensor(dataset.images.pixels[np.array([row])][0]).permute(2, 0, 1)
        path, label = dataset.index.path(row), dataset.index.entries[row].label
        return Shown(picture(pixels / 255), path, label, dataset.split_of(row))

    return shown


def data_address(kind: str, content: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def _embedded(image: Image.Image, kind: str = "PNG") -> str:
    image.save(encoded := io.BytesIO(), kind, compress_level=1, quality=88)
    return data_address(kind.lower(), encoded)
