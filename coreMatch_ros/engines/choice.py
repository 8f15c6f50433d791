"""Builds the engine that the settings ask for, or the first that gives the right answer."""

from importlib.util import find_spec

import torch

from coreMatch_ros.engines.base import Engine
from coreMatch_ros.engines.cuda_graphs import CudaGraphEngine
from coreMatch_ros.engines.openvino_cpu import OpenVinoEngine
from coreMatch_ros.engines.probe import PROBE_SIZE, TOLERANCE, disagreement, probe, probe_views
from coreMatch_ros.engines.tensorrt_cuda import TensorRtEngine
from coreMatch_ros.engines.torch_modes import plain_torch
from coreMatch_ros.errors import SetupError
from coreMatch_ros.network.model import CoReMatch

# For each kind of device: the engines and the precisions of each, with the usual fastest first.
ENGINES: dict[str, dict[str, tuple[type[Engine], tuple[str, ...]]]] = {
    "cpu": {"openvino": (OpenVinoEngine, ("int8", "float32")), "torch": (Engine, ("float32", "float16"))},
    "cuda": {"tensorrt": (TensorRtEngine, ("float16", "float32")), "torch": (CudaGraphEngine, ("float16", "float32"))},
}


def find_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        cause = "it finds no GPU or driver" if torch.version.cuda else "it was built without CUDA"
        raise SetupError(f"device {name} was asked for, but torch {torch.__version__} cannot use it: {cause}")
    index = int(name.partition(":")[2] or torch.cuda.current_device())
    if index >= torch.cuda.device_count():
        raise SetupError(f"device {name} was asked for, but torch sees {torch.cuda.device_count()} GPU(s)")
    return torch.device("cuda", index)


def build_engine(network: CoReMatch, device: torch.device, name: str, precision: str) -> Engine:
    if name not in ENGINES[device.type]:
        raise SetupError(f"engine {name} does not run on {device}: use {' or '.join(ENGINES[device.type])}")
    kind, precisions = ENGINES[device.type][name]
    if precision not in ("auto", *precisions):
        raise SetupError(f"engine {name} on {device} has no precision {precision}: use {' or '.join(precisions)}")
    return kind(network, device, kind.choose_precision(precisions) if precision == "auto" else precision)


def choose_engine(network: CoReMatch, device_name: str, name: str, precision: str) -> Engine:
    device = find_device("cpu" if (device_name, name) == ("auto", "openvino") else device_name)
    names = [name]
    if name == "auto":  # a default start must not compile for minutes
        names = [x for x in installed_engines(device, precision) if not ENGINES[device.type][x][0].slow_to_compile]
    if not names:
        raise SetupError(f"no installed engine runs precision {precision} on {device}")
    faults: list[str] = []
    for candidate in names:
        try:
            with plain_torch(device):
                engine = build_engine(network, device, candidate, precision)
                check(engine, network)
        except Exception as error:  # each runtime has its own kinds
            faults.append(f"engine {candidate} cannot be used: {error}")
            continue
        if faults:
            engine.notify("choice", "; ".join(faults))
        return engine
    raise SetupError("; ".join(faults))


def check(engine: Engine, network: CoReMatch) -> None:
    """Raises unless the engine agrees with float32 torch on the CPU."""
    if type(engine) is Engine:  # the reference itself
        return
    views = probe_views()
    reference = probe(Engine(network, torch.device("cpu"), "float32"), views)
    with engine.prepare(PROBE_SIZE, compiling=False):
        distance = disagreement(probe(engine, views), reference)
    if distance > TOLERANCE[engine.precision]:
        raise SetupError(f"{engine} is {distance:.3f} px from float32 torch on the built-in pair")


def installed_engines(device: torch.device, precision: str = "auto") -> list[str]:
    return [
        name
        for name, (_, precisions) in ENGINES[device.type].items()
        if precision in ("auto", *precisions) and find_spec(name) and (name == "torch" or find_spec("onnx"))
    ]
