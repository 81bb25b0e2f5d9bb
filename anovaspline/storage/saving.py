"""Writing a netCDF file: gridded components for any reader, and the schema's tree for `load`."""

import hashlib
import io
import json
import os
import re
from functools import partial

import h5netcdf
import numpy as np
import xarray as xr

from anovaspline import __version__
from anovaspline.anova import components
from anovaspline.anova.record import Record
from anovaspline.files import replacing
from anovaspline.report import labelled
from anovaspline.storage import schema
from anovaspline.storage.netcdf import FORMAT_VERSION, checksum, to_json
from anovaspline.terms import label

_GRID_CELLS = 500_000  # Four megabytes of gridded components.
_GRIDDED_INTERACTIONS = 100  # Those that vary most. HDF5 takes 5 ms to write each.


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
    interactions = sorted(
        (s for s in terms if len(s) > 1), key=lambda s: -record.analysis().spreads[s]
    )
    lesser = set(interactions[_GRIDDED_INTERACTIONS:])
    terms = [s for s in terms if s not in lesser]

    def cells(size: int) -> float:
        return sum(np.prod([axes[j].grid_length(size) for j in s], dtype=float) for s in terms)

    size = next((size for size in (101, 41, 21, 11, 5) if cells(size) <= _GRID_CELLS), 2)
    dataset = labelled.dataset(record, size, "empirical", terms)
    names = {
        label(record.names(s)): f"phi({','.join(map(_escape, record.names(s)))})" for s in terms
    }
    names |= {str(name): _escape(str(name)) for name in dataset.coords}
    for name, variable in dataset.variables.items():
        variable.attrs["long_name"] = str(name)
    return dataset.rename(names)


def _netcdf(record: Record) -> bytes:
    """Return the whole content of a record's file."""
    heap = bytearray()
    text = json.dumps(schema.to_tree(record), default=partial(to_json, heap)).encode()
    gridded = _gridded(record).assign_attrs(
        anovaspline_format=FORMAT_VERSION,
        anovaspline_version=__version__,
        # Text of fixed length, since HDF5 can loop for ever on a damaged heap of the other kind.
        anovaspline_checksum=np.bytes_(checksum(text, heap)),
    )
    state = xr.Dataset(
        {
            "tree": ("tree_byte", np.frombuffer(text, np.uint8), {}, {"zlib": True}),
            "heap": ("heap_byte", np.frombuffer(heap, np.uint8)),
        }
    )
    content = io.BytesIO()
    with h5netcdf.File(content, "w") as root:
        gridded.dump_to_store(xr.backends.H5NetCDFStore(root, mode="w"))
        state.dump_to_store(xr.backends.H5NetCDFStore(root.create_group("anovaspline"), mode="w"))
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
