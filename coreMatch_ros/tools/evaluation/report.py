"""Writes an evaluation as a table, JSON, error curves and pictures of the worst pairs."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from coreMatch_ros.io.drawing import caption, draw_pairs, write_picture
from coreMatch_ros.io.tables import table
from coreMatch_ros.tools.evaluation.pairs import LIMITS, UNITS
from coreMatch_ros.tools.evaluation.runner import Score
from coreMatch_ros.tools.evaluation.scoring import load

WORST = 3


def summary(score: Score) -> dict[str, Any]:
    def mean(name: str) -> float | None:
        values = [record[name] for record in score.records if name in record]
        return round(float(np.mean(values)), 3) if values else None

    return {
        "method": score.contestant.label,
        "settings": score.contestant.settings,
        "set": score.pair_set.name,
        "limits": LIMITS[score.pair_set.kind],
        "auc": score.aucs,
        "within": score.within,
        "figures": score.figures,
        "median_ms": round(float(np.median([record["milliseconds"] for record in score.records])), 1),
        **{name: mean(name) for name in ("matches", "passes", "mean_error", "mean_sigma")},
        "pairs": [
            {"files": list(map(str, pair.files)), "error": error if np.isfinite(error) else None}
            for pair, error in zip(score.pair_set.pairs, score.errors, strict=True)
        ],
    }


def score_table(scores: list[Score]) -> str:
    rows = []
    for score in sorted(scores, key=lambda score: score.pair_set.name):
        facts, kind = summary(score), score.pair_set.kind
        sigma = f"sigma {facts['mean_sigma']:.2f}, error {facts['mean_error']:.2f}" if facts["mean_sigma"] else ""
        limits = " / ".join(map(str, LIMITS[kind])) + UNITS[kind]
        aucs = " / ".join(map(str, score.aucs))
        name = f"{score.pair_set.name} ({len(score.records)})"
        rows.append(
            [
                name,
                facts["method"],
                limits,
                aucs,
                f"{score.within}%",
                round(facts["matches"]),
                f"{facts['passes']:.1f}",
                facts["median_ms"],
                sigma or ", ".join(f"{value:.2f} {name}" for name, value in score.figures.items()).replace(" %", "%"),
            ]
        )
    columns = ["Set (pairs)", "Method", "AUC at", "AUC", "Under the first", "Matches", "Passes", "Median ms", "Also"]
    return table(columns, rows)


def plot_curves(path: Path, scores: list[Score]) -> None:
    names = list(dict.fromkeys(score.pair_set.name for score in scores))
    columns = min(3, len(names))
    rows = -(-len(names) // columns)
    figure = Figure(figsize=(4.5 * columns, 3.2 * rows), layout="constrained")
    axes = {name: figure.add_subplot(rows, columns, index) for index, name in enumerate(names, 1)}
    for score in scores:
        kind, panel = score.pair_set.kind, axes[score.pair_set.name]
        limits = np.linspace(0, LIMITS[kind][-1], 400)
        panel.plot(limits, (np.array(score.errors) < limits[:, None]).mean(1), label=score.contestant.label)
        panel.set(xlabel=f"error ({UNITS[kind].strip()})", ylabel="share of pairs", ylim=(0, 1.02))
        panel.set_title(score.pair_set.name, parse_math=False)
        panel.legend()
    figure.savefig(path, dpi=100)


def draw_worst(folder: Path, score: Score) -> None:
    folder.mkdir(exist_ok=True)
    for rank, index in enumerate(np.argsort(score.errors)[::-1][:WORST], 1):
        pair, record = score.pair_set.pairs[index], score.records[index]
        points = np.reshape(record["points"], (-1, 4))
        images = load(pair, score.pair_set.protocol, score.image_pixels).images
        picture = draw_pairs(images, points[:, :2], points[:, 2:], np.ones(len(points), bool))
        text = f"{pair.files[0].name}, {pair.files[1].name}: error {record['error']:.1f}, {record['matches']} matches"
        name = re.sub(r"[^\w-]+", "_", f"{score.pair_set.name}-{score.contestant.label}-{rank}")
        write_picture(folder / f"{name}.jpg", caption(picture, text))


def write_report(folder: Path, scores: list[Score]) -> None:
    (folder / "table.md").write_text(score_table(scores), "utf-8")
    (folder / "results.json").write_text(json.dumps([summary(score) for score in scores], indent=1))
    plot_curves(folder / "curves.png", scores)
    for score in scores:
        draw_worst(folder / "worst", score)
