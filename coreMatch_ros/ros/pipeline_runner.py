"""What a configured node holds: the pipeline, its worker thread, and the subscriptions that feed it."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from rclpy.node import Node

from coreMatch_ros.config.settings import PipelineSettings
from coreMatch_ros.matching.result import Matches
from coreMatch_ros.pipeline.frames import Frame, Job, Result
from coreMatch_ros.pipeline.intake import Intake
from coreMatch_ros.pipeline.pipeline import Pipeline
from coreMatch_ros.pipeline.statistics import RECENT_SECONDS, Statistics
from coreMatch_ros.pipeline.worker import Worker
from coreMatch_ros.ros import diagnostics
from coreMatch_ros.ros.find_service import FindHandler
from coreMatch_ros.ros.image_subscriber import ImageSubscriber
from coreMatch_ros.ros.result_publisher import ResultPublisher
from coreMatch_ros.ros.sensors import CameraInfoTopic, ImuTopic, subscribe_static_transforms
from coreMatch_ros.ros.subscriptions import make_pairer
from coreMatch_ros.tracking.result import Tracks


class PipelineRunner:
    """Starts inactive, and warms up on the worker thread. Only the executor's thread may call its methods."""

    def __init__(self, node: Node, settings: PipelineSettings, results: ResultPublisher) -> None:
        self._node, self._results = node, results
        # rclpy refuses two severities from one line of code.
        self._statistics = Statistics(
            on_problem=lambda text: node.get_logger().warning(text),
            on_error=lambda text: node.get_logger().error(text),
        )
        self._topics = topics = [node.resolve_topic_name(f"image{camera}") for camera in range(settings.cameras)]
        self.pipeline = Pipeline(settings, self._statistics, topics=topics, live=True)
        self.intake = Intake(settings, self._statistics, make_pairer)

        self.images: list[ImageSubscriber] = []  # empty while inactive
        self._infos = [CameraInfoTopic(node, i, topics, partial(self._on_camera_info, i)) for i in range(len(topics))]
        self._imu = ImuTopic(node, self.pipeline)
        self._static_transforms = subscribe_static_transforms(node, self._on_static_transforms)
        self.find_handler = FindHandler(node, self.pipeline)

        self._publish_lock = threading.Lock()
        self._is_active = False
        self._activation_time = self._idle_since = 0.0
        results.begin_stream()
        self._worker = Worker(self._warm_up, self._process, self.pipeline.recover, self._statistics, settings.tracking)

    @property
    def fatal(self) -> str | None:
        return self._worker.fatal

    def activate(self) -> None:
        try:
            for camera in range(len(self._topics)):
                self.images.append(ImageSubscriber(self._node, f"image{camera}", partial(self._on_image, camera)))
        except RuntimeError:
            self._unsubscribe_images()
            raise
        self._is_active, self._activation_time = True, time.monotonic()

    def deactivate(self) -> None:
        """No result is published after this returns."""
        self._unsubscribe_images()
        self._worker.discard_jobs()
        self.intake.restart("the node was deactivated")
        with self._publish_lock:
            self._is_active = False

    def destroy(self) -> None:
        self.deactivate()
        self.find_handler.destroy()
        self._worker.stop()
        self.pipeline.alignment.save()
        self._imu.destroy()
        if self._static_transforms:
            self._node.destroy_subscription(self._static_transforms)
        for info in self._infos:
            info.destroy()

    def monitor_inputs(self) -> None:
        """Follows the publishers, and reports inputs that are missing."""
        for image in self.images:
            image.follow_publishers()
        for info in self._infos:
            info.follow_publishers()
        self._imu.follow_publishers()
        if self._is_active and time.monotonic() - self._activation_time > RECENT_SECONDS:
            diagnostics.note_silence(self.pipeline, self.intake, self.images)
            for camera, info in zip(self.pipeline.inputs, self._infos, strict=True):
                if not camera.calibration and (problem := info.problem()):
                    self._statistics.report(f"camera_info of {camera.name}", problem)
            if problem := self._imu.problem():
                self._statistics.report("imu", problem)

    def _unsubscribe_images(self) -> None:
        while self.images:
            self.images.pop().destroy()

    def _on_image(self, camera: int, message: Any) -> None:
        uses_arrival = self.pipeline.settings.stamp_source == "arrival"
        arrival = self._node.get_clock().now().nanoseconds if uses_arrival else None
        if job := self.intake.add(camera, Frame.of(message, arrival)):
            self._worker.submit(job)

    def _on_camera_info(self, camera: int, message: Any) -> None:
        self.pipeline.inputs[camera].camera_info = message
        self._statistics.count(f"camera_info{camera}")

    def _on_static_transforms(self, message: Any) -> None:
        self.pipeline.add_static_transforms(message)
        self._imu.follow_publishers()

    def _warm_up(self) -> None:
        self.pipeline.start()
        logger, topics = self._node.get_logger(), " and ".join(self._topics)
        logger.info(f"ready: {self.pipeline.settings.mode} on {topics}, with {self.pipeline.matcher}")
        for camera, info in zip(self.pipeline.inputs, self._infos, strict=True):
            source = f"{camera.calibration.name or 'the camera'} of its file" if camera.calibration else info.topic
            logger.info(f"{camera.name} takes its calibration from {source}")

    def _process(self, job: Job) -> Callable[[], None] | None:
        """Returns the publishing of the result, which overlaps the next job."""
        arrived = max(frame.arrived for frame in job.frames)
        self.pipeline.warping = self._results.views.wants_warp
        result, start = self.pipeline.process(job), max(arrived, self._idle_since)
        self._idle_since = time.perf_counter()
        return partial(self._publish, result, arrived, start) if result else None

    def _publish(self, result: Result, arrived: float, start: float) -> None:
        with self._publish_lock:
            if self._is_active:
                header = self._results.publish(result)
                self._record_statistics(result.output, arrived, start)
                self._results.views.publish(header, result, self.pipeline)

    def _record_statistics(self, output: Matches | Tracks, arrived: float, start: float) -> None:
        """`start` is when the worker could first have taken the frame."""
        statistics, now = self._statistics, time.perf_counter()
        if isinstance(output, Tracks) and output.second:
            statistics.record("stereo_points", int(output.second.found.sum()))
        statistics.count("published")
        statistics.record("latency_ms", 1000 * (now - arrived))
        statistics.record("overhead_ms", 1000 * (now - start) - output.milliseconds)
        statistics.record("inference_ms", output.milliseconds)
        statistics.record("iterations_run", output.iterations)
        statistics.record("points", len(output))
