"""The segments of a tracked frame. `queries` has the columns of `network.track_stages`, and then MIN_CONFIDENCE."""

import torch
import torch.nn.functional as F
from torch import Tensor

from coreMatch_ros.engines import stage_runner
from coreMatch_ros.engines.canvas import draw_resized_canvas
from coreMatch_ros.engines.segments import IMAGE_TENSORS, STATE_TENSORS, load_flow, load_tensors, store_tensors
from coreMatch_ros.engines.stage_runner import StageRunner
from coreMatch_ros.engines.workspace import Workspace
from coreMatch_ros.imaging.view import Resizing
from coreMatch_ros.network.track_stages import AFFINE, IS_KNOWN, QUERY_WIDTH, SOURCE, TARGET, VARIANCE

TEMPORAL, STEREO = "temporal", "stereo"  # the links
MIN_CONFIDENCE = slice(QUERY_WIDTH, QUERY_WIDTH + 1)  # over which the network's target replaces TARGET
NOISE_SAMPLE_COUNT = 4096
MAX_CLEANED_AREA_RATIO = 4  # of an image to its working size. In a larger one, hot pixels are removed after resizing


def sample_noise(grey: Tensor) -> Tensor:
    """(S,) mixed second differences of (H, W) uint8, whose deviation is twice that of white noise.

    They span two pixels, as demosaicing and compression make neighbours share their noise.
    """
    stride = max(4, round((grey.numel() / NOISE_SAMPLE_COUNT) ** 0.5))
    top, bottom = grey[:-2:stride], grey[2::stride]
    left = top[:, :-2:stride].float() - bottom[:, :-2:stride]
    return (left - top[:, 2::stride] + bottom[:, 2::stride]).flatten()


def prepare_frame(workspace: Workspace, slot: str, source_name: str, resizing: Resizing) -> None:
    engine, grey = workspace.engine, workspace[source_name]
    workspace[f"{slot}.noise"] = sample_noise(grey)
    if grey.numel() > MAX_CLEANED_AREA_RATIO * resizing.size[0] * resizing.size[1]:
        canvas, statistics = draw_resized_canvas(engine, grey, resizing)
        (canvas,) = engine.run("remove_hot_pixels", canvas)
    else:
        (cleaned,) = engine.run("remove_hot_pixels", grey[None, None])
        canvas, statistics = draw_resized_canvas(engine, cleaned[0, 0], resizing)
    (planes,) = engine.run("make_planes", canvas)
    store_tensors(workspace, slot, ("canvas", "statistics", "planes"), (canvas, statistics, planes))


def analyse_frame(workspace: Workspace, slot: str, names: tuple[str, ...]) -> None:
    """Computes any of corners, faint_corners and texture."""
    image, smooth = workspace[f"{slot}.planes"].split(1)
    steps = {
        "corners": ("detect_corners", image),
        "faint_corners": ("detect_corners", smooth),
        "texture": ("measure_texture", smooth),
    }
    for name in names:
        (workspace[f"{slot}.{name}"],) = workspace.engine.run(*steps[name])


def encode_frame(workspace: Workspace, slot: str) -> None:
    inputs = load_tensors(workspace, slot, ("canvas", "statistics"))
    store_tensors(workspace, slot, IMAGE_TENSORS, workspace.engine.run("encode", *inputs))


def condition_frame(workspace: Workspace, slot: str) -> None:
    inputs = load_tensors(workspace, slot, ("eighth", "sixteenth"))
    (workspace[f"{slot}.alone"],) = workspace.engine.run("condition_alone", *inputs)


def start_from_prior(workspace: Workspace, link: str) -> None:
    """The stereo link's prior is its own flow in the previous frame."""
    prior = workspace["prior"] if link == TEMPORAL else F.avg_pool2d(workspace[f"{link}.flow"], 2).contiguous()
    store_tensors(workspace, link, STATE_TENSORS, workspace.engine.run("from_prior", prior))


def measure_tracks(workspace: Workspace, slots: tuple[str, str], queries: Tensor) -> None:
    templates_name = f"templates{len(queries)}"
    inputs = *(workspace[f"{slot}.planes"] for slot in slots), workspace[templates_name], queries
    workspace[templates_name], workspace["measurements"] = workspace.engine.run("measure_tracks", *inputs)


def get_queries(workspace: Workspace, count: int) -> Tensor:
    return workspace["queries"][:count, :QUERY_WIDTH]


def align_tracks(workspace: Workspace, slots: tuple[str, str], count: int) -> None:
    measure_tracks(workspace, slots, get_queries(workspace, count))


def refine_tracks(workspace: Workspace, slots: tuple[str, str], count: int) -> None:
    """The network's targets replace the known ones where it is confident. Then the templates are aligned."""
    queries = workspace["queries"][:count]
    flow = load_flow(workspace, TEMPORAL, slots)
    rows = StageRunner(workspace.engine).refine_points(flow, queries[:, SOURCE]).nan_to_num()
    confidence, error = rows[:, stage_runner.CONFIDENCE, None], rows[:, stage_runner.ERROR, None]
    is_confident = confidence > queries[:, MIN_CONFIDENCE]
    is_replaced = is_confident | (queries[:, IS_KNOWN] == 0)
    columns = [
        queries[:, SOURCE],
        torch.where(is_replaced, rows[:, stage_runner.TARGET], queries[:, TARGET]),
        torch.maximum(queries[:, IS_KNOWN], is_confident),
        (queries[:, VARIANCE].sqrt() + is_replaced * error).square(),  # see `tracking.templates`
        queries[:, VARIANCE.stop : QUERY_WIDTH],
    ]
    workspace["temporal.rows"] = rows
    measure_tracks(workspace, slots, torch.cat(columns, 1))


def fit_neighbour_motion(workspace: Workspace, count: int) -> None:
    (workspace["motion"],) = workspace.engine.run("fit_local_motion", get_queries(workspace, count))


def align_stereo(workspace: Workspace, slots: tuple[str, str], count: int) -> None:
    planes = (workspace[f"{slot}.planes"] for slot in slots)
    (workspace["stereo.aligned"],) = workspace.engine.run("align_pair", *planes, get_queries(workspace, count))


def refine_stereo(workspace: Workspace, slots: tuple[str, str], count: int, points_name: str, scored: bool) -> None:
    """Finds the points in the first two columns of `points_name` in camera 1."""
    flow = load_flow(workspace, STEREO, slots)
    rows = StageRunner(workspace.engine).refine_points(flow, workspace[points_name][:count, :2]).nan_to_num()
    workspace["stereo.rows"] = rows
    if scored:
        queries = workspace["queries"][:count]
        is_known = (rows[:, stage_runner.CONFIDENCE, None] > queries[:, MIN_CONFIDENCE]).float()
        pairs = torch.cat([rows[:, : TARGET.stop], is_known, queries[:, IS_KNOWN.stop : QUERY_WIDTH]], 1)
        (motion,) = workspace.engine.run("fit_local_motion", pairs)
        pairs = torch.cat([pairs[:, : AFFINE.start], motion[:, 2:], pairs[:, AFFINE.stop :]], 1)
        planes = (workspace[f"{slot}.planes"][:1] for slot in slots)
        (workspace["stereo.scores"],) = workspace.engine.run("score_pairs", *planes, pairs)
