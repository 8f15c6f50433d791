"""Single images, with the mask, rotation and calibration that the node's settings give their camera."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from coreMatch_ros.config.settings import PipelineSettings
from coreMatch_ros.errors import InputError
from coreMatch_ros.geometry.camera import Camera
from coreMatch_ros.imaging.decode import read_image
from coreMatch_ros.imaging.view import Picture
from coreMatch_ros.matching.matcher import Matcher
from coreMatch_ros.matching.result import Matches
from coreMatch_ros.pipeline.inputs import camera_inputs


@dataclass(frozen=True)
class Still:
    picture: Picture
    camera: Camera | None


class StillReader:
    def __init__(self, settings: PipelineSettings) -> None:
        self._inputs, self._rotations = camera_inputs(settings), (settings.rotation0, settings.rotation1)
        named = settings.mask0, settings.mask1, settings.calibration, settings.calibration1
        self.files = [Path(name).expanduser() for name in named if name]  # that it reads beside the images

    def read(self, path: Path, camera: int = 0) -> Still:
        """A mask or a calibration that does not fit the image is refused."""
        source, image = self._inputs[camera], read_image(path)
        try:
            return Still(Picture.of(image, source.mask, self._rotations[camera]), source.camera(image))
        except InputError as error:
            raise InputError(f"{path}: {error}") from error


def match_stills(matcher: Matcher, first: Still, second: Still) -> Matches:
    return matcher.match(**arguments_for(first, second))


def arguments_for(first: Still, second: Still) -> dict[str, Any]:
    """Those of `Matcher.match` and `Matcher.warp`."""
    return {
        "image0": first.picture.grey,
        "image1": second.picture.grey,
        "masks": (first.picture.mask, second.picture.mask),
        "cameras": (first.camera, second.camera),
        "rotations": (90 * first.picture.quarter_turns, 90 * second.picture.quarter_turns),
    }
