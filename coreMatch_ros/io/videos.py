"""Reads videos, and tells one that was cut short from one that has ended."""

from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import cv2

from coreMatch_ros.errors import InputError
from coreMatch_ros.io.avi_index import find_lost_frames
from coreMatch_ros.pipeline.frames import NANOSECONDS, Frame

MAX_FAILED_READS = 1000  # in a row, before the video is taken to have ended
STEADY_STEP_COUNT = 8  # a gap counts as missing frames only if the steps before it, up to this many, were one period
STEP_TOLERANCE = 0.25  # of the period; passes the millisecond timestamps of Matroska up to 250 Hz
MATROSKA_PARTS = (b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67")  # the EBML header and the segment
MP4_BOXES = (b"ftyp", b"moov", b"mdat", b"moof", b"free", b"wide", b"skip", b"sidx", b"uuid")


def part_length(file: BinaryIO) -> int:
    """The bytes that the top-level part of an AVI, Matroska or MP4 file that starts here claims; 0 if unknown."""
    head = file.read(16)
    if head[:4] == b"RIFF":
        length = int.from_bytes(head[4:8], "little")
        return 0 if length == 2**32 - 1 else 8 + length  # all ones, here and below, marks a stream
    if head[:4] in MATROSKA_PARTS and len(head) > 4:
        width = 9 - head[4].bit_length()  # the first byte's leading zeros say how many more follow
        all_ones = 2 ** (7 * width) - 1
        length = int.from_bytes(head[4 : 4 + width], "big") & all_ones
        return 0 if length == all_ones else 4 + width + length
    if head[4:8] in MP4_BOXES:
        length = int.from_bytes(head[:4], "big")
        return int.from_bytes(head[8:], "big") if length == 1 else length
    return 0


def why_cut(path: Path) -> str | None:
    """Goes by bytes, because a whole video states more frames than it has if it was trimmed or its sound is longer."""
    size, stated = path.stat().st_size, 0
    with path.open("rb") as file:
        while stated < size and (length := part_length(file)):
            stated += length
            file.seek(min(stated, size))
    return f"the video {path} is cut short: it has {size} of its {stated} bytes" if stated > size else None


def has_sample_table(path: Path) -> bool:
    """MP4 and QuickTime list every frame, so a damaged one fails to decode, and a gap is a variable frame rate."""
    with path.open("rb") as file:
        return file.read(8)[4:] in MP4_BOXES


def video_frames(
    path: Path, note: Callable[[str], None], report_missing: Callable[[int, float], None]
) -> tuple[Iterator[Frame], int]:
    """The frames, and how many the file states.

    `report_missing` gets the number of frames that are missing before a frame, and that frame's time in seconds.
    """
    # Absolute, because FFmpeg would take a name with a colon in it for a network address.
    capture = cv2.VideoCapture(str(path.resolve()))
    if not capture.isOpened():
        raise InputError(why_cut(path) or f"{path} is not a bag, a folder of images or a video that OpenCV reads")
    period = round(NANOSECONDS / (capture.get(cv2.CAP_PROP_FPS) or 30))
    count = max(0, int(capture.get(cv2.CAP_PROP_FRAME_COUNT)))

    lost_numbers, reports_gaps = find_lost_frames(path), not has_sample_table(path)

    def frames() -> Iterator[Frame]:
        stamp, read_count, failed_count, lost_count = -period, 0, 0, 0
        steps: deque[int] = deque(maxlen=STEADY_STEP_COUNT)
        while failed_count < MAX_FAILED_READS:  # a damaged frame fails just as the end does
            decoded, image = capture.read()
            if not decoded:
                failed_count += 1
                continue
            stated = round(capture.get(cv2.CAP_PROP_POS_MSEC) * 10**6) + lost_count * period
            missing_count = failed_count
            while round(stated / period) in lost_numbers and stated > stamp:
                stated, lost_count, missing_count = stated + period, lost_count + 1, missing_count + 1
            step = stated - stamp if stated > stamp else (1 + failed_count) * period  # some containers state no time
            if reports_gaps and steps and all(abs(x - period) < STEP_TOLERANCE * period for x in steps):
                missing_count = max(missing_count, round(step / period) - 1)
            if read_count:
                steps.append(step)
            stamp, read_count, failed_count = stamp + step, read_count + 1, 0
            if missing_count:
                report_missing(missing_count, stamp / NANOSECONDS)
            yield Frame(image, stamp, path.stem)
        if len(lost_numbers) > lost_count:
            report_missing(len(lost_numbers) - lost_count, (stamp + period) / NANOSECONDS)
        elif max(read_count, stamp / period + 1) < count - 1:  # by time as well, since the frame rate may vary
            note(f"{path} states {count} frames, but ends after {read_count}")

    return frames(), count
