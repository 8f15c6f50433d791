"""The node's timing over DDS, from an image's stamp to the arrival of its result."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import Any

from coreMatch_ros.ros.client import NodeClient, image_message
from coreMatch_ros.tools.benchmark.inputs import Inputs
from coreMatch_ros.tools.benchmark.library import Row, row
from coreMatch_ros.tools.benchmark.timing import MIN_CALLS, WARM_UP_CALLS, Timing


def has_counted(client: NodeClient, frames: int) -> bool:
    return client.count("published") >= frames


def node_rows(settings: dict[str, Any], source: Inputs, seconds: float) -> Iterator[Row]:
    size, mono_frames = source.size, [frame[:1] for frame in source.frames]
    modes: list[tuple[str, list[Any]]] = [
        ("pair", source.pairs),
        ("mono_track", mono_frames),
        ("stereo_track", source.frames),
    ]
    for mode, inputs in modes[: 1 + len(source.frames[0])]:
        whole: list[float] = []
        beyond: list[float] = []
        with NodeClient(mode=mode, warm_up_width=size[0], warm_up_height=size[1], **settings) as client:
            client.ready()
            for number in count():
                messages = [image_message(image, 1 + number / 30) for image in inputs[number % len(inputs)]]
                start = time.perf_counter()
                result = client.exchange(*messages)
                if number >= WARM_UP_CALLS:
                    whole.append(1000 * (time.perf_counter() - start))
                    beyond.append(whole[-1] - result.milliseconds)
                if len(whole) >= MIN_CALLS and sum(whole) >= 1000 * seconds:
                    break
            client.until(partial(has_counted, client, number + 1))
            own = float(client.diagnostics["overhead_ms"]), float(client.diagnostics["overhead_ms_max"])
        yield row(f"node {mode}", Timing.of(whole))
        yield row(f"node {mode}: added by the node and DDS", Timing.of(beyond))
        yield row(f"node {mode}: added by the node", Timing(*own, len(whole)))
