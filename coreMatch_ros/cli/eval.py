"""`corematch eval`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from coreMatch_ros.cli.options import OUTPUT, SOURCE, overwrite_option, settings_options
from coreMatch_ros.config.settings import MatcherSettings
from coreMatch_ros.errors import extra
from coreMatch_ros.io.checksums import record_checksums
from coreMatch_ros.io.files import claim, has_keys
from coreMatch_ros.tools.evaluation.contestants import ABLATIONS, contestants
from coreMatch_ros.tools.evaluation.methods import OURS, find_method
from coreMatch_ros.tools.evaluation.pairs import read_sets


@click.command()
@click.argument("sources", type=SOURCE, nargs=-1, required=True)
@click.option("-o", "--output", type=OUTPUT, default="evaluation", help="A folder for the results.  [evaluation]")
@click.option(
    "-m", "--method", "methods", multiple=True, default=["corematch"],
    help="corematch, or its pose, find or warp; sift, orb, klt, xfeat, lightglue or FILE.py:FUNCTION. "
    "May be repeated.  [corematch]",
)  # fmt: skip
@click.option("--ablate", type=click.Choice(list(ABLATIONS)), help="Score CoReMatch at each value of one setting.")
@click.option("--every", type=click.IntRange(1), default=1, help="Score every n-th pair.")
@click.option(
    "--image-pixels", type=click.IntRange(160 * 128, 2048 * 2048),
    help="The area that every method gets the images at, and that errors are measured at.  [max_pixels]",
)  # fmt: skip
@overwrite_option
@settings_options(MatcherSettings)
def command(
    sources: tuple[Path, ...],
    output: Path,
    methods: tuple[str, ...],
    ablate: str | None,
    every: int,
    image_pixels: int | None,
    overwrite: bool,
    settings: dict[str, Any],
) -> None:
    """Score matchers on sets of pairs with ground truth. Run it again to resume.

    A source is MegaDepth-1500, ScanNet-1500, HPatches, a folder with a pairs.json, or a folder of such folders.
    """
    with extra("eval"):
        from coreMatch_ros.tools.evaluation.report import score_table, write_report
        from coreMatch_ros.tools.evaluation.runner import score_all

    MatcherSettings.parse(settings)
    for method in set(methods) - set(OURS):
        find_method(method)
    sets = [replace(found, pairs=found.pairs[::every]) for source in sources for found in read_sets(source)]
    scored = has_keys(output / "results.json", "set", "method") and (output / "progress.sqlite").exists()
    outputs = [output / name for name in ("results.json", "table.md", "curves.png")]
    claim(outputs, overwrite, is_ours=lambda _: scored)
    scores = list(score_all(contestants(methods, ablate, settings), sets, output / "progress.sqlite", image_pixels))
    write_report(output, scores)
    record_checksums(outputs)
    click.echo(f"{score_table(scores)}Wrote {output}")
