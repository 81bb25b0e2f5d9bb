"""Run the Python blocks of a page. As a script, it redraws the manual's pictures."""

import contextlib
import re
from pathlib import Path

DOCS = Path(__file__).parent


def run(page, folder):
    """The variables that a page's code leaves behind. Its files go into `folder`."""
    variables = {}
    with contextlib.chdir(folder):
        for block in re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M):
            exec(compile(block, str(page), "exec"), variables)
    return variables


if __name__ == "__main__":
    for page in [DOCS.parent / "README.md", *sorted(DOCS.glob("jobs/*.md"))]:
        run(page, DOCS / "images")
