"""The random choices of a split. They come from hashes, so no library's generator can move them."""

import hashlib
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

ATTEMPTS = 50


def lot(*parts: object) -> bytes:
    """A sort key that puts things in a random order which depends only on `parts`."""
    text = unicodedata.normalize("NFC", "\0".join(map(str, parts)))
    return hashlib.sha256(text.encode(errors="backslashreplace")).digest()


def choose_test_units(
    labels: Sequence[int], units: Sequence[int], share: float, seed: int
) -> set[int]:
    """Whole units that hold about `share` of each class, and leave each class on both sides.

    A unit is a group, or one image. It may hold several classes, which makes this a search; where
    that finds no way, the caller sees a class with an empty side.
    """
    contents: dict[int, dict[int, int]] = defaultdict(dict)
    for (unit, label), count in Counter(zip(units, labels, strict=True)).items():
        contents[unit][label] = count
    totals = Counter(labels)
    for attempt in range(ATTEMPTS):
        order = sorted(contents, key=lambda unit: lot("test", seed, attempt, unit))
        chosen, tested = _descend({unit: contents[unit] for unit in order}, totals, share)
        if all(0 < tested[label] < total for label, total in totals.items()):
            break
    return chosen


def _descend(
    contents: dict[int, dict[int, int]], totals: Counter[int], share: float
) -> tuple[set[int], Counter[int]]:
    """Move units across, in the order given, for as long as that brings the shares closer."""

    def cost(label: int, count: int) -> int:
        # In whole numbers, so that every machine breaks ties alike and the descent must end.
        one_sided = count in (0, totals[label])
        return (count * 10**9 // totals[label] - target) ** 2 + one_sided * 10**24

    target = round(share * 10**9)
    chosen: set[int] = set()
    tested: Counter[int] = Counter()
    moved = True
    while moved:
        moved = False
        for unit, counts in contents.items():
            sign = -1 if unit in chosen else 1
            gain = sum(
                cost(label, tested[label]) - cost(label, tested[label] + sign * count)
                for label, count in counts.items()
            )
            if gain > 0:
                chosen ^= {unit}
                for label, count in counts.items():
                    tested[label] += sign * count
                moved = True
    return chosen, tested


def spread_over_units(units: Sequence[int], label: int, seed: int) -> list[int]:
    """Positions in `units`, ordered so that each unit comes once before any comes twice."""
    lots = {unit: lot("shots", seed, label, unit) for unit in set(units)}
    taken: Counter[int] = Counter()
    turns = []
    for position, unit in enumerate(units):
        turns.append((taken[unit], lots[unit], position))
        taken[unit] += 1
    return [position for _, _, position in sorted(turns)]
