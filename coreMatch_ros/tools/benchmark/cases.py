"""Runs each case in a process of its own, so that its memory is its own and no other's threads slow it."""

import multiprocessing
import platform
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from coreMatch_ros.config.settings import TrackerSettings
from coreMatch_ros.engines.choice import find_device
from coreMatch_ros.imaging.view import Size
from coreMatch_ros.matching.matcher import Matcher
from coreMatch_ros.tools.benchmark.host_time import GpuPathMatcher, measure_host_rows
from coreMatch_ros.tools.benchmark.inputs import Inputs, load_inputs
from coreMatch_ros.tools.benchmark.library import (
    Row,
    measure_pair_rows,
    measure_stage_rows,
    measure_tracking_rows,
    row,
    time_tracker,
)
from coreMatch_ros.tools.benchmark.timing import PeakMemory, time_calls
from coreMatch_ros.tools.evaluation.methods import find_method
from coreMatch_ros.tools.odometry.klt import KltTracker


@dataclass(frozen=True)
class Case:
    method: str  # corematch, host, node, eloftr, eloftr-graph, or any that `find_method` knows
    source: Size | Path  # of synthetic images, or a sequence
    settings: dict[str, Any]
    seconds: float
    iterations: tuple[int, ...] = ()
    stages: bool = False
    config: str = ""  # the name of the file that the settings are from

    @property
    def matcher_settings(self) -> dict[str, Any]:
        """Unless a config says otherwise, the network works at a synthetic image's own size, as the peers do."""
        own_size = {} if isinstance(self.source, Path) else {"max_pixels": self.source[0] * self.source[1]}
        return own_size | self.settings

    def label(self, engine: object) -> str:
        return f"CoReMatch-{self.settings['variant']}, {engine}" + (f", {self.config} config" if self.config else "")


def describe_machine(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"
    return f"{torch.get_num_threads()} {platform.machine()} threads, torch {torch.__version__}"


def corematch_rows(case: Case, inputs: Inputs) -> Iterator[Row]:
    memory = PeakMemory(find_device(case.settings["device"]))
    matcher = Matcher(**case.matcher_settings)
    for rows in (measure_pair_rows, measure_tracking_rows):
        for iterations in case.iterations:
            matcher.configure(iterations=iterations)
            for found in rows(matcher, inputs, case.seconds):
                peak = {"peak_mb": memory.megabytes()} if found["what"] == "pair" else {}
                yield {"method": case.label(matcher.engine), "iterations": iterations, **found, **peak}
    if case.stages:
        for found in measure_stage_rows(matcher, inputs, case.seconds):
            yield {"method": case.label(matcher.engine), **found}


def host_rows(case: Case, inputs: Inputs) -> Iterator[Row]:
    on_gpu = find_device(case.settings["device"]).type == "cuda"
    matcher = (Matcher if on_gpu else GpuPathMatcher)(**case.matcher_settings)
    for found in measure_host_rows(matcher, inputs, case.seconds):
        yield {"method": case.label(matcher.engine if on_gpu else "a GPU's code path on the CPU"), **found}


def node_rows(case: Case, inputs: Inputs) -> Iterator[Row]:
    from coreMatch_ros.tools.benchmark import through_node

    settings = {**case.matcher_settings, "iterations": case.iterations[0]}
    for found in through_node.node_rows(settings, inputs, case.seconds):
        yield {"method": case.label(settings["engine"]), "iterations": case.iterations[0], **found}


def peer_rows(case: Case, inputs: Inputs) -> Iterator[Row]:
    torch.backends.cudnn.benchmark = True  # peers run at their best, and ours as users get it
    device = find_device(case.settings["device"])
    peer: Any
    if case.method.startswith("eloftr"):
        from coreMatch_ros.tools.benchmark.eloftr import EfficientLoftr

        memory, peer = PeakMemory(device), EfficientLoftr(device)
        if case.method == "eloftr-graph":
            peer.capture(inputs.pairs[0][0].shape)
        name = f"Efficient LoFTR ({peer.how})"
    else:
        memory, peer, name = PeakMemory(device), find_method(case.method, str(device)), case.method.rpartition(":")[2]
    timing = time_calls(lambda number: peer(*inputs.get_pair(number)), case.seconds)
    yield {"method": name, **row("pair", timing, peak_mb=memory.megabytes())}
    if case.method == "klt":
        for camera_count, what in enumerate(("tracked frame", "tracked stereo frame")[: len(inputs.frames[0])], 1):
            timing, _ = time_tracker(KltTracker(inputs.cameras, TrackerSettings()), inputs, camera_count, case.seconds)
            yield {"method": name, **row(what, timing)}


def measure(case: Case) -> list[Row]:
    measure_rows = {"corematch": corematch_rows, "host": host_rows, "node": node_rows}.get(case.method, peer_rows)
    return list(measure_rows(case, load_inputs(case.source)))


def run_case(case: Case) -> list[Row]:
    """A case that fails gives a row that says why."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            rows = pool.submit(measure, case).result()
        except Exception as error:
            rows = [{"method": case.method, "what": f"not run: {type(error).__name__}: {str(error)[:200]}"}]
    size = case.source.resolve().name if isinstance(case.source, Path) else "{}x{}".format(*case.source)
    return [{"size": size, **found} for found in rows]
