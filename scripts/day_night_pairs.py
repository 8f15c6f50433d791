"""Writes a set of day and night pairs for `corematch eval`: python scripts/day_night_pairs.py WEBCAMS/ SET/

WEBCAMS holds a folder of frames for each fixed camera. A pair is one of a camera's brightest frames and one of its
darkest, each under a random homography.
"""

import json
import random
import sys
from pathlib import Path

import cv2
import numpy as np

from coreMatch_ros.imaging.view import Picture, warped_view
from coreMatch_ros.tools.training.data.webcams import random_view, read_webcams

SIZE = (640, 480)
PAIRS_PER_CAMERA = 15


def main(webcams: Path, output: Path) -> None:
    output.mkdir()
    rng, pairs = random.Random(0), []
    for webcam in read_webcams(webcams):
        frames = sorted(webcam.frames, key=np.mean)
        third = max(1, len(frames) // 3)
        for _ in range(PAIRS_PER_CAMERA):
            names, maps = [f"{len(pairs)}_day.png", f"{len(pairs)}_night.png"], []
            for name, frame in zip(names, (rng.choice(frames[-third:]), rng.choice(frames[:third])), strict=True):
                picture = Picture(frame)
                maps.append(random_view(picture.size, SIZE, rng))
                cv2.imwrite(str(output / name), warped_view(picture, maps[-1], SIZE).canvas)
            pairs.append({"a": names[0], "b": names[1], "H": (maps[1] @ np.linalg.inv(maps[0])).tolist()})
    (output / "pairs.json").write_text(json.dumps(pairs))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
