"""DICOM files as a viewer shows them, and whose they are."""

import io
import warnings
from functools import partial
from typing import Any, BinaryIO

import numpy as np

from netlib.data.formats.raster import Raster, Scale, Unreadable

MARK, MARK_AT = b"DICM", 128
SUFFIXES = (".dcm", ".dicom")


def dicom_raster(file: BinaryIO) -> Raster:
    import pydicom

    warnings.filterwarnings("ignore", module="pydicom")  # few files keep to the standard
    dataset = pydicom.dcmread(file, defer_size="4 KB")
    if "Rows" not in dataset:
        raise Unreadable("a DICOM file without an image")
    kind = dataset.get("PhotometricInterpretation", "MONOCHROME2")
    bands, window = (1, _window(dataset)) if kind.startswith("MONO") else (3, None)
    read = partial(_values, file, dataset, window)
    size = dataset.Columns, dataset.Rows
    return Raster(*size, bands, read, inverted=kind == "MONOCHROME1", scale=window)


def _values(file: BinaryIO, dataset: Any, window: Scale | None) -> np.ndarray:
    from pydicom import pixels

    file.seek(0)
    values = pixels.pixel_array(file, index=0)
    if dataset.get("PhotometricInterpretation") == "PALETTE COLOR":
        return pixels.apply_color_lut(values, dataset)
    if values.ndim == 2:
        if (dataset.get("RescaleSlope", 1), dataset.get("RescaleIntercept", 0)) != (1, 0) or (
            dataset.get("ModalityLUTSequence")
        ):
            values = pixels.apply_modality_lut(values, dataset)
        if window and dataset.get("VOILUTSequence"):
            values = pixels.apply_voi(values.astype(int), dataset)
    return values


def _window(dataset: Any) -> Scale | None:
    """The first that the file names."""
    if tables := dataset.get("VOILUTSequence"):
        return Scale(0, 2 ** tables[0].LUTDescriptor[2] - 1)
    centre, width = (dataset.get(f"Window{part}") for part in ("Center", "Width"))
    if centre is None or not width:
        return None
    centre, width = (float(np.ravel(value)[0]) for value in (centre, width))
    return Scale(centre - width / 2, centre + width / 2 - 1) if width > 1 else None


def owner_of(picture: Any) -> tuple[str, str]:
    """The patient and the study, or empty text for what the file does not tell."""
    import pydicom

    tags = ["PatientID", "StudyInstanceUID"]
    warnings.filterwarnings("ignore", module="pydicom")
    try:
        file = io.BytesIO(picture) if isinstance(picture, bytes) else picture
        dataset = pydicom.dcmread(file, stop_before_pixels=True, specific_tags=tags)
        patient, study = (str(dataset.get(tag) or "") for tag in tags)
    except Exception:  # the decoder will say what is wrong with it
        return "", ""
    return patient, study
