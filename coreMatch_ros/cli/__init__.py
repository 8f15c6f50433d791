"""The `corematch` command."""

import logging
from importlib import import_module
from typing import Any

import click

from coreMatch_ros.errors import CoreMatchError

# Each command's module and function.
COMMANDS = {
    "match": ("cli.match", "command"),
    "run": ("cli.run", "command"),
    "odometry": ("cli.odometry", "command"),
    "sfm": ("cli.sfm", "command"),
    "export": ("cli.export", "command"),
    "bench": ("cli.bench", "command"),
    "eval": ("cli.eval", "command"),
    "train": ("cli.train", "command"),
    "fetch": ("cli.train", "fetch"),
    "doctor": ("tools.doctor", "command"),
}


def unavailable(name: str, error: Exception) -> click.Command:
    """Stands in for a command that cannot be loaded, so that the help still leads to the doctor."""

    @click.command(
        name, help="Cannot be loaded: run corematch doctor.", context_settings={"ignore_unknown_options": True}
    )
    @click.argument("arguments", nargs=-1)
    def command(arguments: tuple[str, ...]) -> None:
        raise click.ClickException(f"{name} cannot be loaded: {error}. Run corematch doctor")

    return command


class Commands(click.Group):
    """Loads only the command that runs, and shows the user's mistakes without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, function = COMMANDS[cmd_name]
        try:
            return getattr(import_module(f"coreMatch_ros.{module}"), function)
        except (ImportError, OSError) as error:  # as torch raises for a missing CUDA library
            return unavailable(cmd_name, error)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (CoreMatchError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
def main() -> None:
    """Learned image matching and tracking for robots."""
    logging.basicConfig(format="%(message)s")
