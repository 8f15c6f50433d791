"""`corematch doctor`: what works on this machine. Each check imports what it needs, because any of it may be broken."""

import os
import platform
import subprocess
import sys
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

import click

OLDEST_TORCH = (2, 4)
JETSON_MARK = Path("/etc/nv_tegra_release")
RECEIVE_BUFFER = Path("/proc/sys/net/core/rmem_max")
IMAGE_BYTES = 4 * 2**20
DDS_PROFILES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE", "CYCLONEDDS_URI")
CV_BRIDGE_TRIAL = """
import cv_bridge, numpy
bridge = cv_bridge.CvBridge()
bridge.imgmsg_to_cv2(bridge.cv2_to_imgmsg(numpy.zeros((4, 4, 3), "u1"), "bgr8"), "mono8")
"""
EXTRAS = {
    "bags": ("rosbags",),
    "eval": ("poselib", "matplotlib"),
    "odometry": ("poselib", "gtsam", "evo"),
    "sfm": ("pycolmap", "h5py"),
    "export": ("onnx", "onnxruntime"),
    "train": ("numba", "tensorboard"),
}
COLOURS = {"ok": "green", "note": "yellow", "fail": "red"}


class Finding(NamedTuple):
    level: Literal["ok", "note", "fail"]
    text: str
    remedy: str = ""


def libraries() -> Iterator[Finding]:
    import cv2
    import numpy
    import pydantic

    yield Finding("ok", f"Python {platform.python_version()}, NumPy {numpy.__version__}, OpenCV {cv2.__version__}")
    if pydantic.VERSION.startswith("1."):
        yield Finding("fail", f"pydantic {pydantic.VERSION} is too old", 'pip install "pydantic>=2"')


def torch_and_cuda() -> Iterator[Finding]:
    import torch

    jetson = JETSON_MARK.exists()
    remedy = (
        "install NVIDIA's torch for your JetPack: see docs/jetson.md" if jetson else "see pytorch.org for a CUDA build"
    )
    if tuple(map(int, torch.__version__.split(".")[:2])) < OLDEST_TORCH:
        yield Finding("fail", f"torch {torch.__version__} is older than 2.4", remedy)
    elif torch.cuda.is_available():
        yield Finding(
            "ok", f"torch {torch.__version__} with CUDA {torch.version.cuda} on {torch.cuda.get_device_name()}"
        )
    else:
        cause = "finds no GPU or driver" if torch.version.cuda else "was built without CUDA"
        yield Finding("fail" if jetson else "note", f"torch {torch.__version__} {cause}, so the CPU is used", remedy)


def weights() -> Iterator[Finding]:
    from coreMatch_ros.network.weights import load_network, shipped_path

    load_network("S")
    trained = [variant for variant in "SML" if shipped_path(variant).exists()]
    yield Finding("ok", f"trained weights: {', '.join(trained)}")


def engines() -> Iterator[Finding]:
    import numpy as np

    from coreMatch_ros.engines.choice import ENGINES, find_device, installed_engines
    from coreMatch_ros.errors import SetupError
    from coreMatch_ros.geometry.transforms import transform
    from coreMatch_ros.imaging.synthetic import synthetic_pair
    from coreMatch_ros.matching.matcher import Matcher

    device, (first, second, truth) = find_device("auto"), synthetic_pair((320, 256))
    for name in ENGINES[device.type]:
        if name not in installed_engines(device):
            yield Finding("note", f"engine {name} is not installed", f"pip install {name} onnx")
            continue
        if ENGINES[device.type][name][0].slow_to_compile:
            yield Finding("note", f"engine {name} is installed, and is built and checked when a stream first uses it")
            continue
        try:
            matcher = Matcher(engine=name)
        except SetupError as error:
            yield Finding("fail", str(error), "set engine to another, or reinstall this one")
            continue
        matches = matcher.match(first, second)
        error_px = np.median(np.linalg.norm(transform(truth, matches.points0) - matches.points1, axis=1))
        yield Finding("ok" if error_px < 0.5 else "fail", f"{matcher.engine}: {error_px:.2f} px on the built-in pair")


def ros() -> Iterator[Finding]:
    if not find_spec("rclpy"):
        yield Finding(
            "note", "no ROS 2 here: the library and the command work", "source /opt/ros/DISTRO/setup.bash for the node"
        )
        return
    yield Finding("ok", f"ROS 2 {os.environ.get('ROS_DISTRO', '')}")
    if not find_spec("corematch_msgs"):
        yield Finding("fail", "corematch_msgs is not built or not sourced", "colcon build && source install/setup.bash")
    for package in ("sensor_msgs", "diagnostic_msgs", "launch_ros", "message_filters"):
        if not find_spec(package):
            level: Literal["note", "fail"] = "fail" if package.endswith("msgs") else "note"
            yield Finding(level, f"{package} is missing", f"apt install ros-$ROS_DISTRO-{package.replace('_', '-')}")


def cv_bridge() -> Iterator[Finding]:
    if find_spec("cv_bridge"):
        # In a process of its own: under the wrong NumPy it may crash the interpreter.
        if subprocess.run(
            [sys.executable, "-c", CV_BRIDGE_TRIAL], capture_output=True, timeout=60, check=False
        ).returncode:
            yield Finding(
                "note",
                "cv_bridge fails, most often from NumPy 2. This package does not use it, but other nodes do",
                'pip install "numpy<2"',
            )
        else:
            yield Finding("ok", "cv_bridge works with this NumPy")


def dds() -> Iterator[Finding]:
    if not find_spec("rclpy"):
        return
    if profile := next(filter(os.environ.get, DDS_PROFILES), None):
        yield Finding("ok", f"{profile} is set")
    else:
        yield Finding(
            "note", "DDS has its default settings, which lose large best-effort images", "see docs/troubleshooting.md"
        )
    if RECEIVE_BUFFER.exists() and (size := int(RECEIVE_BUFFER.read_text())) < IMAGE_BYTES:
        yield Finding(
            "note",
            f"UDP receive buffers hold {size} bytes, too few for images from another machine",
            "sudo sysctl -w net.core.rmem_max=16777216",
        )


def extras() -> Iterator[Finding]:
    missing = [name for name, modules in EXTRAS.items() if not all(map(find_spec, modules))]
    if present := [name for name in EXTRAS if name not in missing]:
        yield Finding("ok", f"extras: {', '.join(present)}")
    if missing:
        yield Finding(
            "note",
            f"extras not installed: {', '.join(missing)}",
            f'pip install ".[{",".join(missing)}]" in the source folder',
        )


CHECKS: tuple[Callable[[], Iterator[Finding]], ...] = (
    libraries,
    torch_and_cuda,
    weights,
    engines,
    ros,
    cv_bridge,
    dds,
    extras,
)


def findings() -> Iterator[Finding]:
    for check in CHECKS:
        try:
            yield from check()
        except Exception as error:
            remedy = (
                "install it: see the README, or docs/jetson.md on a Jetson" if isinstance(error, ImportError) else ""
            )
            yield Finding("fail", f"{check.__name__.replace('_', ' ')}: {error}", remedy)


@click.command()
def command() -> None:
    """Say what works on this machine, and how to mend what does not."""
    failed = False
    for level, text, remedy in findings():
        click.echo(f"{click.style(level.ljust(4), COLOURS[level])}  {text}")
        if remedy:
            click.echo(f"      -> {remedy}")
        failed |= level == "fail"
    sys.exit(failed)
