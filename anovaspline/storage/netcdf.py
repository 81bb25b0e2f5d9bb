"""What a model's netCDF file holds for `load`, and the reading of it.

The schema's tree is JSON, and its arrays lie in one run of bytes called the heap.

The file is built and parsed in memory, through h5py. The netCDF-C library is unsafe in threads, and
xarray opens files with it outside any lock, so we could not share it safely.
"""

import hashlib
import io
import json
import math
import os
from functools import partial
from typing import Any

import h5py
import numpy as np
import pandas as pd

from anovaspline.anova.record import Record
from anovaspline.data.kinds import plain
from anovaspline.errors import DataError, PluginError
from anovaspline.storage import format1, schema

FORMAT_VERSION = 2
_UPGRADES = {1: format1.upgrade}  # Each turns a format's tree into the next one's.


def to_json(heap: bytearray, value: Any) -> Any:
    """Return what stands in JSON for an array, which joins the heap, or for any other value."""
    if not isinstance(value, np.ndarray):
        return plain(pd.Timedelta(value) if isinstance(value, np.timedelta64) else value)
    kind, start = "<f4" if value.dtype == np.float32 else "<f8", len(heap)
    heap += value.astype(kind).tobytes()
    heap += bytes(-len(heap) % 8)
    return {"array": kind, "start": start, "shape": value.shape}


def _from_json(heap: bytes, node: dict[str, Any]) -> Any:
    if node.keys() != {"array", "start", "shape"}:
        return node
    kind = {"<f4": np.float32, "<f8": np.float64}[node["array"]]
    flat = np.frombuffer(heap, node["array"], math.prod(node["shape"]), node["start"])
    return flat.astype(kind).reshape(node["shape"])


def checksum(text: bytes, heap: bytes | bytearray) -> str:
    """Return what a file holds to show that its tree and its heap are whole."""
    return hashlib.sha256(text + heap).hexdigest()


def load(path: str | os.PathLike[str]) -> Record:
    """Read a record."""
    with open(path, "rb") as file:
        content = file.read()
    try:
        with h5py.File(io.BytesIO(content), "r") as root:
            if (version := np.asarray(root.attrs["anovaspline_format"]).item()) > FORMAT_VERSION:
                raise DataError(
                    f"{os.fspath(path)!r} has format {version}, and this version of anovaspline "
                    f"reads formats up to {FORMAT_VERSION}. Upgrade anovaspline."
                )
            text, heap = (root["anovaspline"][name][:].tobytes() for name in ("tree", "heap"))
            if checksum(text, heap) != np.asarray(root.attrs["anovaspline_checksum"], str):
                raise ValueError("its checksum does not match")
        tree = json.loads(text, object_hook=partial(_from_json, heap))
        for older in range(version, FORMAT_VERSION):
            tree = _UPGRADES[older](tree)
        return schema.from_tree(tree)
    except DataError, PluginError:
        raise
    except Exception as error:
        raise DataError(
            f"{os.fspath(path)!r} is damaged, or is not an anovaspline model ({error}). "
            "Restore it from a copy, or fit and save the model again."
        ) from error
