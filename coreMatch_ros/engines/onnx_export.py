"""The stages as ONNX graphs: for the engines that compile them, and as files that are checked against torch."""

import inspect
import io
import json
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from coreMatch_ros.engines.base import Engine
from coreMatch_ros.engines.probe import TOLERANCE, disagreement, get_probe_points, probe, probe_views
from coreMatch_ros.engines.runtimes import import_onnxruntime, require
from coreMatch_ros.engines.stage_runner import Describe
from coreMatch_ros.errors import SetupError
from coreMatch_ros.imaging.view import Size, View
from coreMatch_ros.network.model import CoReMatch
from coreMatch_ros.network.semantic import Describer
from coreMatch_ros.network.stages import PER_WINDOW, STAGES

OPSET = 17  # has LayerNormalization and GridSample, and is within TensorRT 10's range
# `select` has no weights, costs little, and sorts more cells than TensorRT's TopK takes: it stays in torch.
EXPORTED_STAGES = tuple(stage for stage in STAGES if stage != "select")
MANIFEST = "manifest.json"
MANIFEST_VERSION = 1
PROBE_OFFSET_PX = 0.5  # patches start this far off, so that a refiner which does nothing is noticed


def input_names(stage: nn.Module) -> list[str]:
    return list(inspect.signature(stage.forward).parameters)


def to_onnx(stage: Any, examples: tuple[Tensor, ...], any_size: bool = False) -> bytes:
    """The graph for inputs shaped like `examples` or, with `any_size`, for every canvas and window count."""
    names = input_names(stage)
    axes = {name: {2: f"{name}_h", 3: f"{name}_w"} for name, x in zip(names, examples, strict=True) if x.ndim == 4}
    axes |= {name: {0: "windows"} for name in names if name in PER_WINDOW}
    axes |= {name: {1: "windows"} for name in names if name == "templates"}
    buffer = io.BytesIO()
    # The tracing exporter takes under a second a stage. It warns of its age, and of shapes that it makes constant.
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        older = "dynamo" not in inspect.signature(torch.onnx.export).parameters
        torch.onnx.export(
            stage,
            tuple(example.clone() for example in examples),
            buffer,  # type: ignore[arg-type]
            input_names=names,
            output_names=list(stage.outputs),
            dynamic_axes=axes if any_size else None,
            opset_version=OPSET,
            **({} if older else {"dynamo": False}),  # type: ignore[arg-type]
        )
    return buffer.getvalue()


class ExportingEngine(Engine):
    """Exports each stage when it first runs, and from then on runs that graph in ONNX Runtime."""

    name = "onnxruntime"

    def __init__(self, network: CoReMatch, precision: str, windows: int) -> None:
        self._runtime = import_onnxruntime()
        require("onnx", "pip install onnx")
        super().__init__(network, torch.device("cpu"), precision)
        self.window_counts = (windows,)
        self.graphs: dict[str, bytes] = {}
        self.sessions: dict[str, Any] = {}

    def run(self, stage: str, *inputs: Tensor, keep: bool = True) -> tuple[Tensor, ...]:
        if stage not in self.sessions:
            self.graphs[stage] = to_onnx(self.stages[stage], inputs)
            options = self._runtime.SessionOptions()
            options.log_severity_level = 3
            self.sessions[stage] = self._runtime.InferenceSession(self.graphs[stage], options, ["CPUExecutionProvider"])
        feed = dict(zip(input_names(self.stages[stage]), (x.contiguous().numpy() for x in inputs), strict=True))
        return tuple(map(torch.from_numpy, self.sessions[stage].run(None, feed)))


def probe_exported_stages(engine: Engine, views: list[View], windows: int, describer: Describe | None) -> np.ndarray:
    """(3, windows, 2) the targets of `probe`, and those that the patch stages find from the first of them."""
    targets = probe(engine, views, windows, describer)
    source, target = (
        engine.run("encode_fine", engine.upload(view.canvas[None, None]), engine.upload(view.statistics))
        for view in views
    )
    (patches,) = engine.run("cut", *source, engine.upload(get_probe_points(views[0], windows)))
    placements = np.dstack([np.tile(np.eye(2), (windows, 1, 1)), targets[0] + PROBE_OFFSET_PX]).astype(np.float32)
    (located,) = engine.run("refine_patches", *target, patches, engine.upload(placements))
    return np.concatenate([targets, engine.download(located)[None, :, :2]])


def file_names() -> list[str]:
    return [*(f"{stage}.onnx" for stage in (*EXPORTED_STAGES, "describe")), MANIFEST]


def export(
    network: CoReMatch,
    folder: Path,
    size: Size,
    windows: int,
    precision: str,
    variant: str,
    describer: Describer | None = None,
) -> float:
    """Returns the median distance from float32 torch in pixels. Nothing is written unless that is small."""
    engine, views, describe = ExportingEngine(network, precision, windows), probe_views(size), None
    if describer is not None:
        engine.stages["describe"] = describer
        describe = partial(engine.run, "describe")
    # The stages are traced on other images than they are checked on, so that none can be baked in.
    probe_exported_stages(engine, probe_views(size, seed=3), windows, describe)
    reference = probe_exported_stages(Engine(network, torch.device("cpu"), "float32"), views, windows, describer)
    distance = disagreement(probe_exported_stages(engine, views, windows, describe), reference)
    if distance > TOLERANCE[precision]:
        raise SetupError(f"the exported stages are {distance:.3f} px from torch, so they were not written")

    def described(tensors: list[Any]) -> dict[str, Any]:
        return {tensor.name: {"shape": tensor.shape, "type": tensor.type} for tensor in tensors}

    stages = {}
    for stage, session in engine.sessions.items():
        (folder / f"{stage}.onnx").write_bytes(engine.graphs[stage])
        stages[stage] = {"inputs": described(session.get_inputs()), "outputs": described(session.get_outputs())}
    facts = {"variant": variant, "size": size, "windows": windows, "precision": precision, "opset": OPSET}
    manifest = {"format_version": MANIFEST_VERSION, **facts, "distance_from_torch_px": distance, "stages": stages}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1))
    return distance
