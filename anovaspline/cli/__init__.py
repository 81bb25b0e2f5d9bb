"""The command line."""

from anovaspline.cli.commands import main

__all__ = ["main"]
