"""Writes the table at the end of docs/parameters.md from the settings."""

from pathlib import Path

from coreMatch_ros.config.settings import PipelineSettings, SettingInfo

HEAD = "| Name | Default | Allowed | Live | Meaning |\n|---|---|---|---|---|\n"


def row(info: SettingInfo) -> str:
    default = str(info.default).lower() if info.kind is bool else info.default
    shown = f"`{default}`" if default != "" else ""
    return f"| `{info.name}` | {shown} | {info.allowed} | {'yes' if info.live else ''} | {info.description} |\n"


page = Path(__file__).parents[1] / "docs" / "parameters.md"
rows = "".join(row(info) for info in PipelineSettings.describe().values())
page.write_text(page.read_text().partition(HEAD)[0] + HEAD + rows)
