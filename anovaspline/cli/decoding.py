"""From a file's bytes to text. The file is read once, so it may be a pipe."""

import codecs
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from anovaspline.errors import DataError

_BLOCK_CHARACTERS = 1 << 18
_COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2"}

# What to say of a file that cannot be decoded, by its first bytes. The first match applies.
_ADVICE = {
    rb"PK\x03\x04": "It is an Excel workbook or a zip archive. Save the sheet as CSV, or unzip it.",
    rb"\xd0\xcf\x11\xe0": "It is an Excel workbook. Save the sheet as CSV.",
    rb"PAR1": "It is a Parquet file. End its name in .parquet.",
    rb"\x1f\x8b|\x28\xb5\x2f\xfd|BZh|\xfd7zXZ": "It is compressed. Unpack it first.",
    rb"ARROW1|FEA1|\xff{4}": "It is a Feather or Arrow file. Save it as Parquet or CSV.",
}
_NAME_ANOTHER = (
    "Pass --encoding cp1252 if it was saved on Windows in a Western language, or name another, "
    "such as --encoding latin-1 or --encoding shift-jis."
)
_DAMAGED = "It holds NUL bytes, as a damaged file does. Export it again."


def blocks_of_lines(path: Path, encoding: str) -> Iterator[str]:
    """Yield the text in blocks of whole lines, without any byte-order mark."""
    with path.open("rb") as file:
        compression = _COMPRESSIONS.get(path.suffix.lower())
        stream: Any = file
        if compression:
            stream = io.BufferedReader(pa.CompressedInputStream(file, compression))
        start = stream.peek()
        text = io.TextIOWrapper(stream, _codec(encoding, start), newline="")

        def refusal(otherwise: str) -> DataError:
            advice = next(_advice(start), otherwise)
            return DataError(f"{path} is not text in the encoding {encoding}. {advice}")

        try:
            while block := text.read(_BLOCK_CHARACTERS) + text.readline():
                if "\0" in block:  # UTF-16 without its mark can pass for UTF-8.
                    raise refusal(_DAMAGED)
                yield block.removeprefix("\ufeff")
        except UnicodeError as error:
            raise refusal(_NAME_ANOTHER) from error


def _advice(start: bytes) -> Iterator[str]:
    """Yield what the first bytes show: another format, or an encoding that gives lines of text."""
    yield from (advice for sign, advice in _ADVICE.items() if re.match(sign, start))
    for encoding in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        text = start.decode(encoding, "replace")
        if "\0" not in text and re.search("[\r\n]", text):
            yield f"Pass --encoding {encoding}"


def _codec(encoding: str, start: bytes) -> str:
    """Return Python's codec, reading latin-1 as cp1252, and utf-16 in the order the file has."""
    try:
        "".encode(encoding)  # Unlike a look-up, this also refuses codecs such as base64.
    except LookupError, UnicodeError:
        raise DataError(
            f"The encoding {encoding!r} is unknown. Name one such as utf-8, cp1252 or utf-16."
        ) from None
    name = codecs.lookup(encoding).name
    if name == "utf-16" and not start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16-be" if start.startswith(b"\0") else "utf-16-le"
    # The two differ only where Latin-1 has control codes, and Windows has such letters as € and œ.
    return "cp1252" if name == "iso8859-1" else name
