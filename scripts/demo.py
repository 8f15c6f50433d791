"""Sends the installed node a real stereo pair over DDS, changes `iterations` live, and scores the answers."""

import time
from pathlib import Path
from statistics import median

import click
import numpy as np
from ament_index_python.packages import get_package_prefix
from corematch_msgs.msg import Matches
from sensor_msgs.msg import Image
from skimage.data import stereo_motorcycle

from coreMatch_ros.io.drawing import write_picture
from coreMatch_ros.ros.client import NodeClient, image_message

REPEATS = 5


def errors_px(matches: Matches, disparity: np.ndarray) -> np.ndarray:
    """Distances from the true disparity, where that is known."""
    points0, points1 = (np.reshape(points, (-1, 2)) for points in (matches.points0, matches.points1))
    x, y = np.rint(points0).astype(int).T
    known = np.isfinite(disparity[y, x])
    return np.linalg.norm(points1 - points0 + disparity[y, x, None] * [1, 0], axis=1)[known]


@click.command()
@click.option("-o", "--output", type=Path, help="Where to write the picture.  [a new matches*.png]")
def main(output: Path | None) -> None:
    left, right, disparity = stereo_motorcycle()
    disparity = np.where(np.isfinite(disparity), disparity, np.nan)
    executable = Path(get_package_prefix("coreMatch_ros"), "lib", "coreMatch_ros", "matcher_node")
    with NodeClient((str(executable),), warm_up_width=left.shape[1], warm_up_height=left.shape[0]) as client:
        print("Starting the node")
        client.ready()
        print(
            f"Engine: {client.diagnostics['engine']}. Images: Middlebury's Motorcycle, {left.shape[1]}x{left.shape[0]}"
        )
        print("iterations  matches  median error  within 1 px  matcher  round trip")
        rng, stamp = np.random.default_rng(0), 0.0

        def frames() -> list[Image]:
            """With a little sensor noise, so that no features come from the cache."""
            nonlocal stamp
            stamp += 1
            noisy = ((image[..., ::-1] + rng.integers(-1, 2, image.shape)).clip(0, 255) for image in (left, right))
            return [image_message(image.astype(np.uint8), stamp) for image in noisy]

        for iterations in (1, 2, 3):
            client.set("iterations", iterations)
            own, whole = [], []
            for _ in range(REPEATS):
                messages, start = frames(), time.perf_counter()
                matches = client.exchange(*messages)
                whole.append(1000 * (time.perf_counter() - start))
                own.append(matches.milliseconds)
            errors = errors_px(matches, disparity)
            print(
                f"{matches.iterations:10}  {len(matches.sigma):7}  {np.median(errors):9.2f} px  "
                f"{(errors < 1).mean():11.0%}  {median(own):4.0f} ms  {median(whole):7.0f} ms"
            )

        pictures = client.listen(Image, "coreMatch/debug_image")
        client.exchange(*frames())
        client.until(lambda: pictures, "picture")
    picture = np.reshape(pictures[0].data, (pictures[0].height, pictures[0].width, 3))
    names = (Path(f"matches{number or ''}.png") for number in range(10**6))
    output = output or next(name for name in names if not name.exists())
    write_picture(output, picture)
    print(f"Wrote {output}")


if __name__ == "__main__":
    main()
