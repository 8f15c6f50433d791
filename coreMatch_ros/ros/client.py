"""Runs the node as a process of its own and talks to it over DDS, for benchmarks, the demonstration and tests."""

import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import rclpy
import yaml
from corematch_msgs.msg import Matches, Tracks
from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.srv import ListParameters, SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.qos import QoSProfile
from sensor_msgs.msg import Image

from coreMatch_ros.errors import SetupError
from coreMatch_ros.pipeline.frames import NANOSECONDS, Frame
from coreMatch_ros.ros.messages import header_of, picture_message

NODE_COMMAND = (sys.executable, "-c", "from coreMatch_ros.ros.node import main; main()")
PATIENCE = 120.0
ASK_AGAIN_SECONDS = 1.0


def image_message(image: np.ndarray, stamp: float, frame_id: str = "camera") -> Image:
    """A uint8 or uint16 array, grey or BGR, taken at `stamp` seconds."""
    return picture_message(header_of(Frame(None, round(stamp * NANOSECONDS), frame_id)), image)


class NodeClient:
    """A context manager. The node and this client share a namespace of their own, away from any robot's topics."""

    def __init__(self, command: tuple[str, ...] = NODE_COMMAND, **parameters: Any) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="corematch_")
        folder = Path(self._folder.name)
        self.namespace, self._log = f"/{folder.name.strip('_').replace('_', '')}", folder / "log"
        (folder / "parameters.yaml").write_text(
            yaml.safe_dump({"/**": {"ros__parameters": parameters or {"mode": "pair"}}})
        )
        remaps = [f"__ns:={self.namespace}", f"/diagnostics:={self.namespace}/diagnostics"]
        arguments = ["--params-file", str(folder / "parameters.yaml"), *(part for x in remaps for part in ("-r", x))]
        with self._log.open("w") as log:
            self.process = subprocess.Popen([*command, "--ros-args", *arguments], stdout=log, stderr=log)

        self._context = rclpy.Context()
        self._context.init()
        self.node = rclpy.create_node("client", context=self._context, namespace=self.namespace)
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self._publishers: dict[str, Any] = {}
        self._services: dict[str, Any] = {}
        tracking = parameters.get("mode", "").endswith("_track")
        output_topic = "coreMatch/tracks" if tracking else "coreMatch/matches"
        self.results: list[Any] = []
        self.node.create_subscription(Tracks if tracking else Matches, output_topic, self.results.append, 1000)
        self.diagnostics: dict[str, Any] = {}
        self.node.create_subscription(DiagnosticArray, "diagnostics", self._on_diagnostics, 1)

    def __enter__(self) -> "NodeClient":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self.node.destroy_node()
        self._context.shutdown()
        self._folder.cleanup()

    @property
    def log(self) -> str:
        return self._log.read_text()

    def stop(self, number: int = signal.SIGINT) -> int:
        """The node's exit status."""
        self.process.send_signal(number)
        try:
            return self.process.wait(PATIENCE)
        finally:
            self.process.kill()

    def _on_diagnostics(self, message: Any) -> None:
        status = message.status[0]
        self.diagnostics = {"level": ord(status.level), "message": status.message}
        self.diagnostics |= {entry.key: entry.value for entry in status.values}

    def count(self, name: str) -> int:
        return int(self.diagnostics.get(name, 0))

    def spin(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self._executor.spin_once(left)

    def until(self, condition: Callable[[], object], what: str = "answer") -> None:
        end = time.monotonic() + PATIENCE
        while not condition():
            if self.process.poll() is not None or time.monotonic() > end:
                raise SetupError(f"the node gave no {what}. Its diagnostics: {self.diagnostics}. Its log:\n{self.log}")
            self._executor.spin_once(0.05)

    def handshake(self, node: str = "coreMatch") -> None:
        """Returns once `node` has matched every publisher and subscription that this client has made so far.

        Each side of a topic matches the other in its own time, and what is sent before both have is lost. DDS announces
        a process's endpoints in order, so a node that answers a new service client has seen all the older ones.
        """
        service = self.node.create_client(ListParameters, f"{node}/list_parameters")
        self.until(service.service_is_ready, f"sign of {node}")
        answers, asked_at = [], -ASK_AGAIN_SECONDS

        def answered() -> bool:
            nonlocal asked_at
            if time.monotonic() - asked_at >= ASK_AGAIN_SECONDS:  # a request or an answer that comes too early is lost
                answers.append(service.call_async(ListParameters.Request()))
                asked_at = time.monotonic()
            return any(answer.done() for answer in answers)

        self.until(answered, f"answer from {node}")
        self.node.destroy_client(service)

    def ready(self) -> "NodeClient":
        """Waits until the node has warmed up, and `results` will get all that it publishes."""
        self.until(lambda: "warm_up_ms" in self.diagnostics, "sign of life")
        self.handshake()
        return self

    def listen(self, kind: type, topic: str, node: str = "coreMatch") -> list[Any]:
        """A list that fills with all that `node` publishes on the topic from now on."""
        messages: list[Any] = []
        self.node.create_subscription(kind, topic, messages.append, 1000)
        self.handshake(node)
        return messages

    def publish(self, topic: str, message: Any, qos: QoSProfile | int = 10) -> None:
        if topic not in self._publishers:
            self._publishers[topic] = self.node.create_publisher(type(message), topic, qos)
            self.until(self._publishers[topic].get_subscription_count, f"subscription to {topic}")
            self.handshake()
        self._publishers[topic].publish(message)

    def unplug(self, topic: str) -> None:
        """Ends the publisher, as a driver that restarts does. What the node has not received yet may be lost."""
        self.node.destroy_publisher(self._publishers.pop(topic))

    def send(self, *messages: Any) -> None:
        for camera, message in enumerate(messages):
            self.publish(f"image{camera}", message)

    def exchange(self, *messages: Any) -> Any:
        """Sends one frame of each camera, and waits for the result."""
        before = len(self.results)
        self.send(*messages)
        self.until(lambda: len(self.results) > before, "result")
        return self.results[-1]

    def ask(self, kind: Any, service: str, request: Any) -> Any:
        """The future of the answer."""
        if service not in self._services:
            self._services[service] = self.node.create_client(kind, f"coreMatch/{service}")
            self.until(self._services[service].service_is_ready, f"{service} service")
            self.handshake()
        return self._services[service].call_async(request)

    def call(self, kind: Any, service: str, request: Any) -> Any:
        future = self.ask(kind, service, request)
        self.until(future.done)
        return future.result()

    def set(self, name: str, value: Any) -> Any:
        """The rcl_interfaces/SetParametersResult."""
        request = SetParameters.Request(parameters=[Parameter(name, value=value).to_parameter_msg()])
        return self.call(SetParameters, "set_parameters", request).results[0]
