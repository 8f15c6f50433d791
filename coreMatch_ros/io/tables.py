"""Text tables: those that data sets come with, and those that commands print."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tabulate import tabulate

from coreMatch_ros.errors import InputError

DELIMITERS = ";,"  # in this order, since a file with semicolons may have decimal commas


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The number and the stripped text of each line that is not blank."""
    with reading(path.name):
        lines = path.read_text("utf-8-sig").splitlines()
    return [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]


def split_fields(line: str) -> list[str]:
    """Splits at the first of `DELIMITERS` that the line has, or else at whitespace. Trailing empty fields are dropped.

    Under a delimiter, a space is part of its field, so `1 403 636,a.png` has two fields.
    """
    delimiter = next((x for x in DELIMITERS if x in line), None)
    if delimiter is None:
        return [field.strip('"') for field in line.split()]
    fields = [field.strip() for field in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def read_rows(path: Path) -> list[list[str]]:
    """Each line's fields. Empty rows and # comments are left out."""
    return [fields for _, line in read_lines(path) if not line.startswith("#") and (fields := split_fields(line))]


@contextmanager
def reading(source: Path | str) -> Iterator[None]:
    """Names the source in the errors that malformed content causes."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"{source}: {error} is missing") from error
    except (ValueError, TypeError, IndexError, OSError, csv.Error) as error:
        raise InputError(f"{source}: {error}") from error


def table(head: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Reads well in a terminal and as Markdown."""
    cells = [[as_text(cell) for cell in row] for row in rows]
    return tabulate(cells, [as_text(title) for title in head], "github", disable_numparse=True) + "\n"


def as_text(cell: object) -> str:
    """On one line, and escaped, so that a user's file name cannot become markup."""
    return re.sub(r"([\\|<`*\[])", r"\\\1", " ".join(str(cell).split()))
