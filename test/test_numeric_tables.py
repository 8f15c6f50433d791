import numpy as np
import pytest

from coreMatch_ros import InputError
from coreMatch_ros.io.numeric_tables import parse_nanoseconds, read_image_list, read_numbers, read_timed_poses

pytestmark = pytest.mark.quick

TIMESTAMP = 1403636579763555584


@pytest.fixture
def write_table(tmp_path):
    def write_text(text):
        (tmp_path / "data.csv").write_bytes(text.encode())
        return tmp_path / "data.csv"

    return write_text


@pytest.mark.parametrize(
    "text",
    [
        f"#timestamp [ns],filename\n{TIMESTAMP},a b.png",
        f"\ufefftimestamp;filename\r\n{TIMESTAMP};a b.png\r\n;\r\n",
        f'Flight 2024\n\n"#timestamp [ns]","filename"\n"{TIMESTAMP}", "a b.png",',
        f"{TIMESTAMP:_},a b.png".replace("_", " "),
        f'"{TIMESTAMP:,}",a b.png',
        "1.403636579763555584e+18,a b.png,0.02",
    ],
)
def test_read_image_list_accepts_spreadsheet_forms(write_table, text):
    assert read_image_list(write_table(text), parse_nanoseconds, allow_extra=True) == {TIMESTAMP: "a b.png"}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1403636579 763555584,1.png", "line 2: '1403636579 763555584' is not a number"),
        ("1.40364E+18,1.png", "line 2: .* has lost digits"),
        ("1403636579.76,1.png", "line 2: .* not a whole number"),
        ("n/a,1.png", "line 2: 'n/a'"),
        ("#DIV/0!,1.png", "line 2: '#DIV/0!'"),
        (f"{TIMESTAMP},1.png", "line 3: 2.png has the same timestamp as 1.png"),
    ],
)
def test_read_image_list_names_bad_row(write_table, row, cause):
    with pytest.raises(InputError, match=rf"data\.csv, {cause}"):
        read_image_list(write_table(f"#timestamp,filename\n{row}\n{TIMESTAMP},2.png"), parse_nanoseconds)


def test_read_timed_poses_sorts_and_accepts_decimal_commas(write_table):
    table = read_timed_poses(write_table("2;-1,5;0;0;0,6;0,8;0;0\n1;2,25;0;0;1;0;0;0"))
    np.testing.assert_array_equal(table, [[1, 2.25, 0, 0, 1, 0, 0, 0], [2, -1.5, 0, 0, 0.6, 0.8, 0, 0]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [("1,1,0,0,0,4,5,6", "unit quaternion"), ("1.4E+18,0,0,0,1,0,0,0\n" * 4, "lost digits"), ("1,2,3", "8 fields")],
)
def test_read_timed_poses_rejects_wrong_columns(write_table, text, cause):
    with pytest.raises(InputError, match=cause):
        read_timed_poses(write_table(text))


def test_read_numbers_rejects_row_split_at_decimal_comma(write_table):
    with pytest.raises(InputError, match="expected 1 fields, got 2"):
        read_numbers(write_table("0,0\n0,1"), 1)
