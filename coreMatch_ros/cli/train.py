"""`corematch train`, and `corematch fetch` for the backbones that M and L are trained on."""

from contextlib import closing
from pathlib import Path
from typing import Any

import click

from coreMatch_ros.cli.options import FOLDER, OUTPUT, SOURCE, overwrite_option
from coreMatch_ros.config.settings import MatcherSettings
from coreMatch_ros.errors import InputError, extra
from coreMatch_ros.io.files import claim, has_keys, replacing
from coreMatch_ros.io.tables import table
from coreMatch_ros.network.dino import BACKBONES, load_backbone
from coreMatch_ros.network.weights import shipped_path
from coreMatch_ros.tools.evaluation.pairs import read_sets
from coreMatch_ros.tools.training.attention_ablation import attention_times
from coreMatch_ros.tools.training.recipe import read_recipe
from coreMatch_ros.tools.training.train_step import ProcessGroup


def parse_adapters(values: tuple[str, ...]) -> dict[str, str]:
    """Maps the variant of each VARIANT[=DIRECTORY] to its backbone directory, or to an empty string for the hub."""
    directories = {variant: directory for variant, _, directory in (value.partition("=") for value in values)}
    if unknown := directories.keys() - BACKBONES.keys():
        raise InputError(f"--adapter {min(unknown)}: expected M or L, optionally followed by =DIRECTORY")
    return {variant: directories[variant] for variant in BACKBONES if variant in directories}


@click.command()
@click.option("-o", "--output", type=OUTPUT, default="training", help="The run's folder.  [training]")
@click.option("--recipe", default="finetune", help="finetune, real, ours, paper or a YAML file.  [finetune]")
@click.option(
    "--variant", type=click.Choice([*"SML", "all"]), default="S", help="all trains S, and then the heads of M and L."
)
@click.option("--head", is_flag=True, help="For M or L: fit its head, in place of training an adapter.")
@click.option(
    "--adapter", "adapters", multiple=True, metavar="M|L[=DIRECTORY]",
    help="Train this variant's adapter together with S. DIRECTORY is a backbone from `corematch fetch`.",
)  # fmt: skip
@click.option("--shots", type=click.IntRange(8), default=1400, help="Views that a head learns from.  [1400]")
@click.option("--head-steps", type=click.IntRange(1), default=1000, help="[1000]")
@click.option("--weights", default="", help="The S to start from.  [the package's]")
@click.option("--backbone", default="", help="For M and L: a folder from `corematch fetch`.")
@click.option(
    "--photos", type=SOURCE, multiple=True, help="A folder or zip of photographs, and of pairs in vis/ and ir/."
)
@click.option(
    "--recording", "recordings", type=SOURCE, multiple=True, help="A bag, video or folder of frames, with no labels."
)
@click.option("--topic", help="The image topic, if the bags have several.")
@click.option("--webcams", type=FOLDER, multiple=True, help="A fixed camera's frames, or a folder for each camera.")
@click.option("--landmarks", type=FOLDER, multiple=True, help="Photographs of one place, or a folder for each place.")
@click.option("--labels", type=OUTPUT, help="The file that caches the real pairs' labels.  [OUTPUT/labels.safetensors]")
@click.option("--label-minutes", type=click.FloatRange(0), default=5.0, help="The timeout of labelling.  [5]")
@click.option("--megadepth", type=FOLDER, help="MegaDepth's root folder.")
@click.option(
    "--validate", "validation", type=SOURCE, multiple=True, help="Real pairs to score, as for `corematch eval`."
)
@click.option("--steps", type=click.IntRange(1), help="The run's length.")
@click.option("--minutes", type=click.FloatRange(0, min_open=True), help="Its length in time, over all resumes.")
@click.option("--checkpoint-seconds", type=click.FloatRange(0), default=30.0, help="[30]")
@click.option("--device", default="auto", help="auto, cpu, cuda or cuda:N.")
@click.option("--compile", "compiled", is_flag=True, help="Use torch.compile, which takes minutes for each phase.")
@click.option("--seed", type=click.IntRange(0), default=0)
@click.option("--time-attention", is_flag=True, help="Only time DAT against per-layer aggregation, by resolution.")
def command(
    output: Path,
    recipe: str,
    photos: tuple[Path, ...],
    recordings: tuple[Path, ...],
    topic: str | None,
    webcams: tuple[Path, ...],
    landmarks: tuple[Path, ...],
    megadepth: Path | None,
    validation: tuple[Path, ...],
    device: str,
    time_attention: bool,
    variant: str,
    head: bool,
    adapters: tuple[str, ...],
    shots: int,
    head_steps: int,
    **options: Any,
) -> None:
    """Train or fine-tune the network. Run it again to resume, and under torchrun for several GPUs."""
    with closing(ProcessGroup(MatcherSettings.parse({"device": device}).device)) as group:
        if time_attention:
            rows = [
                [f"{side}²", f"{dat:.1f}", f"{other:.1f}", f"{other / dat:.1f}x"]
                for side, dat, other in attention_times(group.device)
            ]
            click.echo(table(["Size", "DAT ms", "Per-layer ms", "Ratio"], rows))
            return
        with extra("train"):
            from coreMatch_ros.tools.training.data.source_sampler import Sources
            from coreMatch_ros.tools.training.head.run import train_heads
            from coreMatch_ros.tools.training.trainer import Trainer, TrainingConfig

        if head and variant not in BACKBONES:
            raise InputError("--head needs --variant M or L")
        if head == bool(options["steps"] or options["minutes"]):
            raise InputError(
                "a head's length is --head-steps" if head else "give the run a length, with --steps or --minutes"
            )
        if variant == "all" and options["backbone"]:
            raise InputError("--backbone names one variant's: fit each head apart, with --variant and --head")
        if adapters and variant != "S":
            raise InputError(f"--adapter trains together with S, so it cannot be used with --variant {variant}")
        options["joint_backbones"] = parse_adapters(adapters)
        sources = Sources(photos, recordings, topic, megadepth, webcams, landmarks)
        written, base = [], options["weights"]
        if not head:
            sets = tuple(found for source in validation for found in read_sets(source))
            trained = "S" if variant == "all" else variant
            config = TrainingConfig(output, read_recipe(recipe), sources, trained, validation=sets, **options)
            Trainer(config, group).train()
            written += [output / shipped_path(name).name for name in (trained, *options["joint_backbones"])]
            base = str(written[0])
        if group.is_main_process and (head or variant == "all"):
            backbones = {variant: options["backbone"]} if head else dict.fromkeys(BACKBONES, "")
            written += train_heads(output, backbones, sources, base, group.device, shots, head_steps, options["seed"])
        if group.is_main_process:
            click.echo(f"Wrote {', '.join(map(str, written))}")


@click.command()
@click.argument("variant", type=click.Choice(list(BACKBONES)))
@click.argument("folder", type=OUTPUT)
@click.option("--half", is_flag=True, help="Store it in half precision, at half the size.")
@overwrite_option
def fetch(variant: str, folder: Path, half: bool, overwrite: bool) -> None:
    """Download a variant's DINOv2 backbone into a folder, for a machine that is offline."""
    fetched = has_keys(folder / "config.json", "corematch_variant")  # a DINOv2 that the user has tuned looks the same
    claim([folder / "config.json", folder / "model.safetensors"], overwrite, is_ours=lambda _: fetched)
    backbone = load_backbone(variant)
    backbone.config.corematch_variant = variant
    with replacing(folder) as unfinished:
        (backbone.half() if half else backbone).save_pretrained(unfinished)
    click.echo(f"Wrote {folder}. Copy it to the machine, and set backbone to its path there.")
