"""What the head learns from: subjects, and shots of them. Any two shots of a subject are a pair.

A subject with n shots costs n runs of the backbone, and gives n * (n - 1) pairs.
"""

import math
import random
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from coreMatch_ros.geometry.transforms import translation
from coreMatch_ros.imaging.grey import to_grey
from coreMatch_ros.imaging.view import Picture, Size, warped_view
from coreMatch_ros.network.encoder import standardised
from coreMatch_ros.tools.training.data.batch import camera_model
from coreMatch_ros.tools.training.data.frames import Place, read_places, reduced
from coreMatch_ros.tools.training.data.sky import find_sky
from coreMatch_ros.tools.training.data.source_sampler import Sources
from coreMatch_ros.tools.training.data.textures import Entry, photos_and_pairs, read_photo
from coreMatch_ros.tools.training.data.webcams import DARK, Webcam, read_webcams

SHOT_SIDE = 448
# The share of all shots that each kind of subject gets. What the sources lack is left out.
SHARES = {"photo": 0.26, "thermal": 0.16, "webcam": 0.18, "landmark": 0.4}
SHOTS_OF_A_PHOTO, SHOTS_OF_A_THERMAL_PAIR, SHOTS_OF_A_LANDMARK_PHOTO = 3, 4, 2
MIN_SHOTS_OF_A_PLACE = 12  # of a webcam or a landmark. Where there are many places, some are left out instead


class Warp(NamedTuple):
    """The limits of a random view."""

    zoom: float
    squeeze: float  # of one direction against the other, as of a plane seen at a slant
    roll: float  # radians


MILD, STRONG = Warp(1.2, 1.3, 0.1), Warp(2.8, 3.5, 0.8)
MODERATE = Warp(2.2, 1.6, 0.3)


class Shot(NamedTuple):
    picture: int  # of its subject's
    to_shot: np.ndarray  # (3, 3) from that picture's pixels


class Subject(NamedTuple):
    kind: str  # a key of SHARES. A landmark's pictures differ in viewpoint; the others' share their pixels
    pictures: list[Picture]  # masked where there is nothing to match
    shots: list[Shot]


def random_shot(picture: int, size: Size, warp: Warp, rng: random.Random) -> Shot:
    """Like the backbone's input in a match, it squeezes the picture to a square."""
    zoom, squeeze = warp.zoom ** rng.random(), warp.squeeze ** rng.random() ** 1.5
    slant, roll = rng.uniform(0, math.pi), rng.uniform(-warp.roll, warp.roll) * rng.random()
    linear = np.eye(3)
    linear[:2, :2] = turn(roll + slant) @ np.diag([zoom / squeeze**0.7, zoom * squeeze**0.3]) @ turn(-slant)
    perspective = np.eye(3)
    perspective[2, :2] = [rng.uniform(-0.4, 0.4) * (1 - 1 / squeeze) / SHOT_SIDE for _ in range(2)]
    centre = np.array(size) * [0.5 + rng.uniform(-0.4, 0.4) * (1 - 1 / zoom) for _ in range(2)]
    to_square = np.diag([SHOT_SIDE / size[0], SHOT_SIDE / size[1], 1]) @ translation(*-centre)
    return Shot(picture, translation(SHOT_SIDE / 2, SHOT_SIDE / 2) @ perspective @ linear @ to_square)


def turn(angle: float) -> np.ndarray:
    return np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])


def subject(kind: str, pictures: list[Picture], warps: list[Warp], rng: random.Random) -> Subject:
    """One shot for each warp, of each picture in turn."""
    chosen = [index % len(pictures) for index in range(len(warps))]
    shots = [random_shot(index, pictures[index].size, warp, rng) for index, warp in zip(chosen, warps, strict=True)]
    return Subject(kind, pictures, shots)


def photo_subject(entry: Entry, rng: random.Random) -> Subject:
    photo = reduced(read_photo(entry))
    warps = [MILD] + [STRONG] * (SHOTS_OF_A_PHOTO - 1)
    return subject("photo", [Picture(to_grey(photo), ~find_sky(photo))], warps, rng)


def thermal_subject(pair: dict[str, Entry], rng: random.Random) -> Subject:
    visible = reduced(read_photo(pair["vis"]))
    thermal, land = cv2.resize(read_photo(pair["ir"]), visible.shape[1::-1]), ~find_sky(visible)
    pictures = [Picture(to_grey(visible), land), Picture(to_grey(thermal), land)]
    return subject("thermal", pictures, [MODERATE] * SHOTS_OF_A_THERMAL_PAIR, rng)


def webcam_subject(webcam: Webcam, shots: int, rng: random.Random) -> Subject:
    frames = rng.sample(webcam.frames, min(shots, len(webcam.frames)))
    pictures = [Picture(frame, ~webcam.sky & (cv2.blur(frame, (15, 15)) > DARK)) for frame in frames]
    return subject("webcam", pictures, [MODERATE] * shots, rng)


def landmark_subject(place: Place, shots: int, rng: random.Random) -> Subject:
    photos = place.photos[: shots // SHOTS_OF_A_LANDMARK_PHOTO]  # which `read_places` has shuffled
    pictures = [Picture(photo[..., 0].copy(), photo[..., 1] < 128) for photo in photos]
    return subject("landmark", pictures, [MILD] * len(photos) + [MODERATE] * len(photos), rng)


def choose_subjects(sources: Sources, shots: int, seed: int) -> list[Subject]:
    """Subjects with at most about `shots` shots between them. The same arguments give the same ones."""
    rng, allowed = random.Random(seed), {kind: round(share * shots) for kind, share in SHARES.items()}

    def some(candidates: list, count: int) -> list:
        return rng.sample(candidates, min(len(candidates), max(1, count)))

    photos, pairs = photos_and_pairs(list(sources.photos))
    subjects = [photo_subject(entry, rng) for entry in some(photos, allowed["photo"] // SHOTS_OF_A_PHOTO)]
    subjects += [thermal_subject(pair, rng) for pair in some(pairs, allowed["thermal"] // SHOTS_OF_A_THERMAL_PAIR)]

    webcams = [webcam for root in sources.webcams for webcam in read_webcams(root)]
    webcams = some(webcams, allowed["webcam"] // MIN_SHOTS_OF_A_PLACE)
    subjects += [webcam_subject(webcam, max(2, allowed["webcam"] // len(webcams)), rng) for webcam in webcams]

    places = [place for root in sources.landmarks for place in read_places(root)]
    places = some(places, allowed["landmark"] // MIN_SHOTS_OF_A_PLACE)
    return subjects + [landmark_subject(place, max(4, allowed["landmark"] // len(places)), rng) for place in places]


def rendered(subject: Subject, shot: Shot) -> Tensor:
    """(1, 1, SHOT_SIDE, SHOT_SIDE) the shot as a camera would give it, standardised as the encoder does."""
    canvas = warped_view(subject.pictures[shot.picture], shot.to_shot, (SHOT_SIDE, SHOT_SIDE)).canvas
    image = camera_model(torch.from_numpy(canvas).expand(2, 1, -1, -1) / 255, calm=torch.zeros(1))[:1]
    return standardised(image, image.mean(), image.std())
