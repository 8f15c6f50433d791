"""The ~/find service. Requests are answered in turn by a `Finder`, while the executor goes on taking images."""

from collections.abc import Awaitable, Callable
from concurrent.futures import Future as Work
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from typing import Any

import numpy as np
from corematch_msgs.srv import Find
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.qos import QoSProfile
from rclpy.task import Future

from coreMatch_ros.config.settings import MAX_MATCHES, MatcherSettings
from coreMatch_ros.errors import InputError
from coreMatch_ros.geometry.calibration import from_camera_info
from coreMatch_ros.geometry.camera import Camera
from coreMatch_ros.imaging.decode import decode_message
from coreMatch_ros.imaging.grey import single_channel
from coreMatch_ros.matching.result import FoundPoints, Status
from coreMatch_ros.pipeline.finder import Finder
from coreMatch_ros.pipeline.frames import Decoded, Frame, Result, flat
from coreMatch_ros.pipeline.pipeline import Pipeline
from coreMatch_ros.ros.messages import as_sequence, result_message

MAX_REQUESTS = 4  # the one in hand, and those that wait
MAX_IMAGE_BYTES = 32 * 2**20
DDS_QUEUE = 100  # what a burst pushes out of this is lost with no refusal
# These keep a stream on time, and would only cost a request its recovery.
WITHOUT_HASTE = {name: MatcherSettings.model_fields[name].default for name in ("latency_budget_ms", "max_passes")}
Response = Find.Response


def create_find_service(node: Node, callback: Callable[[Any, Any], Awaitable[Any]]) -> None:
    group = ReentrantCallbackGroup()  # so that a request can be refused while others wait
    node.create_service(Find, "~/find", callback, qos_profile=QoSProfile(depth=DDS_QUEUE), callback_group=group)


class FindHandler:
    def __init__(self, node: Node, pipeline: Pipeline) -> None:
        self._node, self._pipeline, self._statistics = node, pipeline, pipeline.statistics
        self._finder, self._thread = Finder(), ThreadPoolExecutor(1, "corematch-find")
        self._pending: dict[Work, Future] = {}  # only the executor's thread touches it
        self._done = node.create_guard_condition(self._on_done)

    def destroy(self) -> None:
        """Fails the requests that are unanswered."""
        self._finder.close()
        self._thread.shutdown(cancel_futures=True)
        self._node.destroy_guard_condition(self._done)
        for answer in self._pending.values():
            answer.set_result(Response(status=Response.STATUS_FAILED, message="the node was cleaned up"))
        self._pending.clear()

    async def handle_request(self, request: Any) -> Any:
        self._statistics.count("find_requests")
        if why := why_oversized(request):
            return self._refusal(Response.STATUS_REFUSED, "refused", why)
        if len(self._pending) == MAX_REQUESTS:
            return self._refusal(
                Response.STATUS_BUSY, "busy", f"{MAX_REQUESTS} requests are unanswered: ask again later"
            )
        work = self._thread.submit(self._answer, request)
        answered = self._pending[work] = Future()
        work.add_done_callback(lambda _: self._done.trigger())
        return await answered

    def _on_done(self) -> None:
        for work in [work for work in self._pending if work.done()]:
            self._pending.pop(work).set_result(work.result())

    def _refusal(self, status: int, kind: str, cause: str) -> Any:
        self._statistics.count(f"find_{kind}")
        self._statistics.report(f"find_{kind}", f"a find request was not served: {cause}")
        return Response(status=status, message=cause)

    def _answer(self, request: Any) -> Any:
        try:
            return self._find(request)
        except InputError as error:
            return self._refusal(Response.STATUS_REFUSED, "refused", str(error))
        except Exception as error:  # no request may stop the node
            return self._refusal(Response.STATUS_FAILED, "failed", str(error))

    def _find(self, request: Any) -> Any:
        if len(request.points0) % 2:
            raise InputError(f"points0 must hold an x and a y for each point, but has {len(request.points0)} values")
        (first, camera0), (second, camera1) = (self._read(request, index) for index in range(2))
        settings, own = self._pipeline.settings, request.from_camera0
        found = self._finder.find(
            settings.only(MatcherSettings) | WITHOUT_HASTE,
            first.image,
            np.reshape(request.points0, (-1, 2)),
            second.image,
            masks=[self._pipeline.inputs[0].mask if own else None] * 2,
            cameras=[camera0, camera1],
            rotations=[settings.rotation0 if own else 0] * 2,
        )
        return response(found, Result([first, second], found.matches, first.frame, cameras=[camera0, camera1]))

    def _read(self, request: Any, index: int) -> tuple[Decoded, Camera | None]:
        message, info = getattr(request, f"image{index}"), getattr(request, f"camera_info{index}")
        try:
            if not len(message.data):
                raise InputError("it is empty")
            image = single_channel(decode_message(message))
            if camera := from_camera_info(info, request.rectified):
                camera = camera.fitted((message.width, message.height))
            elif request.from_camera0:
                camera = copy(self._pipeline.inputs[0]).camera(image)  # the stream's own is its thread's to change
        except InputError as error:
            raise InputError(f"image{index}: {str(error).removeprefix('image0: ')}") from error
        return Decoded(Frame.of(message), image, frozen=False), camera


def why_oversized(request: Any) -> str | None:
    """Checked on arrival, so that such a request is not kept waiting in memory."""
    if len(request.points0) > 2 * MAX_MATCHES:
        return f"points0 has {len(request.points0) // 2} points, over the limit of {MAX_MATCHES}"
    for index, image in enumerate((request.image0, request.image1)):
        if len(image.data) > MAX_IMAGE_BYTES:
            return f"image{index} has {len(image.data)} bytes, over the limit of {MAX_IMAGE_BYTES}"
    return None


def response(found: FoundPoints, result: Result) -> Any:
    rotation, direction = found.rotation, found.direction
    return Response(
        status=Response.STATUS_OK if found.status == Status.OK else Response.STATUS_NO_OVERLAP,
        message=shortfall(found, result),
        found=as_sequence(flat(found.found, np.uint8)),
        points1=as_sequence(flat(found.points1)),
        confidence=as_sequence(flat(found.confidence)),
        sigma=as_sequence(flat(found.sigma)),
        has_rotation=rotation is not None,
        rotation=np.zeros(9) if rotation is None else flat(rotation, np.float64),
        has_direction=direction is not None,
        direction=np.zeros(3) if direction is None else flat(direction, np.float64),
        matches=result_message(result),
    )


def shortfall(found: FoundPoints, result: Result) -> str:
    if found.status != Status.OK:
        return "nothing matches: the images are blank or show different things"
    if None in result.cameras:
        return f"no motion: image{result.cameras.index(None)} has no calibration"
    if found.rotation is None:
        return "no rotation: the matches fit more than one motion"
    return "no direction: the camera only turned, or more than one fits" if found.direction is None else ""
