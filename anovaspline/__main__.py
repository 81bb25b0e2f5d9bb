"""``python -m anovaspline``."""

from anovaspline.cli import run

if __name__ == "__main__":
    run()
