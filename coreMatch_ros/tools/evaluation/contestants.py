"""What gets scored: a method with its settings, under a label."""

import hashlib
import json
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from coreMatch_ros.config.settings import MatcherSettings
from coreMatch_ros.engines.choice import find_device
from coreMatch_ros.matching.matcher import Matcher
from coreMatch_ros.tools.evaluation.methods import OURS, Method, find_method

# The paper's inference ablations. Each looks once, so that further passes do not hide the difference.
ABLATIONS: dict[str, dict[str, dict[str, Any]]] = {
    "iterations": {f"{count} iterations": {"iterations": count} for count in range(4)},
    "ratio": {f"top {share}%": {"top_k_ratio": share / 100, "max_matches": 8192} for share in (10, 20, 35, 50)},
    "selection": {name: {"selection": name} for name in ("top1", "mutual")},
    "resolution": {f"{side}²": {"max_pixels": side**2} for side in (448, 512, 640, 1024, 1152)},
    "matches": {f"{count} matches": {"max_matches": count} for count in (64, 128, 256, 512, 1024, 1680)},
}


@dataclass(frozen=True)
class Contestant:
    label: str
    method: str
    settings: dict[str, Any]  # those that were given

    def complete(self, defaults: dict[str, Any]) -> MatcherSettings:
        return MatcherSettings.parse({**defaults, **self.settings})

    def build(self, settings: MatcherSettings) -> Method:
        if self.method not in OURS:
            return find_method(self.method, str(find_device(settings.device)))
        return configured_matcher(settings).match

    def fingerprint(self, settings: MatcherSettings, image_pixels: int) -> str:
        """Changes with anything that could change a result, so that a resumed run never mixes two."""
        package = Path(__file__).parents[2]
        files = [*sorted(package.rglob("*.py")), *sorted(package.rglob("*.safetensors"))]
        files += [Path(name).expanduser() for name in (settings.weights, self.method.rpartition(":")[0]) if name]
        relevant = settings.model_dump() if self.method in OURS else None
        digest = hashlib.sha256(json.dumps([self.method, relevant, image_pixels]).encode())
        for file in filter(Path.is_file, files):
            digest.update(file.read_bytes())
        return digest.hexdigest()[:16]


def configured_matcher(settings: MatcherSettings) -> Matcher:
    fixed = {name: getattr(settings, name) for name, info in settings.describe().items() if not info.live}
    matcher = matcher_with(tuple(fixed.items()))
    matcher.configure(**settings.model_dump())
    return matcher


@lru_cache(maxsize=1)
def matcher_with(fixed: tuple[tuple[str, Any], ...]) -> Matcher:
    return Matcher(**dict(fixed))


def contestants(methods: tuple[str, ...], ablation: str | None, settings: dict[str, Any]) -> list[Contestant]:
    chosen = []
    for method in methods:
        if method == "corematch" and ablation:
            variants = ABLATIONS[ablation].items()
            chosen += [Contestant(label, method, {"max_passes": 1, **settings, **more}) for label, more in variants]
        else:
            chosen.append(Contestant(method.rpartition(":")[2], method, settings))
    return chosen
