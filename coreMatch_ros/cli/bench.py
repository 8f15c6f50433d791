"""`corematch bench`."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from coreMatch_ros.cli.options import FILE, FOLDER, OUTPUT, SIZE, overwrite_option
from coreMatch_ros.config.settings import MatcherSettings
from coreMatch_ros.config.yaml_files import read_config
from coreMatch_ros.engines.choice import find_device, installed_engines
from coreMatch_ros.errors import InputError, extra
from coreMatch_ros.imaging.view import SIDE_MULTIPLE
from coreMatch_ros.io.files import claim, has_keys, replacing
from coreMatch_ros.io.tables import table

SIZES = ("320x256", "640x480", "640x640", "896x896", "1152x1152")
COLUMNS = {
    "size": "Size",
    "method": "Method",
    "what": "What",
    "iterations": "Iterations",
    "median_ms": "Median ms",
    "mean_ms": "Mean ms",
    "p99_ms": "99% ms",
    "efforts": "Efforts",
    "calls": "Calls",
    "host_ms": "Host ms",
    "uploads": "Uploads",
    "downloads": "Downloads",
    "launches": "Launches",
    "peak_mb": "Peak MB",
    "gpu_operations": "GPU operations",
    "gpu_mb": "GPU MB moved",
    "gflop": "GFLOP",
    "floor_ms": "Floor ms",
}


@click.command()
@click.option("-o", "--output", type=OUTPUT, help="Also write the rows to this JSON file.")
@click.option("--size", "sizes", type=SIZE, multiple=True, help=f"Of synthetic images.  [{', '.join(SIZES)}]")
@click.option("--sequence", "sequences", type=FOLDER, multiple=True, help="Time the frames of a real sequence.")
@click.option("--iterations", type=click.IntRange(0, 8), multiple=True, default=(1, 2, 3), help="[1, 2, 3]")
@click.option("--variant", "variants", type=click.Choice(list("SML")), multiple=True, default=["S"], help="[S]")
@click.option("--engine", "engines", multiple=True, help="[all that are installed]")
@click.option("--precision", default="auto", help="[each engine's fastest]")
@click.option("--device", default="auto", help="auto, cpu, cuda or cuda:N.")
@click.option(
    "--peer", "peers", multiple=True, default=("eloftr", "sift", "klt"),
    help="eloftr, xfeat, lightglue, sift, orb, klt, FILE.py:FUNCTION or none.  [eloftr, sift, klt]",
)  # fmt: skip
@click.option("--config", "configs", type=FILE, multiple=True, help="Also time the settings in this parameter file.")
@click.option("--stages/--no-stages", default=True, help="Time each stage, beside its floor.  [stages]")
@click.option("--host/--no-host", default=True, help="Report the host's time and transfers on a GPU's path.  [host]")
@click.option("--node", is_flag=True, help="Also time the node over DDS. It needs ROS 2 and the built package.")
@click.option("--seconds", type=click.FloatRange(0), default=3.0, help="Least time spent on each row.  [3]")
@overwrite_option
def command(
    output: Path | None,
    sizes: tuple[tuple[int, int], ...],
    sequences: tuple[Path, ...],
    iterations: tuple[int, ...],
    variants: tuple[str, ...],
    engines: tuple[str, ...],
    precision: str,
    device: str,
    peers: tuple[str, ...],
    configs: tuple[Path, ...],
    stages: bool,
    host: bool,
    node: bool,
    seconds: float,
    overwrite: bool,
) -> None:
    """Time CoReMatch and its peers side by side. Options that take a list may be repeated."""
    with extra("bench"):
        from coreMatch_ros.tools.benchmark.cases import Case, describe_machine, run_case

    if any(side % SIDE_MULTIPLE for size in sizes for side in size):
        raise InputError(f"each side must be a multiple of {SIDE_MULTIPLE}, so that every method works at that size")
    if node and not find_spec("corematch_msgs"):
        raise InputError("--node needs ROS 2 and the built package")
    if output:
        claim([output], overwrite, is_ours=lambda path: has_keys(path, "machine", "rows"))
    found = find_device(MatcherSettings.parse({"device": device}).device)
    ours = [
        {"variant": variant, "engine": engine, "device": device, "precision": precision}
        for variant in variants
        for engine in engines or installed_engines(found, precision)
    ]
    for settings in ours:
        MatcherSettings.parse(settings)
    others = [peer for peer in peers if peer != "none"]
    if "eloftr" in peers and found.type == "cuda":
        others.append("eloftr-graph")
    configured = {path.stem: matcher_settings_in(path) for path in configs}

    cases = []
    sources: list[Any] = [*sizes, *sequences] or [SIZE.convert(size, None, None) for size in SIZES]
    for size in sources:
        for method in ("corematch", "node") if node else ("corematch",):
            for settings in ours:
                cases.append(Case(method, size, settings, seconds, iterations, stages))
                for name, config in configured.items():
                    own_iterations = (MatcherSettings.parse(config).iterations,)
                    cases.append(Case(method, size, config | settings, seconds, own_iterations, config=name))
        if host and (found.type == "cuda" or sizes or sequences or size == (640, 480)):  # a CPU is slow on this path
            cases.append(Case("host", size, ours[-1] | {"variant": "S"}, seconds))
        cases += [Case(peer, size, {"device": device}, seconds) for peer in others]

    machine, rows, failed = describe_machine(found), [], False
    replaces = output and output.exists()
    for case in tqdm(cases, unit="case", disable=None):
        rows += run_case(case)
        failed = any(row["method"] in ("corematch", "host", "node") for row in rows)  # a case that ran is named in full
        if output and (not replaces or (case is cases[-1] and not failed)):
            with replacing(output.parent) as unfinished:
                (unfinished / output.name).write_text(json.dumps({"machine": machine, "rows": rows}, indent=1))
    click.echo(f"{machine}\n\n{table(list(COLUMNS.values()), [[row.get(key, '') for key in COLUMNS] for row in rows])}")
    if failed:
        raise click.ClickException("some of CoReMatch's own cases did not run: see the table")


def matcher_settings_in(config: Path) -> dict[str, Any]:
    return {name: value for name, value in read_config(config).items() if name in MatcherSettings.model_fields}
