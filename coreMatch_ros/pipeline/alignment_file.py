"""The JSON file that stores a rig's alignment."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from coreMatch_ros.errors import InputError

FORMAT_VERSION = 1
MAX_BYTES = 2**16
Side = Annotated[int, Field(gt=0)]
Row = tuple[float, float, float]


class StoredAlignment(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    format: Literal["corematch_alignment"]
    format_version: int
    size0: tuple[Side, Side]  # width and height
    size1: tuple[Side, Side]
    homography: tuple[Row, Row, Row]  # pixel1 ~ homography @ pixel0


def is_valid_homography(matrix: np.ndarray, size0: tuple[int, int]) -> bool:
    """True if it is finite and invertible, and maps no point of image 0 to infinity."""
    if not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix) < 3:
        return False
    width, height = size0
    scales = np.array([[0, 0, 1], [width, 0, 1], [0, height, 1], [width, height, 1]]) @ matrix[2]
    return bool((scales > 0).all() or (scales < 0).all())


def create_alignment(matrix: np.ndarray, sizes: list[tuple[int, int]]) -> StoredAlignment:
    return StoredAlignment(
        format="corematch_alignment",
        format_version=FORMAT_VERSION,
        size0=sizes[0],
        size1=sizes[1],
        homography=matrix.tolist(),
    )


def read_alignment(path: Path) -> StoredAlignment:
    try:
        with path.open("rb") as file:
            content = json.loads(file.read(MAX_BYTES))
    except OSError as error:
        raise InputError(f"cannot read the alignment {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not an alignment file: {error}") from error
    if not isinstance(content, dict) or content.get("format") != "corematch_alignment":
        raise InputError(f'{path} is not an alignment file: it lacks "format": "corematch_alignment"')
    if (version := content.get("format_version")) != FORMAT_VERSION:
        raise InputError(f"{path} has format_version {version}, but this release reads {FORMAT_VERSION}")
    try:
        alignment = StoredAlignment.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{path} has an invalid {problem['loc'][0]}: {problem['msg']}") from None
    if not is_valid_homography(np.array(alignment.homography), alignment.size0):
        raise InputError(f"{path} has an invalid homography: it is singular, or maps part of image 0 to infinity")
    return alignment


def check_output_path(path: Path) -> None:
    """Raises InputError unless `path` is new or holds an alignment, so that no other file is ever replaced."""
    if not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
        raise InputError(f"cannot save the alignment: {path.parent} is not a writable directory")
    if path.exists():
        try:
            read_alignment(path)
        except InputError as error:
            raise InputError(f"save_alignment would replace another file: {error}") from error


def write_alignment(path: Path, alignment: StoredAlignment) -> None:
    """Atomic: after a crash or an OSError, `path` holds the previous alignment or the new one."""
    temporary_path = path.with_name(f".{path.name}.corematch-tmp")
    try:
        with temporary_path.open("w") as file:
            file.write(alignment.model_dump_json(indent=1) + "\n")
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        with suppress(OSError):
            temporary_path.unlink()
