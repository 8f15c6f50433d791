"""The lifecycle services and ~/reset, on one managed node."""

import itertools

import cv2
import numpy as np
import pytest
from known import panned
from nodes import image_message, start

# isort: split
from corematch_msgs.srv import Find
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from std_srvs.srv import Trigger

frame_indices = itertools.count()
MASK = np.full((256, 320), 255, np.uint8)


def get_state(client):
    return client.call(GetState, "get_state", GetState.Request()).current_state.label


def change_state(client, **transition):
    return client.call(ChangeState, "change_state", ChangeState.Request(transition=Transition(**transition))).success


def track_frame(client):
    index = next(frame_indices)
    return client.exchange(image_message(panned(index % 2), 1 + index / 10))


def wait_for_image_subscription(client):
    client.until(lambda: client.node.count_subscribers(f"{client.namespace}/image0"))
    client.handshake()


@pytest.fixture(scope="module")
def mask_path(tmp_path_factory):
    return tmp_path_factory.mktemp("lifecycle") / "mask.png"


@pytest.fixture(scope="module")
def managed_client(mask_path):
    with start(mode="mono_track", autostart=False, mask0=str(mask_path), detect_frozen=False) as client:
        client.initial_state = get_state(client)
        yield client
        assert change_state(client, label="shutdown")
        assert get_state(client) == "finalized"
        assert client.stop() == 0
        assert "Traceback" not in client.log


@pytest.fixture
def client(managed_client, mask_path):
    """The shared node, brought to the active state."""
    cv2.imwrite(str(mask_path), MASK)
    for state, label in (("unconfigured", "configure"), ("inactive", "activate")):
        if get_state(managed_client) == state:
            assert change_state(managed_client, label=label)
    wait_for_image_subscription(managed_client)
    return managed_client


def test_node_waits_for_a_manager_without_autostart(managed_client):
    assert managed_client.initial_state == "unconfigured"


def test_reset_restarts_tracks_once(client):
    before = track_frame(client)
    assert client.call(Trigger, "reset", Trigger.Request()).success
    first, second = track_frame(client), track_frame(client)
    assert first.restart
    assert min(first.ids) > max(before.ids)
    assert not second.restart
    assert "~/reset was called" in client.log


def test_invalid_transition_id_fails_without_ending_the_node(client):
    assert not change_state(client, id=Transition.TRANSITION_CONFIGURE)
    assert get_state(client) == "active"


def test_inactive_node_takes_no_images_and_restarts_tracks_on_activation(client):
    track_frame(client)
    assert change_state(client, id=Transition.TRANSITION_DEACTIVATE)
    client.until(lambda: not client.node.count_subscribers(f"{client.namespace}/image0"))
    client.until(lambda: client.diagnostics.get("state") == "inactive")
    assert client.call(Find, "find", Find.Request()).message == "the node is inactive"
    assert change_state(client, id=Transition.TRANSITION_ACTIVATE)
    wait_for_image_subscription(client)
    assert track_frame(client).restart


def test_cleanup_answers_a_pending_find_request(client):
    image = image_message(panned(0), 1)
    answer = client.ask(Find, "find", Find.Request(image0=image, image1=image))
    client.until(lambda: client.count("find_requests"))
    assert change_state(client, label="deactivate")
    assert change_state(client, label="cleanup")
    client.until(answer.done)


def test_configure_can_be_retried_and_applies_current_files_and_parameters(client, mask_path):
    track_frame(client)
    assert change_state(client, label="deactivate")
    assert change_state(client, label="cleanup")
    client.until(lambda: not client.node.count_subscribers(f"{client.namespace}/camera_info0"))
    assert not client.call(Trigger, "reset", Trigger.Request()).success

    mask_path.unlink()
    assert not change_state(client, label="configure")
    assert get_state(client) == "unconfigured"
    client.until(lambda: "mask.png" in client.diagnostics["message"])

    cv2.imwrite(str(mask_path), MASK * (np.arange(320) >= 160))
    assert client.set("max_tracks", 20).successful
    assert change_state(client, label="configure")
    assert change_state(client, label="activate")
    wait_for_image_subscription(client)
    tracks = track_frame(client)
    assert tracks.restart
    assert len(tracks.ids) == 20
    assert min(tracks.points[::2]) >= 159.5
