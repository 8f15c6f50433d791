"""M and L in the installed node, with no network and their backbone in the hub's cache."""

import numpy as np
import pytest
from known import assert_right, day_and_night, pair, panned
from nodes import image_message, start

from coreMatch_ros.network.dino import BACKBONES

hub = pytest.importorskip("huggingface_hub")
pytest.importorskip("transformers")


@pytest.fixture(params=[pytest.param("M", marks=pytest.mark.backbone), "L"])
def variant(request):
    name, _ = BACKBONES[request.param]
    if not all(hub.try_to_load_from_cache(name, file) for file in ("config.json", "model.safetensors")):
        pytest.skip(f"{name} is not cached: run `corematch fetch {request.param} FOLDER`")
    return request.param


def test_a_variant_matches_by_day_and_by_night(variant):
    with start(variant=variant) as client:
        client.ready()
        for stamp, (first, second, truth), limits in (
            (1, pair(), {}),
            (2, day_and_night(), {"median": 2, "count": 50}),
        ):
            matches = client.exchange(image_message(first, stamp), image_message(second, stamp))
            assert_right(matches, truth, **limits)
            assert matches.iterations == {"M": 2, "L": 3}[variant]
        assert matches.passes > 1
        assert f"{variant}'s DINOv2 in torch" in client.log
        assert client.stop() == 0 and "Traceback" not in client.log


def test_a_variant_tracks(variant):
    with start(variant=variant, mode="mono_track") as client:
        client.ready()
        first, *_, last = (client.exchange(image_message(panned(step), 1 + step / 10)) for step in range(3))
    _, before, after = np.intersect1d(first.ids, last.ids, return_indices=True)
    moves = np.reshape(last.points, (-1, 2))[after] - np.reshape(first.points, (-1, 2))[before]
    assert len(moves) > 80 and np.median(np.linalg.norm(moves - (-12, 0), axis=1)) < 0.3
