"""`corematch match`."""

import zipfile
from pathlib import Path
from typing import Any

import click
import numpy as np

from coreMatch_ros.cli.options import FILE, OUTPUT, STREAM_SETTINGS, overwrite_option, settings_options
from coreMatch_ros.config.settings import MatcherSettings, PipelineSettings
from coreMatch_ros.errors import InputError
from coreMatch_ros.imaging.decode import read_image
from coreMatch_ros.imaging.overlay import colour_overlay
from coreMatch_ros.io.checksums import has_checksums
from coreMatch_ros.io.drawing import MAX_HEIGHT, draw_matches, write_picture
from coreMatch_ros.io.files import claim, replacing
from coreMatch_ros.io.stills import StillReader, arguments_for
from coreMatch_ros.matching.matcher import Matcher
from coreMatch_ros.matching.result import Warp


@click.command()
@click.argument("image0", type=FILE)
@click.argument("image1", type=FILE)
@click.option("-o", "--output", type=OUTPUT, default="matches", help="The stem of the files written.  [matches]")
@overwrite_option
@settings_options(PipelineSettings, without=STREAM_SETTINGS)
def command(image0: Path, image1: Path, output: Path, overwrite: bool, settings: dict[str, Any]) -> None:
    """Match two image files, and write the matches, a picture of them, the warp and its overlay.

    These are OUTPUT.npz, OUTPUT.png, OUTPUT_warp.png and OUTPUT_overlay.png.

    The images are of cameras 0 and 1. With --mode mono, both are of camera 0.
    """
    if output.is_dir():
        stem = output / "matches"
    elif output.suffix in (".npz", ".png"):
        stem = output.with_suffix("")
    else:
        stem = output
    arrays, picture = Path(f"{stem}.npz"), Path(f"{stem}.png")
    if picture.resolve() in (image0.resolve(), image1.resolve()):
        raise click.UsageError(f"the picture {picture} would replace an input image")
    if settings.get("engine", "auto") == "auto" and settings.get("precision") != "int8":
        settings["engine"] = "torch"  # one pair never repays another engine's compilation
    parsed = PipelineSettings.parse(settings)
    reader = StillReader(parsed)
    stills = reader.read(image0), reader.read(image1, camera=parsed.cameras - 1)
    original1 = read_image(image1, colour=True)
    suffix = ".png" if original1.dtype in (np.uint8, np.uint16) else ".tiff"  # PNG holds no other type
    warped, overlay = Path(f"{stem}_warp{suffix}"), Path(f"{stem}_overlay.png")

    def is_ours(path: Path) -> bool:
        with_warp = ["valid"] if path in (warped, overlay) else []
        if not (path.is_file() and holds(arrays, "points0", "sigma", "passes", *with_warp)):
            return False
        return path == arrays or has_checksums(path) or has_result_shape(path, arrays, is_warp=bool(with_warp))

    claim([arrays, picture, warped, overlay], overwrite, is_ours, [image0, image1, *reader.files])
    cameras = [still.camera for still in stills]
    if cameras.count(None) == 1:
        click.echo(
            f"Camera {cameras.index(None)} has no calibration, so the other's is not used. "
            "Give both, or --mode mono if camera 0 took both images.",
            err=True,
        )

    warp = Matcher(**parsed.only(MatcherSettings)).warp(**arguments_for(*stills))
    matches, greys = warp.matches, [still.picture.grey for still in stills]
    with replacing(arrays.parent) as unfinished:
        np.savez_compressed(unfinished / arrays.name, **stored_arrays(warp))
        write_picture(unfinished / picture.name, draw_matches(greys[0], greys[1], matches))
        write_picture(unfinished / warped.name, warp.draw(original1))
        write_picture(unfinished / overlay.name, colour_overlay(greys[0], warp.image, warp.valid))
    found = f"{len(matches)} matches, {matches.inliers.sum()} {matches.model.name.lower()} inliers"
    click.echo(f"{found if len(matches) else 'No overlap found'}, in {matches.milliseconds:.0f} ms")
    click.echo(f"Wrote {arrays}, {picture}, {warped} and {overlay}")


def stored_arrays(warp: Warp) -> dict[str, Any]:
    """The fields of the matches, with the pose as far as it is known, and where the warp is valid."""
    matches = warp.matches
    stored = {name: value for name, value in vars(matches).items() if name != "ray_pairs"}
    stored |= {"model": matches.model.name.lower(), "status": matches.status.name.lower(), "valid": warp.valid}
    pose = {"rotation": matches.rotation, "direction": matches.direction}
    return stored | {name: value for name, value in pose.items() if value is not None}


def holds(arrays: Path, *names: str) -> bool:
    if not zipfile.is_zipfile(arrays):
        return False
    with np.load(arrays) as stored:
        return set(names) <= set(stored)


def has_result_shape(path: Path, arrays: Path, is_warp: bool) -> bool:
    """For the images of earlier releases, which recorded no checksums: whether the shape fits the matches."""
    try:
        image = read_image(path, colour=True)
    except InputError:
        return False
    with np.load(arrays) as stored:
        shape0 = stored["valid"].shape if "valid" in stored else None
    if is_warp:
        return image.shape[:2] == shape0
    height, width = image.shape[:2]
    is_wider_than_image0 = shape0 is None or width > shape0[1] * height / shape0[0] + 1  # image 1 is beside it
    return image.ndim == 3 and height <= MAX_HEIGHT and is_wider_than_image0
