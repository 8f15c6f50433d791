"""The node on the CUDA graph engine, with the graphs imitated on the CPU."""

import sys
from pathlib import Path

import numpy as np
import pytest
from known import errors, pair
from nodes import SMALL, NodeClient, image_message
from stand_ins import eager_gpu_matcher

NODE = """
import sys
sys.path.append({tests!r})
import stand_ins
from coreMatch_ros.ros.node import main
stand_ins.NEED_THE_HOST |= set({refused!r})
with stand_ins.gpu_on_the_cpu() as events:
    try:
        main()
    finally:
        print(events["replays"], "replays")
"""


def start_on_graphs(refused=(), **parameters):
    code = NODE.format(tests=str(Path(__file__).parents[1]), refused=refused)
    return NodeClient((sys.executable, "-c", code), **(SMALL | {"precision": "float32"} | parameters))


def test_the_node_matches_real_stereo_through_graphs_exactly_as_eager_torch_does():
    *images, disparity = pytest.importorskip("skimage.data").stereo_motorcycle()
    images = [image[..., ::-1] for image in images]
    with start_on_graphs(engine="auto", max_pixels=448 * 320) as client:
        matches = client.ready().exchange(*(image_message(image, 1.0) for image in images))
        assert client.stop() == 0 and int(client.log.split()[-2]) > 50

    points0, points1 = np.reshape(matches.points0, (-1, 2)), np.reshape(matches.points1, (-1, 2))
    x, y = np.rint(points0).astype(int).T
    known = np.isfinite(disparity[y, x])
    truth = points0[known] - disparity[y, x][known, None] * [1, 0]
    assert known.sum() > 400 and np.median(np.linalg.norm(points1[known] - truth, axis=1)) < 0.5

    eager = eager_gpu_matcher(device="cpu", max_pixels=448 * 320)
    np.testing.assert_array_equal(points1, eager.match(*images).points1)


def test_a_failed_capture_is_a_warning_in_diagnostics_and_the_matches_are_right():
    with start_on_graphs(refused=["grid_sampler_2d"]) as client:
        matches = client.ready().exchange(*(image_message(image, 1.0) for image in pair()[:2]))
        assert client.diagnostics["level"] == 1 and "graph capture failed" in client.diagnostics["message"]
    assert np.median(errors(matches.points0, matches.points1, pair()[2])) < 0.3
