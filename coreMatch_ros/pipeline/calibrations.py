"""Gives each image stream its camera from the calibration files that the settings name."""

from collections.abc import Sequence

from coreMatch_ros.config.settings import PipelineSettings
from coreMatch_ros.config.topics import is_rectified
from coreMatch_ros.errors import InputError
from coreMatch_ros.geometry.calibration import read_calibration
from coreMatch_ros.geometry.calibration.ros import RECTIFIED_FRAME
from coreMatch_ros.geometry.calibration.topics import (
    camera_named,
    camera_on,
    choose_cameras,
    describes_raw_images,
    is_of_another_camera,
    is_of_rectified_twin,
    listing,
)
from coreMatch_ros.geometry.camera import Camera


def stream_is_rectified(settings: PipelineSettings, topic: str) -> bool:
    return settings.rectified or (settings.rectified_by_name and is_rectified(topic))


def cameras_from_files(settings: PipelineSettings, topics: Sequence[str] = ()) -> list[Camera | None]:
    """One for each stream. Without `topics`, the cameras come by their names in the settings, or in order."""
    count = settings.cameras
    topics, names = [*topics, "", ""][:count], [settings.camera0, settings.camera1][:count]
    files = [settings.calibration, settings.calibration1 or settings.calibration][:count]
    for index, (name, file) in enumerate(zip(names, files, strict=True)):
        if name and not file:
            raise InputError(f"camera{index} chooses a camera of a calibration file, but calibration is not set")

    cameras = []
    for index, topic in enumerate(topics):
        # The streams may differ in being rectified, and either file may turn out to be this stream's.
        rigs = [read_for_stream(file, topic, settings) if file else [] for file in files]
        if count == 2 and settings.calibration1:
            camera = from_own_files(rigs, topics, names)[index]
        else:
            camera = choose_cameras(rigs[0], topics, names)[index] if rigs[0] else None
        if camera and topic and not names[index] and is_of_another_camera(camera, topic):
            raise InputError(
                f"image{index} is on {topic}, but the calibration is of {listing([camera])}. "
                f"If that is the same camera, set camera{index} to {camera.name}"
            )
        if camera and settings.rectified_by_name and camera.rig_frame != RECTIFIED_FRAME:
            check_same_kind_of_images(camera, topic)
        cameras.append(camera)
    return cameras


def read_for_stream(file: str, topic: str, settings: PipelineSettings) -> list[Camera]:
    """Only a ROS file has a second model, for rectified images."""
    rig = read_calibration(file, settings.rectified)
    if rig[0].rig_frame == RECTIFIED_FRAME and stream_is_rectified(settings, topic):
        return read_calibration(file, rectified=True)
    return rig


def from_own_files(rigs: list[list[Camera]], topics: Sequence[str], names: Sequence[str]) -> list[Camera | None]:
    """Each stream takes a camera of its own file, unless the topics show the two files to be the other way round."""
    cameras: list[Camera | None] = [None, None]
    for index, (rig, topic, name) in enumerate(zip(rigs, topics, names, strict=True)):
        if name:
            cameras[index] = camera_named(rig, name)
        elif rig:
            cameras[index] = camera_on(rig, topic) or rig[min(index, len(rig) - 1)]
    first, second = cameras
    if first and second and not any(names) and [camera_on([first, second], x) for x in topics] == [second, first]:
        return [second, first]
    return cameras


def check_same_kind_of_images(camera: Camera, topic: str) -> None:
    """For a file that describes either raw or rectified images, and not both."""
    if is_rectified(topic) and describes_raw_images(camera):
        problem = f"{topic} is named as rectified, but the calibration of {listing([camera])} is for raw images"
    elif is_of_rectified_twin(camera, topic):
        problem = f"{topic} is named as raw, but the calibration of {listing([camera])} is for rectified images"
    else:
        return
    raise InputError(
        f"{problem}. Use the other topic or CameraInfo, or set rectified_by_name to false if the name misleads"
    )
