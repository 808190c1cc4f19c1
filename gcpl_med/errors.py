"""Errors whose message is meant for the user: the cause, and the fix."""

from collections.abc import Iterable
from difflib import get_close_matches


class GcplError(Exception):
    """A request that cannot be met. The command line prints it and exits with status 2."""


class UnreadableImageError(GcplError):
    """One file holds no usable picture. Work on the other files goes on."""

    def __init__(self, path: object, reason: str) -> None:
        super().__init__(f"Cannot read {path}: {reason}")
        self.reason = reason


def unknown(kind: str, name: str, valid: Iterable[str]) -> GcplError:
    """The error for a misspelt name, with the nearest valid one."""
    valid = list(valid)
    nearest = get_close_matches(name, valid, n=1)
    fix = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(valid)}."
    return GcplError(f"Unknown {kind} {name!r}. {fix}")
