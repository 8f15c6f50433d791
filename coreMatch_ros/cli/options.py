"""Options that several commands share."""

import functools
import re
from collections.abc import Callable, Container
from pathlib import Path
from typing import Any

import click

from coreMatch_ros.config.settings import Settings, TrackerSettings
from coreMatch_ros.config.yaml_files import read_config

Command = Callable[..., Any]
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
SOURCE = click.Path(exists=True, path_type=Path)
OUTPUT = click.Path(path_type=Path)


class SizeType(click.ParamType):
    name = "WIDTHxHEIGHT"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[int, int]:
        if not (sides := re.fullmatch(r"\s*(\d{2,4})\s*[xX×]\s*(\d{2,4})\s*", value)):
            self.fail(f"{value!r} is not a size such as 640x480", param, ctx)
        return int(sides[1]), int(sides[2])


SIZE = SizeType()
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace this command's earlier results.")
stride_option = click.option(
    "--stride", "--every", type=click.IntRange(1), default=1, help="Use every n-th frame, or pair of frames.  [1]"
)
# These mean nothing for single images.
STREAM_SETTINGS = (
    *TrackerSettings.model_fields,
    *("sync_tolerance", "time_offset", "sync_queue", "stamp_source", "detect_frozen", "thermal_memory"),
    *("steady_alignment", "load_alignment", "save_alignment", "vins", "vins_rate", "warm_up_width", "warm_up_height"),
)


def recording_options(command: Command) -> Command:
    """Adds the options that say what to read of a bag or a folder."""
    rate = click.FloatRange(0.001, 10000)
    for option in (
        click.option("--fps", type=rate, default=30, help="Of a folder whose names are not times.  [30]"),
        click.option("--imu", help="The bag's IMU topic, if it has several."),
        click.option("--image1", help="The bag's topic for camera 1."),
        click.option("--image0", help="The bag's topic for camera 0."),
    ):
        command = option(command)
    return command


def named_topics(image0: str | None, image1: str | None) -> list[str]:
    if image1 and not image0:
        raise click.UsageError("--image1 needs --image0")
    return [topic for topic in (image0, image1) if topic]


def settings_options(
    *groups: type[Settings], without: Container[str] = (), **defaults: Any
) -> Callable[[Command], Command]:
    """Adds --config and an option for each setting. The command gets `settings`, a dict of those that were given."""
    described = {name: info for group in groups for name, info in group.describe().items() if name not in without}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_settings(config: Path | None, **arguments: Any) -> Any:
            from_file = {name: x for name, x in (read_config(config) if config else {}).items() if name in described}
            typed = {name: value for name in described if (value := arguments.pop(name)) is not None}
            return command(settings={**defaults, **from_file, **typed}, **arguments)

        for name, info in reversed(described.items()):
            default = defaults.get(name, info.default)
            text = f"{info.description} [{info.allowed}; default {default if default != '' else 'none'}]"
            click.option(f"--{name.replace('_', '-')}", name, type=info.kind, help=text)(with_settings)
        return click.option("--config", type=FILE, help="The node's parameter file. Options override it.")(
            with_settings
        )

    return decorate
