"""`corematch export`."""

from pathlib import Path

import click

from coreMatch_ros.cli.options import OUTPUT, SIZE, overwrite_option
from coreMatch_ros.config.settings import MAX_MATCHES
from coreMatch_ros.engines.onnx_export import MANIFEST, export, file_names
from coreMatch_ros.errors import InputError
from coreMatch_ros.imaging.view import SIDE_MULTIPLE
from coreMatch_ros.io.files import claim, has_keys, replacing
from coreMatch_ros.network.weights import load_describer, load_network

MAX_SIDE = 2048


@click.command()
@click.argument("folder", type=OUTPUT)
@click.option("--size", type=SIZE, default="640x480", help="The canvas, in multiples of 32.  [640x480]")
@click.option("--windows", type=click.IntRange(1, MAX_MATCHES), default=512, help="Windows for refine.  [512]")
@click.option("--precision", type=click.Choice(["float32", "float16"]), default="float32", help="Of the layers.")
@click.option("--variant", type=click.Choice(["S", "M", "L"]), default="S")
@click.option("--weights", default="", help="A weight file to use in place of the one in the package.")
@click.option("--backbone", default="", help="For M and L: a folder from `corematch fetch`.")
@overwrite_option
def command(
    folder: Path,
    size: tuple[int, int],
    windows: int,
    precision: str,
    variant: str,
    weights: str,
    backbone: str,
    overwrite: bool,
) -> None:
    """Write the network's stages as ONNX files with static shapes, checked against torch in pixels."""
    if any(side % SIDE_MULTIPLE or not 2 * SIDE_MULTIPLE <= side <= MAX_SIDE for side in size):
        raise InputError(f"each side must be a multiple of {SIDE_MULTIPLE} from {2 * SIDE_MULTIPLE} to {MAX_SIDE}")
    exported = has_keys(folder / MANIFEST, "distance_from_torch_px", "stages")
    claim([folder / name for name in file_names()], overwrite, is_ours=lambda path: exported and path.is_file())
    with replacing(folder) as unfinished:
        network, describer = load_network(variant, weights, backbone), load_describer(variant, weights, backbone)
        distance = export(network, unfinished, size, windows, precision, variant, describer)
    click.echo(f"Wrote {folder}. On two different images, ONNX Runtime is a median {distance:.5f} px from torch.")
