"""`corematch sfm`."""

from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from coreMatch_ros.cli.options import FILE, FOLDER, OUTPUT, STREAM_SETTINGS, overwrite_option, settings_options
from coreMatch_ros.config.settings import MAX_MATCHES, MatcherSettings, PipelineSettings
from coreMatch_ros.errors import InputError, extra
from coreMatch_ros.io.disk_space import require_free_space
from coreMatch_ros.io.files import claim, image_files, replacing
from coreMatch_ros.io.stills import StillReader
from coreMatch_ros.matching.matcher import Matcher
from coreMatch_ros.tools.sfm.keypoints import keypoints

WRITTEN = {"colmap": ("database.db",), "hloc": ("features.h5", "matches.h5", "pairs.txt")}


@click.command()
@click.argument("folder", type=FOLDER)
@click.option("-o", "--output", type=OUTPUT, default="sfm", help="A folder for the results.  [sfm]")
@click.option("--format", "layout", type=click.Choice(list(WRITTEN)), default="colmap", help="[colmap]")
@click.option("--pairs", "pair_list", type=FILE, help="Two image names to a line.  [every pair]")
@click.option("--neighbours", type=click.IntRange(1), help="Match each image with this many that follow it.")
@click.option(
    "--anchors",
    type=click.IntRange(32, MAX_MATCHES),
    default=640,
    help="Points of each image to find in the others.  [640]",
)
@overwrite_option
@settings_options(PipelineSettings, without=(*STREAM_SETTINGS, "mode"))
def command(
    folder: Path,
    output: Path,
    layout: str,
    pair_list: Path | None,
    neighbours: int | None,
    anchors: int,
    overwrite: bool,
    settings: dict[str, Any],
) -> None:
    """Match a folder of images, and write a COLMAP database or hloc's files.

    Camera 0's mask, rotation and calibration hold for all the images.
    """
    with extra("sfm"):
        from coreMatch_ros.tools.sfm import formats

    files = image_files(folder, recursive=True)
    names = [file.relative_to(folder).as_posix() for file in files]
    for name in names:
        if len(name.split()) > 1:
            raise InputError(f"{name!r} has a space in its name, which the pair lists of COLMAP and hloc cannot hold")
    if len(files) < 2:
        raise InputError(f"{folder} has only one image")
    pairs = formats.read_pairs(pair_list, names) if pair_list else formats.all_pairs(len(files), neighbours)
    if unused := [name for name in ("mask1", "rotation1", "calibration1") if settings.pop(name, None)]:
        click.echo(f"All the images count as camera 0's, so these do not apply: {', '.join(unused)}", err=True)
    parsed = PipelineSettings.parse({**settings, "mode": "mono"})
    reader, paths = StillReader(parsed), [output / name for name in WRITTEN[layout]]
    claim(paths, overwrite, formats.written_by_sfm, [*filter(None, [pair_list]), *reader.files])
    require_free_space(output, formats.MIN_OUTPUT_BYTES)
    if layout == "hloc" and (commented := [names[first] for first, _ in pairs if names[first].startswith("#")]):
        click.echo(
            f"Warning: COLMAP reads a line of pairs.txt that starts with # as a comment, so hloc's reconstruction will "
            f"not verify the pairs of {commented[0]}. Rename the images, or use --format colmap.",
            err=True,
        )
    cameras = [reader.read(file).camera for file in tqdm(files, "checking", disable=None)]
    if layout == "colmap":
        formats.check_for_colmap(files, cameras)

    found, matches = keypoints(Matcher(**parsed.only(MatcherSettings)), reader, files, pairs, anchors)
    if not any(len(pair.rows) for pair in matches.values()):
        raise InputError(f"no pair of the images in {folder} overlaps, so nothing was written")
    require_free_space(output, formats.estimate_output_bytes(found, matches))  # COLMAP aborts if a worker cannot write
    # COLMAP's mapper modifies the database, which its application ID identifies instead.
    with replacing(output, with_checksums=layout != "colmap") as unfinished:
        if layout == "colmap":
            formats.write_colmap(unfinished / "database.db", folder, names, found, matches, cameras[0])
            for suffix in ("-wal", "-shm"):  # SQLite would apply the previous database's log to the new one
                (output / f"database.db{suffix}").unlink(missing_ok=True)
        else:
            formats.write_hloc(unfinished, names, found, matches)
    total = sum(len(image.points) for image in found)
    click.echo(f"Wrote {total} keypoints of {len(files)} images, in {len(pairs)} pairs, to {output}")
