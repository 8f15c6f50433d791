"""Distinguishes a misspelt name of ours from a name that is meant for another node."""

import re
from collections.abc import Collection, Iterable

from coreMatch_ros.errors import InputError

LONG_NAME_LENGTH = 9  # letters from which a name tolerates two edits instead of one
UNIT_SUFFIX = re.compile(r"_(px|ms)$")
COMMON_NAMES = ("model", "node")  # one edit from `mode`, but ordinary robot-wide parameters


def find_unrelated_names(names: Iterable[str], known_names: Collection[str]) -> list[str]:
    """Returns the `names` that are not in `known_names`. Raises InputError if one is a misspelling of a known name."""
    unknown_names = [name for name in names if name not in known_names]
    for name in unknown_names:
        candidates = [known for known in known_names if name not in COMMON_NAMES and is_misspelling(name, known)]
        if candidates:
            nearest = min(candidates, key=lambda known: compute_edit_distance(name.lower(), known))
            raise InputError(f"unknown setting {name!r}: the nearest is {nearest!r}")
    return unknown_names


def is_misspelling(name: str, known_name: str) -> bool:
    """True if they differ only in case, separators, word order, a unit suffix, or one or two edits."""
    words = re.split(r"[-_. ]+", name.lower())
    if sorted(words) in (sorted(known_name.split("_")), sorted(UNIT_SUFFIX.sub("", known_name).split("_"))):
        return True
    known_letters = re.sub(r"[-_]", "", known_name)
    max_distance = 2 if len(known_letters) >= LONG_NAME_LENGTH else 1
    return compute_edit_distance("".join(words), known_letters) <= max_distance


def compute_edit_distance(source: str, target: str) -> int:
    """The number of insertions, deletions, substitutions and adjacent transpositions from `source` to `target`."""
    rows = [list(range(len(target) + 1))]
    for i, letter in enumerate(source, 1):
        row = [i]
        for j, other in enumerate(target, 1):
            distance = min(rows[-1][j] + 1, row[-1] + 1, rows[-1][j - 1] + (letter != other))
            if i > 1 and j > 1 and letter == target[j - 2] and other == source[i - 2]:
                distance = min(distance, rows[-2][j - 2] + 1)
            row.append(distance)
        rows = [rows[-1], row]
    return rows[-1][-1]
