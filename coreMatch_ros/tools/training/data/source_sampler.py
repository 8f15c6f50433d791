"""Draws training batches from all sources, a chunk of several batches at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from coreMatch_ros.errors import InputError
from coreMatch_ros.network.model import CoReMatch
from coreMatch_ros.tools.training.data.batch import Batch, apply_padding, draw_padding_mask
from coreMatch_ros.tools.training.data.distractors import SensorArtifacts, mirror_pairs
from coreMatch_ros.tools.training.data.frames import read_places
from coreMatch_ros.tools.training.data.image_store import ImageStore, Scene
from coreMatch_ros.tools.training.data.megadepth import MegaDepth, megadepth_batches
from coreMatch_ros.tools.training.data.real_set import RealSet, load_or_create_labels
from coreMatch_ros.tools.training.data.recordings import read_clips
from coreMatch_ros.tools.training.data.rendered import rendered_batches
from coreMatch_ros.tools.training.data.textures import load_atlas
from coreMatch_ros.tools.training.data.webcams import read_webcams
from coreMatch_ros.tools.training.recipe import Recipe, Shape

GPU_CHUNK_STEPS = 8  # batches in a chunk, so that the host launches few kernels per step
MIN_LABEL_SIDE, MAX_LABEL_SIDE = 256, 544  # of the label model's input
HELD_OUT_SEED, HELD_OUT_BATCH_SIZE = 2**31, 8  # training seeds are lower

Stream = Iterator[tuple[Batch, Tensor]]  # with (2B, 1, H, W) masks that are False in the padding


@dataclass(frozen=True)
class Sources:
    photos: tuple[Path, ...] = ()
    recordings: tuple[Path, ...] = ()
    topic: str | None = None
    megadepth: Path | None = None
    webcams: tuple[Path, ...] = ()
    landmarks: tuple[Path, ...] = ()


def read_scenes(sources: Sources) -> list[Scene]:
    scenes = [Scene("recordings", clip, []) for path in sources.recordings for clip in read_clips(path, sources.topic)]
    for webcam in (webcam for root in sources.webcams for webcam in read_webcams(root)):
        scenes.append(Scene("webcams", webcam.frames, [webcam.sky] * len(webcam.frames)))
    for _, photos in (place for root in sources.landmarks for place in read_places(root)):
        scenes.append(Scene("landmarks", [x[..., 0].copy() for x in photos], [x[..., 1] > 127 for x in photos]))
    return scenes


class PairQueue:
    """Regroups a stream's pairs into any requested count."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._parts: list[list[Tensor]] = []

    def take_pairs(self, count: int) -> list[Tensor]:
        """Images and masks (count, 2, 1, H, W), truth (count, 4, H, W) and exact (count,)."""
        while sum(len(part[0]) for part in self._parts) < count:
            batch, inside = next(self._stream)
            by_pair = [x.unflatten(0, (2, -1)).transpose(0, 1) for x in (batch.images, inside)]
            self._parts.append([*by_pair, batch.truth, batch.exact])
        tensors = [torch.cat(parts) for parts in zip(*self._parts, strict=True)]
        self._parts = [[tensor[count:] for tensor in tensors]]
        return [tensor[:count] for tensor in tensors]


class SourceSampler:
    """`network` labels the real scenes, unless `labels_path` exists. Recordings also texture the rendered scenes."""

    def __init__(
        self,
        sources: Sources,
        recipe: Recipe,
        network: CoReMatch,
        device: torch.device,
        labels_path: Path,
        label_seconds: float = 300,
        seed: int = 0,
    ) -> None:
        if (sources.recordings or sources.landmarks) and recipe.from_scratch:
            raise InputError(
                "recordings and landmarks are labelled by the starting weights, so they cannot train from scratch"
            )
        self._recipe, self._device = recipe, device
        self._weights = {
            "scenes": recipe.scene_weight * bool(sources.photos or sources.recordings),
            "recordings": recipe.recording_weight * bool(sources.recordings),
            "webcams": recipe.webcam_weight * bool(sources.webcams),
            "landmarks": recipe.landmark_weight * bool(sources.landmarks),
            "megadepth": recipe.megadepth_weight * bool(sources.megadepth),
        }
        if not any(self._weights.values()):
            raise InputError(
                "there is nothing to train on: give --photos, --recording, --webcams, --landmarks or --megadepth, "
                "with a weight over 0 in the recipe"
            )
        self._megadepth = MegaDepth(sources.megadepth) if sources.megadepth else None
        self._real_set = None
        if scenes := read_scenes(sources):
            store = ImageStore(scenes, device)
            side = max(max(phase.width, phase.height) for phase in recipe.phases) + 32
            side = min(max(side, MIN_LABEL_SIDE), MAX_LABEL_SIDE)
            labels = load_or_create_labels(labels_path, store, network, side, label_seconds, seed)
            self._real_set = RealSet(store, labels, recipe.held_out_share)
        held_out = self._real_set.held_out_scenes if self._real_set else set()
        frames = [x.images[0] for index, x in enumerate(scenes) if x.type == "recordings" and index not in held_out]
        self._atlas = load_atlas(list(sources.photos), frames, device) if self._weights["scenes"] else None

    def _augment(self, batches: Iterator[Batch]) -> Stream:
        """Mirrors and pads pairs with dense truth. A landmark is not mirrored, because a facade may be symmetric."""
        for batch in batches:
            inside = draw_padding_mask(batch.images, self._recipe.extremes / 2)
            yield mirror_pairs(batch, self._recipe.mirrored_share), inside

    def _create_streams(self, size: tuple[int, int], pair_count: int, seed: int, held_out: bool) -> dict[str, Stream]:
        """A stream does no work until it is read."""
        streams: dict[str, Stream] = {}
        if self._atlas:
            batches = rendered_batches(self._atlas, pair_count, *size, self._recipe.extremes, seed)
            streams["scenes"] = self._augment(batches)
        if self._megadepth and not held_out:
            batches = megadepth_batches(self._megadepth, pair_count, *size, seed, self._device)
            streams["megadepth"] = self._augment(batches)
        if real_set := self._real_set:
            draw_count = pair_count * (GPU_CHUNK_STEPS // 2 if self._device.type == "cuda" and not held_out else 1)
            for name, weights in (real_set.held_out_weights if held_out else real_set.training_weights).items():
                streams[name] = real_set.generate_batches(weights, draw_count, *size)
        return streams

    def generate_batches(self, shape: Shape, batch_size: int, seed: int) -> Iterator[Batch]:
        """Every pair draws its source, so that batch norm sees the same distribution in each step."""
        streams = self._create_streams((shape.width, shape.height), batch_size, seed, held_out=False)
        queues, weights = [PairQueue(x) for x in streams.values()], np.array([self._weights[x] for x in streams])
        artifacts = SensorArtifacts(self._recipe, shape.width, shape.height, self._device, seed)
        pair_count = batch_size * (GPU_CHUNK_STEPS if self._device.type == "cuda" else 1)
        rng = np.random.default_rng(seed)
        while True:
            counts = rng.multinomial(pair_count, weights / weights.sum()).tolist()
            parts = [queue.take_pairs(count) for queue, count in zip(queues, counts, strict=True) if count]
            images, inside, truth, exact = (torch.cat(tensors) for tensors in zip(*parts, strict=True))
            images, inside = (x.transpose(0, 1).flatten(0, 1) for x in (images, inside))
            # Padding comes last, because the matcher adds it to the camera's image.
            chunk = apply_padding(artifacts.apply(Batch.of(images, truth, exact)), inside)
            for indices in torch.randperm(pair_count, device=self._device).split(batch_size):
                yield chunk.select(indices)

    def create_held_out_batches(self, shape: Shape) -> dict[str, list[Batch]]:
        """By source: pairs of the held-out real scenes, and rendered scenes. They depend only on torch's seed."""
        batch_size = min(HELD_OUT_BATCH_SIZE, shape.batch)
        streams = self._create_streams((shape.width, shape.height), batch_size, HELD_OUT_SEED, held_out=True)
        batch_count = -(-self._recipe.held_out_pairs // batch_size)
        return {name: [apply_padding(*next(stream)) for _ in range(batch_count)] for name, stream in streams.items()}
