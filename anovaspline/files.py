"""Writing a file all at once or not at all."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_MOST_LINKS = 40  # Linux follows no more symbolic links than this, so a loop of them ends.


def descriptor(path: str | os.PathLike[str]) -> int | None:
    """Return the number of the open stream that a path such as /dev/stdout names, if it does.

    Such a path leads on to whatever file the shell opened. To open that afresh, or to replace it,
    would lose what it already holds.
    """
    link = Path(path)
    for _ in range(_MOST_LINKS):
        if link.name.isdecimal() and os.path.realpath(link.parent) == os.path.realpath("/dev/fd"):
            return int(link.name)
        if not link.is_symlink():
            break
        link = link.parent / link.readlink()
    return None


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a temporary path, whose file takes the place of `path` if the block raises no error.

    If `path` names an open stream, the file is added to that stream instead.
    """
    if (number := descriptor(path)) is not None:
        with tempfile.TemporaryDirectory() as folder:
            draft = Path(folder, "draft")
            yield draft
            with draft.open("rb") as source, open(number, "wb", closefd=False) as stream:
                shutil.copyfileobj(source, stream)
        return
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"The folder {str(target.parent)!r} does not exist. Create it first."
        )
    if target.exists() and not target.is_file():  # A device or a pipe must not be replaced.
        yield Path(path)
        return
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.part")
    try:
        draft.touch()
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
