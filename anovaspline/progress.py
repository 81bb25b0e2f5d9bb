"""A progress bar for long fits."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_DELAY = 2.0


@contextmanager
def progress_bar(progress: bool | None) -> Iterator[Callable[[str], None]]:
    """A function to call at each step. By default a bar shows on a terminal or in a notebook."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (watched if progress is None else progress):
        yield lambda _: None
        return
    from tqdm import tqdm

    layout = "anovaspline: step {n} [{elapsed}]{postfix}"
    with tqdm(bar_format=layout, delay=0 if progress else _DELAY, leave=False, miniters=1) as bar:

        def tick(state: str) -> None:
            bar.set_postfix_str(state, refresh=False)
            bar.update()

        yield tick
