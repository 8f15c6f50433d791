"""Gives folders of images their stamps, so that two cameras' files pair by time or by name."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from typing import Any

from coreMatch_ros.errors import InputError
from coreMatch_ros.io.files import image_files, natural_order
from coreMatch_ros.pipeline.frames import NANOSECONDS, Frame

# Ten digits of seconds, then their milli-, micro- or nanoseconds, or a decimal fraction of any of these units.
UNIX_TIME = re.compile(r"(?<!\d)(\d{10})(?:_(\d{9})|((?:\d{3}){0,3})(?:\.(\d+))?)(?!\d)")
DATE = re.compile(r"20\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")
NAMES_SHOWN = 3


def folder_streams(
    folders: list[Path], fps: float, note: Callable[[str], None], warn: Callable[[str], None]
) -> list[list[Frame]]:
    """Names that are Unix times give the stamps. Otherwise `fps` does.

    `note` gets what was left out, and `warn` gets an assumption that may pair the wrong images.
    """
    listed = [image_files(folder) for folder in folders]
    stamps = [named_stamps(files) for files in listed]
    if len(folders) == 2 and not any(stamps):
        places = paired_places(listed, note, warn)
    else:
        places = [list(range(len(files))) for files in listed]

    streams = []
    for folder, files, named, numbers in zip(folders, listed, stamps, places, strict=True):
        if named and (strays := [file for file in files if file not in named]):
            note(f"left out, because the other names in {folder} are times: {some_of(strays)}")
        timed = named or {file: round(number * NANOSECONDS / fps) for file, number in zip(files, numbers, strict=True)}
        streams.append([Frame(file, timed[file], folder.name) for file in sorted(timed, key=timed.__getitem__)])
    return streams


def stamp_in(name: str) -> int | None:
    """The last Unix time in a name, in nanoseconds."""
    for seconds, *fraction in reversed(UNIX_TIME.findall(name)):
        decimals = "".join(fraction)
        is_counter = seconds.startswith("0") and "." not in name and len(decimals) < 9  # as KITTI's 0000000001
        if not is_counter and not DATE.match(seconds):
            return int(seconds) * NANOSECONDS + int(decimals[:9].ljust(9, "0"))
    return None


def named_stamps(files: list[Path]) -> dict[Path, int]:
    """The stamps of the files whose names are times; none unless most are."""
    stamps = {file: stamp for file in files if (stamp := stamp_in(file.stem)) is not None}
    # A time that many names share is when the recording began.
    return stamps if 2 * len(set(stamps.values())) > len(files) else {}


def paired_places(
    listed: list[list[Path]], note: Callable[[str], None], warn: Callable[[str], None]
) -> list[list[int]]:
    """Each file's place in the recording. The two cameras' files of one moment get the same."""
    for naming in (whole_names, frame_numbers):
        keys = [naming(files) for files in listed]
        shared = set(keys[0]) & set(keys[1])
        if all(len(set(own)) == len(own) for own in keys) and 2 * len(shared) >= min(map(len, keys)):
            if lone := [listed[c][i] for c in (0, 1) for i, key in enumerate(keys[c]) if key not in shared]:
                note(f"no file of the other camera has the name or number of {some_of(lone)}")
            place = {key: index for index, key in enumerate(sorted({*keys[0], *keys[1]}))}
            return [[place[key] for key in own] for own in keys]

    first, second = listed
    if len(first) != len(second):
        raise InputError(
            f"{first[0].parent} has {len(first)} images and {second[0].parent} has {len(second)}, and names such as "
            f"{first[0].name} and {second[0].name} do not say which belong together: give each pair one number"
        )
    steps0, steps1 = map(get_counter_steps, listed)
    if steps0 and steps1 and steps0 != steps1:
        index = 1 + next(index for index, step in enumerate(steps0) if step != steps1[index])
        raise InputError(
            f"the names in {first[0].parent} and {second[0].parent} do not correspond, and their counters skip "
            f"different frames, so pairing in order fails at {first[index].name} and {second[index].name}: "
            "give each pair one number"
        )
    warn(
        f"names such as {first[0].name} and {second[0].name} do not correspond, so the images are paired in order. "
        "If a camera dropped a frame, the later pairs are wrong: give each pair one number"
    )
    return [list(range(len(first)))] * 2


def get_counter_steps(files: list[Path]) -> list[Decimal]:
    """The increments of the frame counter in the names; empty unless they have one number, which mostly rises by 1."""
    numbers = frame_numbers(files)
    if any(len(number) != 1 for number in numbers):
        return []
    steps = [later[0] - earlier[0] for earlier, later in pairwise(numbers)]
    return steps if 2 * steps.count(1) >= len(steps) else []


def whole_names(files: list[Path]) -> list[tuple[Any, ...]]:
    return [tuple(natural_order(Path(file.stem))) for file in files]


def frame_numbers(files: list[Path]) -> list[tuple[Any, ...]]:
    """The numbers in each name, without those that all names share, such as the 0 of cam0_0017."""
    numbers = [natural_order(Path(file.stem))[1::2] for file in files]
    constant = {
        index for index, column in enumerate(zip(*filter(None, numbers), strict=False)) if len(set(column)) == 1
    }
    # A name with no number keeps a place of its own, after the others.
    return [
        tuple(x for index, x in enumerate(own) if index not in constant) or (Decimal("Infinity"), str(file))
        for file, own in zip(files, numbers, strict=True)
    ]


def some_of(files: Sequence[Path]) -> str:
    more = f" and {len(files) - NAMES_SHOWN} more" if len(files) > NAMES_SHOWN else ""
    return ", ".join(map(str, files[:NAMES_SHOWN])) + more
