"""Parsed chunks kept for further passes, since parsing text costs far more than reading it back."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from anovaspline.data.sources import Chunk, Stream
from anovaspline.errors import DataError

MEMORY_BYTES = 64 << 20  # Beyond this, they move to a temporary file that has no name.


@contextmanager
def spooled(chunks: Iterable[Chunk]) -> Iterator[Stream]:
    """Store the chunks, and give a stream that replays them until the context ends."""
    with tempfile.SpooledTemporaryFile(MEMORY_BYTES) as file:
        starts = []
        for chunk in chunks:
            starts.append(file.tell())
            try:
                pickle.dump(chunk, file, pickle.HIGHEST_PROTOCOL)
                file.flush()
            except OSError as error:
                raise DataError(
                    f"The parsed rows could not be kept in {tempfile.gettempdir()}: "
                    f"{error.strerror}. Set TMPDIR to a folder with room, or use a Parquet file."
                ) from error

        def replay() -> Iterator[Chunk]:
            for start in starts:
                file.seek(start)
                yield pickle.load(file)

        yield Stream(replay)
