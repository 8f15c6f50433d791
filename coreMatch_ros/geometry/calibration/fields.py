"""Checked values from the sections of a calibration file."""

import difflib
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from coreMatch_ros.errors import InputError

Section = dict[Any, Any]
ROTATION_TOLERANCE = 2e-3  # passes a rotation that was typed to three decimals
# Keys that label a camera or report on its calibration, in any format.
HARMLESS = re.compile(r"(.*_)?(name|id|serial|number|comment|date|version|rate|hz|fps|rms|errors?|overlaps)", re.I)


@contextmanager
def within(place: object) -> Iterator[None]:
    """Puts a file's or a section's name in front of errors."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error


def entry(section: Any, key: str) -> Any:
    if not isinstance(section, dict) or key not in section:
        raise InputError(f"{key} is missing")
    return section[key]


def text(section: Section, key: str) -> str:
    """Empty if it is missing."""
    return "" if section.get(key) is None else str(section[key]).strip()


def model_name(stated: object) -> str:
    return re.sub(r"[ -]", "_", str(stated).strip().lower())


def one_of(section: Any, key: str, known: Collection[str]) -> str:
    name = model_name(entry(section, key))
    if name not in known:
        raise InputError(f"{key} {section[key]} is not one of {', '.join(known)}")
    return name


def numbers(section: Any, key: str, count: int | None = None) -> np.ndarray:
    value = entry(section, key)
    try:
        stated = entry(value, "data") if isinstance(value, dict) else value
        values = np.array(stated, float).ravel()
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{key} must hold numbers: {error}") from error
    if any(isinstance(part, bool) for part in np.array(stated, object).ravel()):
        raise InputError(f"{key} must hold numbers, not true or false")
    if not np.isfinite(values).all():
        raise InputError(f"{key} has a value that is missing or not finite")
    if count is not None and len(values) != count:
        raise InputError(f"{key} must have {count} values, not {len(values)}")
    return values


def number(section: Any, key: str, default: float | None = None) -> float:
    if default is not None and key not in section:
        return default
    return float(numbers(section, key, 1)[0])


def named_numbers(section: Any, key: str, names: str) -> np.ndarray:
    """The values of a subsection that holds just these `names`, which spaces separate."""
    inner = entry(section, key)
    with within(key):
        values = np.array([number(inner, name) for name in names.split()])
        for name in inner:
            if name not in names.split() and number(inner, name):
                raise InputError(f"{name} is not understood: this model has only {names}")
    return values


def image_size(values: np.ndarray) -> tuple[int, int]:
    if (values != values.round()).any() or not ((values > 0) & (values < 2**31)).all():
        raise InputError(f"the image size must be positive whole numbers, not {values.tolist()}")
    return int(values[0]), int(values[1])


def stated_size(section: Section, width: str = "image_width", height: str = "image_height") -> tuple[int, int]:
    return image_size(np.array([number(section, width), number(section, height)]))


def camera_matrix(intrinsics: np.ndarray) -> np.ndarray:
    fx, fy, cx, cy = intrinsics
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])


def is_rotation(matrix: np.ndarray) -> bool:
    if np.abs(matrix).max() > 1 + ROTATION_TOLERANCE:
        return False
    return bool(np.allclose(matrix @ matrix.T, np.eye(3), atol=ROTATION_TOLERANCE) and np.linalg.det(matrix) > 0)


def rigid_motion(section: Section, key: str) -> np.ndarray:
    motion = numbers(section, key, 16).reshape(4, 4)
    if not is_rotation(motion[:3, :3]) or not np.allclose(motion[3], [0, 0, 0, 1]):
        raise InputError(f"{key} is not a rotation and a translation")
    return motion


def refuse_misspelt(section: Section, known: Collection[str]) -> None:
    """A misspelt key would lose what it states, if that is optional."""
    absent = {name.lower(): name for name in known if name not in section}
    for key in section:
        if key not in known and (nearest := difflib.get_close_matches(str(key).lower(), absent, 1, 0.85)):
            raise InputError(f"{key} is not understood: the nearest key is {absent[nearest[0]]}")


def refuse_unknown(section: Any, known: Collection[str]) -> None:
    """Any other key may change a ray or a pose, unless it is a label or a remark."""
    if not isinstance(section, dict):
        raise InputError("it must hold indented lines of the form 'key: value'")
    refuse_misspelt(section, known)
    for key, value in section.items():
        is_remark = isinstance(value, str) and not re.match(r"[-+.\d]", value) and "model" not in str(key).lower()
        if not (key in known or is_remark or HARMLESS.fullmatch(str(key))):
            raise InputError(f"{key} is not understood: remove it if it changes no ray and no pose")
