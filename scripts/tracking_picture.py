"""Writes docs/tracks.jpg: the debug image of stereo tracks, on a real pair moved as a hand-held rig would be."""

from pathlib import Path

import click
import cv2
import numpy as np
from skimage.data import stereo_motorcycle

from coreMatch_ros.config.settings import PipelineSettings
from coreMatch_ros.io.painter import Painter
from coreMatch_ros.pipeline.frames import NANOSECONDS, Frame, Job
from coreMatch_ros.pipeline.pipeline import Pipeline
from coreMatch_ros.pipeline.statistics import Statistics

SIZE, FRAMES, HERTZ = (640, 440), 40, 20


def moved(image: np.ndarray, frame: int) -> np.ndarray:
    """Turned, zoomed and shifted. The last frame is upright."""
    before = (FRAMES - 1 - frame) / FRAMES
    centre = np.array(image.shape[1::-1]) / 2
    matrix = cv2.getRotationMatrix2D(centre, 5 * np.sin(4 * before), 1.15 - 0.15 * before)
    matrix[:, 2] += np.array(SIZE) / 2 - centre + (90 * np.sin(4 * before), 25 * (1 - np.cos(7 * before)))
    return cv2.warpAffine(image[..., ::-1], matrix, SIZE, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)


@click.command()
@click.option("-o", "--output", type=Path, default=Path(__file__).parents[1] / "docs" / "tracks.jpg")
def main(output: Path) -> None:
    pipeline, painter = Pipeline(PipelineSettings(mode="stereo_track"), Statistics()), Painter()
    pair = stereo_motorcycle()[:2]
    for frame in range(FRAMES):
        job = Job(tuple(Frame(moved(image, frame), frame * NANOSECONDS // HERTZ) for image in pair), epoch=0)
        picture = painter.draw(pipeline.process(job))
    cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tofile(output)
    print(f"Wrote {output}")


if __name__ == "__main__":
    main()
