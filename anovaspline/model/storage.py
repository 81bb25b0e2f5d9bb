"""Models in netCDF files: gridded components for any reader, and the state for this library.

The state is a tree of JSON values whose arrays lie in one run of bytes. Reading it builds only the
classes listed here and registered plugins, so a file cannot run code.

The file is built and parsed in memory by h5netcdf. The netCDF-C library is unsafe in threads, and
xarray opens files with it outside any lock, so we could not share it safely.
"""

import dataclasses
import hashlib
import io
import json
import os
import re
from typing import Any

import h5netcdf
import numpy as np
import pandas as pd
import xarray as xr

from anovaspline import __version__, registry
from anovaspline.bases import Basis
from anovaspline.columns import axis, encoding, frames, kinds, measures, scales
from anovaspline.errors import DataError, PluginError
from anovaspline.files import replacing
from anovaspline.model import anova, components, coverage, inference, labelled
from anovaspline.model.record import Diagnostics, Margin, Record
from anovaspline.partitions import Partition
from anovaspline.select.margins import Uncertainty
from anovaspline.solve.estimate import Estimate
from anovaspline.space.space import Space
from anovaspline.terms import label

FORMAT_VERSION = 1
_GRID_CELLS = 2_000_000

# These names and their fields are the format. A change to either needs a migration in `load`.
_CLASSES: dict[str, Any] = {
    cls.__name__: cls
    for cls in (
        *(Record, Diagnostics, Margin, Uncertainty, Estimate, Space, encoding.Codec),
        *(kinds.Continuous, kinds.Categorical, kinds.Discrete, kinds.Periodic),
        *(axis.Axis, axis.Splines, frames.Frame, scales.Scale, scales.Coordinate),
        *(measures.Smooth, measures.Lattice, measures.Tail),
        *(anova.Decomposition, coverage.Coverage, coverage.Histogram, inference.Wald),
    )
}
_INTERFACES = {"Basis": Basis, "Partition": Partition}


def _pack(value: Any, heap: bytearray) -> Any:
    if isinstance(value, np.ndarray):
        kind, start = "<f4" if value.dtype == np.float32 else "<f8", len(heap)
        heap += value.astype(kind).tobytes()
        heap += bytes(-len(heap) % 8)
        return {"array": kind, "start": start, "shape": value.shape}
    if isinstance(value, pd.DataFrame):
        return {"table": value.to_dict("list")}
    if isinstance(value, dict):
        return {"dict": [[_pack(key, heap), _pack(item, heap)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return [_pack(item, heap) for item in value]
    if dataclasses.is_dataclass(value):
        fields = {
            f.name: _pack(getattr(value, f.name), heap) for f in dataclasses.fields(value) if f.init
        }
        if isinstance(value, Basis | Partition):
            return {"plugin": registry.name_of(value), "fields": fields}
        return {"class": type(value).__name__, "fields": fields}
    return None if value is None else kinds.plain(value)


def _unpack(tree: Any, heap: bytes) -> Any:
    if isinstance(tree, list):
        return tuple(_unpack(item, heap) for item in tree)
    if not isinstance(tree, dict):
        return tree
    if "array" in tree:
        kind = {"<f4": np.float32, "<f8": np.float64}[tree["array"]]
        flat = np.frombuffer(heap, tree["array"], int(np.prod(tree["shape"])), tree["start"])
        return flat.astype(kind).reshape(tree["shape"])
    if "table" in tree:
        return pd.DataFrame(tree["table"])
    if "dict" in tree:
        return dict(_unpack(tree["dict"], heap))
    cls = (
        _CLASSES[tree["class"]]
        if "class" in tree
        else registry.find(_INTERFACES[tree["plugin"][0]], tree["plugin"][1])
    )
    return cls(**{name: _unpack(item, heap) for name, item in tree["fields"].items()})


def _escape(name: str) -> str:
    """A name that every netCDF library accepts. The underscore escapes, so no two names collide."""
    if re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,59}", name) and not name.startswith(
        ("anovaspline", "normalizer", "x_")
    ):
        return name
    escaped = "x_" + re.sub(r"[^A-Za-z0-9]", lambda found: f"_{ord(found[0]):x}_", name)
    return (
        escaped
        if len(escaped) <= 60
        else f"{escaped[:40]}__{hashlib.sha256(escaped.encode()).hexdigest()[:16]}"
    )


def _gridded(record: Record) -> xr.Dataset:
    """The components, on a grid coarse enough to keep the file small, under safe names."""
    terms, axes = components.shown_terms(record), record.estimate.space.axes

    def cells(size: int) -> float:
        return sum(
            np.prod([size if axes[j].splines else axes[j].size for j in s], dtype=float)
            for s in terms
        )

    size = next((size for size in (101, 41, 21, 11, 5) if cells(size) <= _GRID_CELLS / 4), 2)
    dataset = labelled.dataset(record, size, "empirical")
    names = {
        label(record.names(s)): f"phi({','.join(map(_escape, record.names(s)))})" for s in terms
    }
    names |= {str(name): _escape(str(name)) for name in dataset.coords}
    for name, variable in dataset.variables.items():
        variable.attrs["long_name"] = str(name)
    return dataset.rename(names)


def _checksum(text: str, heap: bytes | bytearray) -> str:
    return hashlib.sha256(text.encode() + heap).hexdigest()


def _netcdf(record: Record) -> bytes:
    """Return the whole content of a record's file."""
    heap = bytearray()
    text = json.dumps(_pack(record, heap))
    gridded = _gridded(record).assign_attrs(
        anovaspline_format=FORMAT_VERSION,
        anovaspline_version=__version__,
        anovaspline_checksum=_checksum(text, heap),
    )
    state = xr.Dataset(
        {
            "tree": ("tree_byte", np.frombuffer(text.encode(), np.uint8), {}, {"zlib": True}),
            "heap": ("heap_byte", np.frombuffer(heap, np.uint8)),
        }
    )
    content = io.BytesIO()
    gridded.to_netcdf(content, engine="h5netcdf")
    state.to_netcdf(content, mode="a", group="anovaspline", engine="h5netcdf")
    return content.getvalue()


def save(record: Record, path: str | os.PathLike[str]) -> None:
    """Write a record, or raise an `OSError` and leave any earlier file as it was."""
    try:
        content = _netcdf(record)
        with replacing(path) as draft:
            draft.write_bytes(content)
    except OSError as error:
        if error.errno is None:  # It is not the system's error, and has its own advice.
            raise
        raise OSError(
            error.errno,
            f"The model could not be saved to {os.fspath(path)!r}: {error.strerror}. Any earlier "
            "file there is unchanged. Make room, or choose a folder that can be written to.",
        ) from None


def load(path: str | os.PathLike[str]) -> Record:
    """Read a record."""
    with open(path, "rb") as file:
        content = file.read()
    try:
        with h5netcdf.File(io.BytesIO(content), "r") as root:
            if (version := int(root.attrs["anovaspline_format"])) > FORMAT_VERSION:
                raise DataError(
                    f"{os.fspath(path)!r} has format {version}, and this version of anovaspline "
                    f"reads formats up to {FORMAT_VERSION}. Upgrade anovaspline."
                )
            text, heap = (root["anovaspline"][name][:].tobytes() for name in ("tree", "heap"))
            if _checksum(text.decode(), heap) != root.attrs["anovaspline_checksum"]:
                raise ValueError("its checksum does not match")
        record = _unpack(json.loads(text), heap)
        _check_shapes(record)
    except (DataError, PluginError):
        raise
    except Exception as error:
        raise DataError(
            f"{os.fspath(path)!r} is damaged, or is not an anovaspline model ({error}). "
            "Restore it from a copy, or fit and save the model again."
        ) from error
    return record


def _check_shapes(record: Record) -> None:
    """Check the shapes that the compiled kernels rely on, since they check no index themselves."""
    space = record.estimate.space
    valid = record.estimate.θ.shape == (space.dimension,)
    for found in space.axes:
        if found.splines and len(found.main.coefficients) != found.size:
            raise PluginError(
                f"{found.splines.basis} has changed size since the model was saved. "
                "Install the version of its plugin that saved it."
            )
        valid &= (
            len(found.main.coefficients) == len(found.interaction.coefficients) == found.size > 0
        )
        if found.splines and isinstance(measure := found.splines.measure, measures.Smooth):
            valid &= (
                measure.breaks.shape == (len(measure.polynomials) + 1,)
                and measure.polynomials.size > 0
            )
        valid &= not found.splines or len(found.splines.breaks) > 1
    if not valid:
        raise ValueError("its arrays do not fit together")
