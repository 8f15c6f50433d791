"""Sends the node many small frames over DDS, with every kind of trouble mixed in, and checks that it holds up.

Run it with: source scripts/environment.sh && isolated python scripts/soak.py
"""

import random
import sys
import time
from dataclasses import dataclass, field
from typing import Any

import click
import cv2
import numpy as np
import psutil
from sensor_msgs.msg import CameraInfo, Image

from coreMatch_ros.pipeline.frames import stamp_of
from coreMatch_ros.ros.client import NodeClient, image_message
from coreMatch_ros.tools.benchmark.timing import video

SIZES = ((160, 128), (192, 96), (150, 130))
WARM_UP_SHARE = 0.2
OVERLOAD, OVERLOAD_SECONDS = 10, 15
LOST_AFTER_SECONDS = 30
FLOAT_FIELDS = ("points", "points0", "points1", "rays", "velocities", "confidence", "sigma", "matrix")
CHANGES = {
    "iterations": (1, 2, 3, 99),
    "max_tracks": (40, 150),
    "max_matches": (64, 512),
    "min_confidence": (0.02, 0.1, "high"),
}


@dataclass
class Camera:
    """A driver that misbehaves."""

    client: NodeClient
    rng: random.Random = field(default_factory=lambda: random.Random(0))
    videos: dict[tuple[int, int], list[np.ndarray]] = field(
        default_factory=lambda: {size: video(size) for size in SIZES}
    )
    size: tuple[int, int] = SIZES[0]
    stamp: float = 1000.0
    sent: int = 0
    corrupt: int = 0

    def next_picture(self) -> np.ndarray:
        self.sent += 1
        return self.videos[self.size][self.sent % len(self.videos[self.size])]

    def frame(self) -> Image:
        self.stamp += 1 / 30
        return image_message(self.next_picture(), self.stamp)

    def troubled_frame(self) -> Image:
        trouble = self.rng.randrange(1000)
        if trouble < 3:
            self.size = self.rng.choice(SIZES)
            matrix = np.array([150.0, 0, self.size[0] / 2, 0, 150, self.size[1] / 2, 0, 0, 1])
            self.client.publish("camera_info0", CameraInfo(width=self.size[0], height=self.size[1], k=matrix))
        elif trouble < 6:
            self.stamp += self.rng.choice([-20, 5, 3600])
        elif trouble < 7:
            self.client.until(lambda: self.client.count("received0") == self.sent, "receipt for every frame")
            self.client.unplug("image0")
        elif trouble < 17:
            name = self.rng.choice(list(CHANGES))
            self.client.set(name, self.rng.choice(CHANGES[name]))
        elif trouble < 20:
            self.stamp -= 1 / 30  # the same stamp again
        elif 50 <= trouble < 53:
            return image_message(self.next_picture(), self.stamp - 0.5 / 30)  # a late frame
        message = self.frame()
        pixels = np.reshape(message.data, self.size[::-1])
        if 20 <= trouble < 40:
            self.corrupt += 1
            setattr(message, *self.rng.choice([("data", message.data[:99]), ("encoding", "junk"), ("width", 10**6)]))
        elif 40 <= trouble < 50:
            odd = [0 * pixels, pixels.astype(np.uint16) + 8000, cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR), pixels[::-1]]
            message = image_message(self.rng.choice(odd), self.stamp)
        return message


def accounted(client: NodeClient) -> int:
    return sum(map(client.count, ("processed", "dropped", "rejected", "failed", "bad_stamp0")))


def all_finite(results: list[Any]) -> bool:
    return all(np.isfinite(getattr(result, name, 0)).all() for result in results for name in FLOAT_FIELDS)


def soak(client: NodeClient, camera: Camera, frames: int) -> dict[str, bool]:
    memory, finite, results = [], True, 0
    for size in SIZES:  # an engine keeps what it compiles for a size, which is no leak
        camera.size = size
        client.exchange(camera.frame())
    for number in range(frames):
        before = len(client.results)
        client.publish("image0", camera.troubled_frame())
        deadline = time.monotonic() + 0.1  # as fast as the node answers; a bad frame gets no answer
        client.until(lambda: len(client.results) > before or time.monotonic() > deadline)  # noqa: B023
        if number % 100 == 99:
            finite, results = finite and all_finite(client.results), results + len(client.results)
            client.results.clear()
            memory.append(psutil.Process(client.process.pid).memory_info().rss / 1e6)
    deadline = time.monotonic() + LOST_AFTER_SECONDS

    def all_answered() -> bool:
        return accounted(client) == camera.sent and results + len(client.results) == client.count("published")

    client.until(lambda: all_answered() or time.monotonic() > deadline)
    settled = memory[int(WARM_UP_SHARE * len(memory)) :]
    counts = {
        name: client.count(name) for name in ("received0", "processed", "dropped", "rejected", "failed", "bad_stamp0")
    }
    print(f"sent {camera.sent} ({camera.corrupt} corrupt), {counts}, {results + len(client.results)} results")
    print(f"memory after warm-up: {min(settled):.0f} to {max(settled):.0f} MB")
    return {
        "no failure": not client.count("failed") and "Traceback" not in client.log,
        "all output is finite": finite and all_finite(client.results),
        "every frame is accounted for": camera.sent == client.count("received0") == accounted(client),
        "every result arrived": results + len(client.results) == client.count("published"),
        "memory is flat within 5%": max(settled) < 1.05 * min(settled),
    }


def overload(client: NodeClient, camera: Camera) -> dict[str, bool]:
    """A frame may wait for the job in hand, but the newest is always the one taken."""
    client.set("iterations", 2)
    served = np.median([client.exchange(camera.frame()).milliseconds for _ in range(30)]) / 1000
    sent_at, delays, inference = {}, [], []
    client.results.clear()
    start = time.monotonic()
    while time.monotonic() < start + OVERLOAD_SECONDS:
        message = camera.frame()
        sent_at[stamp_of(message)] = time.monotonic()
        client.publish("image0", message)
        client.spin(start + len(sent_at) * served / OVERLOAD - time.monotonic())
        while client.results:
            result = client.results.pop()
            if result.status == result.STATUS_FROZEN:  # the video came round to the same picture, which takes no work
                continue
            delays.append(1000 * (time.monotonic() - sent_at[stamp_of(result)]))
            inference.append(result.milliseconds)
    ratios, rate = np.array(delays) / inference, len(sent_at) / OVERLOAD_SECONDS
    print(
        f"at {rate:.0f} Hz, {rate * served:.1f} times what it serves: "
        f"inference {np.median(inference):.1f} ms, delay {np.median(delays):.1f} ms, "
        f"99% of delays within {np.percentile(ratios, 99):.2f} inference times and all within {ratios.max():.2f}"
    )
    return {"delay stays under two inference times": bool(np.percentile(ratios, 99) < 2)}


@click.command()
@click.option("--frames", type=click.IntRange(500), default=20000)
@click.option("--mode", type=click.Choice(["mono_track", "mono"]), default="mono_track")
def main(frames: int, mode: str) -> None:
    with NodeClient(mode=mode, max_pixels=160 * 128, warm_up_width=160, warm_up_height=128) as client:
        camera = Camera(client.ready())
        checks = soak(client, camera, frames) | overload(client, camera)
        checks["it stops cleanly"] = client.stop() == 0
    for name, passed in checks.items():
        print(f"{'ok  ' if passed else 'FAIL'}  {name}")
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
