"""What the pipeline knows of one camera: how to decode it, its mask and its calibration."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from coreMatch_ros.config.settings import PipelineSettings
from coreMatch_ros.errors import InputError
from coreMatch_ros.geometry.calibration import from_camera_info
from coreMatch_ros.geometry.camera import Camera
from coreMatch_ros.imaging.decode import decode_message, read_image, read_mask
from coreMatch_ros.imaging.grey import Stretcher, single_channel
from coreMatch_ros.pipeline.calibrations import cameras_from_files, stream_is_rectified
from coreMatch_ros.pipeline.frames import Decoded, Frame


class CameraInput:
    def __init__(self, name: str, mask_file: str, calibration: Camera | None, rectified: bool) -> None:
        self.name, self.calibration, self._rectified = name, calibration, rectified
        self.mask = read_mask(mask_file) if mask_file else None
        self.camera_info: Any = None  # the latest message; any thread may replace it
        self._parsed: tuple[Any, Camera | None] = None, None
        self._stretcher = Stretcher()
        self._last: np.ndarray | None = None

    def reset(self) -> None:
        self._stretcher.reset()
        self._last = None

    def read(self, frame: Frame, settings: PipelineSettings) -> Decoded:
        try:
            deep = pixels_of(frame)
            if self.mask is not None and self.mask.shape != deep.shape:
                raise InputError("it is {1}x{0}, but its mask is {3}x{2}".format(*deep.shape, *self.mask.shape))
            self._stretcher.memory = settings.thermal_memory
            grey = self._stretcher(deep, self.mask)
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from error
        last, self._last = self._last, deep
        is_frozen = settings.detect_frozen and last is not None and same_image(last, deep)
        return Decoded(frame, grey, is_frozen, raw_image=deep)

    def camera(self, image: np.ndarray) -> Camera | None:
        """The calibration, if there is one, at the image's size. One that cannot be fitted to it is refused."""
        try:
            camera = self.calibration or self._from_message()
            return camera.fitted((image.shape[1], image.shape[0])) if camera else None
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from error

    def get_frame_ids(self, frame: Frame) -> list[str]:
        """The image's frame_id, then its CameraInfo's."""
        header = getattr(self.camera_info, "header", None)
        return [frame.frame_id, header.frame_id] if header else [frame.frame_id]

    def _from_message(self) -> Camera | None:
        info = self.camera_info
        if info is not None and (stated := statement(info)) != self._parsed[0]:
            self._parsed = stated, from_camera_info(info, self._rectified)
        return self._parsed[1]


def pixels_of(frame: Frame, colour: bool = False) -> np.ndarray:
    """(H, W) grey at its own depth. With `colour`, an image that has it gives BGR or BGRA."""
    if isinstance(frame.data, np.ndarray):
        return frame.data if colour else single_channel(frame.data).copy()  # the caller may reuse its buffer
    return read_image(frame.data, colour) if isinstance(frame.data, Path) else decode_message(frame.data, colour)


def to_show(decoded: Decoded) -> np.ndarray:
    """The frame in colour if it has that, and else as it was matched, with its steady range."""
    pixels = pixels_of(decoded.frame, colour=True)
    return pixels if pixels.ndim == 3 else decoded.image


def statement(info: Any) -> list[Any]:
    """All of a CameraInfo but its header. Drivers repeat it with every frame, and that is no new calibration."""
    matrices = [np.asarray(matrix, float).tobytes() for matrix in (info.k, info.d, info.r, info.p)]
    return [*matrices, info.width, info.height, info.distortion_model, info.binning_x, info.binning_y, info.roi]


def same_image(first: np.ndarray, second: np.ndarray) -> bool:
    """A few rows tell most images apart, at a fraction of the cost."""
    return np.array_equal(first[::16], second[::16]) and np.array_equal(first, second)


def looks_inverted(mask: np.ndarray) -> bool:
    """What is masked, such as a bonnet or a fisheye's rim, is seldom both most of the image and its middle."""
    height, width = mask.shape
    middle = mask[height // 3 : height - height // 3, width // 3 : width - width // 3]
    return bool(mask.mean() < 1 / 2 and middle.mean() < 1 / 3)


def camera_inputs(
    settings: PipelineSettings, cameras: list[Camera] | None = None, topics: Sequence[str] = ()
) -> list[CameraInput]:
    """Calibration files come first, then `cameras`, then CameraInfo. `topics` are the images', where they have any."""
    topics = [*topics, "", ""][: settings.cameras]
    from_files, given = cameras_from_files(settings, topics), [*(cameras or []), None, None]
    masks = settings.mask0, settings.mask1
    return [
        CameraInput(f"image{i}", masks[i], from_files[i] or given[i], stream_is_rectified(settings, topic))
        for i, topic in enumerate(topics)
    ]
