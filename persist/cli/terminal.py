"""Messages for the person at the terminal."""

import os
import sys
from collections.abc import Iterable

from persist.model.text import printable

_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}


def paint(text: str, style: str) -> str:
    """Style text that is already printable, if stdout is a terminal that wants it."""
    plain = not sys.stdout.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return text if plain else f"\x1b[{_STYLES[style]}m{text}\x1b[0m"


def warn(message: str) -> None:
    sys.stdout.flush()  # so that it comes after what it is about
    print(printable(message), file=sys.stderr)


def warn_of(warnings: Iterable[str]) -> None:
    for warning in warnings:
        warn(f"Warning: {warning}")
