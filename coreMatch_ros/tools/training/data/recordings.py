"""Samples short clips from a recording."""

import random
from contextlib import suppress
from pathlib import Path

import numpy as np

from coreMatch_ros.config.settings import PipelineSettings
from coreMatch_ros.errors import InputError
from coreMatch_ros.io.replay import open_recording
from coreMatch_ros.pipeline.inputs import CameraInput
from coreMatch_ros.tools.training.data.frames import reduced

CLIP_FRAMES, CLIPS_KEPT = 16, 128  # a fair sample of any length of recording, in bounded memory


def read_clips(path: Path, topic: str | None) -> list[list[np.ndarray]]:
    """Runs of consecutive (H, W) uint8 frames of camera 0."""
    settings = PipelineSettings()
    recording = open_recording([path], settings, 1, [topic] if topic else [], None, 30)
    camera, rng = CameraInput(str(path), "", None, False), random.Random(0)
    clips: list[list[np.ndarray]] = []
    clip: list[np.ndarray] | None = None
    for number, frame in enumerate(data for kind, _, data in recording.events if kind == "image"):
        if number % CLIP_FRAMES == 0:
            slot = len(clips) if len(clips) < CLIPS_KEPT else rng.randrange(number // CLIP_FRAMES + 1)
            clip = [] if slot < CLIPS_KEPT else None
            if clip is not None:
                clips[slot : slot + 1] = [clip]
        if clip is not None:
            with suppress(InputError):
                decoded = camera.read(frame, settings)
                if not decoded.frozen:
                    clip.append(reduced(decoded.image))
    if not (clips := [clip for clip in clips if len(clip) > 1]):
        raise InputError(f"{path} has no two different frames that can be read")
    return clips
