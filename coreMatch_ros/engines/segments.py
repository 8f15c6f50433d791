"""The segments of a pass that pairs and tracked frames share.

A `slot` prefixes the names of one image's tensors, and a `link` those of the flow from one slot to another.
"""

from torch import Tensor

from coreMatch_ros.engines.stage_runner import DeviceFlow, ImageFeatures, PairFeatures, compute_mean_update
from coreMatch_ros.engines.workspace import Workspace

IMAGE_TENSORS = ("image", "fine", "eighth", "sixteenth")
PAIR_TENSORS = ("features0", "features1", "descriptors0", "descriptors1")
STATE_TENSORS = ("hidden", "flow", "logit")


def load_tensors(workspace: Workspace, prefix: str, names: tuple[str, ...]) -> list[Tensor]:
    return [workspace[f"{prefix}.{name}"] for name in names]


def store_tensors(workspace: Workspace, prefix: str, names: tuple[str, ...], tensors: tuple[Tensor, ...]) -> None:
    for name, tensor in zip(names, tensors, strict=True):
        workspace[f"{prefix}.{name}"] = tensor


def load_image(workspace: Workspace, slot: str) -> ImageFeatures:
    image, fine, eighth, sixteenth = load_tensors(workspace, slot, IMAGE_TENSORS)
    return ImageFeatures(image, fine, eighth, sixteenth, workspace[f"{slot}.statistics"])


def load_flow(
    workspace: Workspace, link: str, slots: tuple[str, str], iterations: int = 0, reversible: bool = False
) -> DeviceFlow:
    """It is valid until the link's next pass. Only a `reversible` one has the features for further iterations."""
    images = load_image(workspace, slots[0]), load_image(workspace, slots[1])
    tensors = tuple(load_tensors(workspace, link, PAIR_TENSORS)) if reversible else ()
    pair = PairFeatures(images, tensors[:2], tensors[2:])
    return DeviceFlow(pair, workspace[f"{link}.flow"], workspace[f"{link}.logit"], iterations)


def start_globally(workspace: Workspace, link: str, slots: tuple[str, str]) -> None:
    inputs = (tensor for slot in slots for tensor in load_tensors(workspace, slot, ("eighth", "sixteenth")))
    outputs = workspace.engine.run("condition", *inputs)
    store_tensors(workspace, link, PAIR_TENSORS, outputs)
    store_tensors(workspace, link, STATE_TENSORS, workspace.engine.run("initialise", *outputs[2:]))


def update_flow(workspace: Workspace, link: str, feature_names: tuple[str, ...]) -> None:
    inputs = *(workspace[name] for name in feature_names), *load_tensors(workspace, link, STATE_TENSORS)
    store_tensors(workspace, link, STATE_TENSORS, workspace.engine.run("step", *inputs))


def launch_iterations(
    workspace: Workspace, link: str, iterations: int, convergence_px: float, feature_names: tuple[str, ...] = ()
) -> int:
    """Returns the number of update steps that ran. By default the features are those of `start_globally`."""
    feature_names = feature_names or (f"{link}.features0", f"{link}.features1")
    for step_count in range(1, iterations + 1):
        before = workspace[f"{link}.flow"].clone() if convergence_px and step_count < iterations else None
        workspace.launch(update_flow, link, feature_names)
        if before is not None:
            flow, logit = load_tensors(workspace, link, ("flow", "logit"))
            if compute_mean_update(before, flow, logit) < convergence_px:
                return step_count
    return iterations
