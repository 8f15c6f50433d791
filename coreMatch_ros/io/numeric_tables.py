"""Timestamps and numbers from a data set's text tables. An error names the file, the line and the value."""

import re
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import TypeVar

import numpy as np

from coreMatch_ros.errors import InputError
from coreMatch_ros.io.tables import read_lines, split_fields

Row = TypeVar("Row")
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?|nan", re.IGNORECASE)
NUMBER_START = re.compile(r"\W*\d|nan$", re.IGNORECASE)
COMMENT = re.compile(r"#(?!N/A\b|[A-Z/0]+[!?])")  # not a spreadsheet's error value, such as #DIV/0!
GROUPED_INTEGER = re.compile(r"\d{1,3}([\s,.'’])\d{3}(\1\d{3})+")  # two separators or more, so not a decimal mark
QUATERNION_NORM_TOLERANCE = 0.02  # passes components that were rounded to two decimals


def parse_decimal(field: str) -> Decimal:
    """Accepts a decimal comma, and digits in groups of three."""
    text = re.sub(r"\D", "", field) if GROUPED_INTEGER.fullmatch(field) else field.replace(",", ".").replace("−", "-")
    if not NUMBER.fullmatch(text):
        raise InputError(f"{field!r} is not a number")
    return Decimal(text)


def parse_nanoseconds(field: str) -> int:
    value = parse_decimal(field)
    if value.is_nan() or value != value.to_integral_value():
        raise InputError(f"the timestamp {field!r} is not a whole number of nanoseconds")
    if int(value.as_tuple().exponent) > 0:
        raise InputError(f"the timestamp {field!r} has lost digits: export the column as text")
    return int(value)


def is_data_row(fields: list[str], field_count: int) -> bool:
    return len(fields) == field_count and any(map(NUMBER_START.match, fields))


def parse_table(path: Path, parse_row: Callable[[list[str]], Row], column_count: int, allow_extra: bool) -> list[Row]:
    """Titles and headers above the first row of data are skipped. All rows of data must have one length."""
    lines = ((number, split_fields(line)) for number, line in read_lines(path) if not COMMENT.match(line))
    numbered_rows = [(number, fields) for number, fields in lines if fields]
    start = next((index for index, (_, fields) in enumerate(numbered_rows) if NUMBER_START.match(fields[0])), None)
    if start is None:
        raise InputError(f"{path} has no row that starts with a number")
    first = numbered_rows[start][1]
    while start and is_data_row(numbered_rows[start - 1][1], len(first)):  # with a bad first field, to be reported
        start -= 1
    expected_count = max(column_count, len(first)) if allow_extra else column_count
    rows = []
    for line_number, fields in numbered_rows[start:]:
        try:
            if len(fields) != expected_count:
                raise InputError(f"expected {expected_count} fields, got {len(fields)}: {fields}")
            rows.append(parse_row(fields[:column_count]))
        except InputError as error:
            raise InputError(f"{path}, line {line_number}: {error}") from error
    return rows


def read_numbers(path: Path, column_count: int, allow_extra: bool = False) -> np.ndarray:
    """(N, column_count). With `allow_extra`, further columns are ignored."""
    return np.array(parse_table(path, lambda row: [float(parse_decimal(x)) for x in row], column_count, allow_extra))


def read_timed_poses(path: Path, allow_extra: bool = False) -> np.ndarray:
    """(N, 8) in time order: a timestamp, a position and a unit quaternion."""

    def parse_pose(fields: list[str]) -> list[float]:
        values = [float(parse_decimal(field)) for field in fields]
        if abs((norm := float(np.linalg.norm(values[4:]))) - 1) > QUATERNION_NORM_TOLERANCE:
            raise InputError(f"fields 5 to 8 must be a unit quaternion, but their norm is {norm:.3g}")
        return values

    table = np.array(parse_table(path, parse_pose, 8, allow_extra))
    if 2 * len(np.unique(table[:, 0])) <= len(table):
        raise InputError(f"{path} repeats most of its timestamps, so they have lost digits: export the column as text")
    return table[np.argsort(table[:, 0], kind="stable")]


def read_image_list(path: Path, parse_timestamp: Callable[[str], Row], allow_extra: bool = False) -> dict[Row, str]:
    """Each timestamp's file name."""
    names: dict[Row, str] = {}

    def add_image(fields: list[str]) -> None:
        if names.setdefault(timestamp := parse_timestamp(fields[0]), fields[1]) != fields[1]:
            raise InputError(f"{fields[1]} has the same timestamp as {names[timestamp]}, {fields[0]}")

    parse_table(path, add_image, 2, allow_extra)
    return names
