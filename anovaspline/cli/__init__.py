"""The command line."""

import gc

from anovaspline.cli.commands import main

__all__ = ["main", "run"]

_NEW_OBJECTS = 100_000  # Between two searches for garbage. The libraries' imports make 400,000.


def run() -> None:
    """Run the command line as a process of its own.

    The objects that the libraries make as they load are never garbage. Searching them for it, while
    they load and again as Python exits, would take a third of a small job's time.
    """
    gc.set_threshold(_NEW_OBJECTS)
    try:
        main(prog_name="anovaspline")
    finally:
        gc.freeze()
