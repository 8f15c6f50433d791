"""Times a stream of tracks through the node, alone and while ~/find is kept busy. Run it under `isolated`."""

import time
from itertools import count
from statistics import median

import click
import numpy as np
from corematch_msgs.srv import Find

from coreMatch_ros.imaging.synthetic import dead_leaves, synthetic_pair
from coreMatch_ros.ros.client import NodeClient, image_message
from coreMatch_ros.ros.messages import as_sequence

FRAMES = 50  # in a round. The loads take turns, so that other work on the machine weighs on all alike


def request(image0: np.ndarray, image1: np.ndarray) -> Find.Request:
    points = np.random.default_rng(0).uniform((0, 0), (640, 480), (300, 2)).astype(np.float32)
    return Find.Request(image0=image_message(image0, 1), image1=image_message(image1, 2), points0=as_sequence(points))


@click.command()
@click.option("--rate", default=10.0, help="Of the stream, in Hz.  [10]")
@click.option("--rounds", default=3, help="[3]")
def main(rate: float, rounds: int) -> None:
    scene, steps = dead_leaves((900, 480)), count()
    first, second, _ = synthetic_pair((640, 480), 0)
    loads = {"none": None, "easy": request(first, second), "unrelated": request(first, dead_leaves((640, 480), 9))}
    latencies, answers = {name: [] for name in loads}, {name: [] for name in loads}
    with NodeClient(mode="mono_track") as client:
        client.ready()
        start = time.perf_counter()
        client.call(Find, "find", loads["easy"])
        print(f"Engine: {client.diagnostics['engine']}. The first answer took {time.perf_counter() - start:.1f} s")
        client.call(Find, "find", loads["unrelated"])
        for name, asked in list(loads.items()) * rounds:
            future = None
            for _ in range(FRAMES):
                if asked and (future is None or future.done()):
                    future, asked_at = client.ask(Find, "find", asked), time.perf_counter()
                    future.add_done_callback(lambda _, x=answers[name], t=asked_at: x.append(time.perf_counter() - t))
                step = next(steps)
                message = image_message(scene[:, (left := 3 * abs(step % 160 - 80)) : left + 640], 1 + step / rate)
                sent = time.perf_counter()
                client.exchange(message)
                latencies[name].append(1000 * (time.perf_counter() - sent))
                client.spin(sent + 1 / rate - time.perf_counter())
            if future:
                client.until(future.done)
    for name in loads:
        answer = f"; an answer takes {median(answers[name]):.2f} s" if answers[name] else ""
        middle, slow = np.percentile(latencies[name], [50, 95])
        print(f"Requests: {name}. A frame takes {middle:.0f} ms (median) and {slow:.0f} ms (95%){answer}")


if __name__ == "__main__":
    main()
