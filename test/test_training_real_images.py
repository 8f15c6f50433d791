import cv2
import numpy as np
import pytest
import torch
from known import Corner, pair, pose, run_command, texture
from safetensors.torch import save_file

for module in ("numba", "tensorboard", "h5py", "poselib"):
    pytest.importorskip(module)

from coreMatch_ros import InputError
from coreMatch_ros.imaging.view import grid_points
from coreMatch_ros.network.grid import cell_centres, sample
from coreMatch_ros.network.weights import load_network
from coreMatch_ros.tools.training.data.image_store import ImageStore, Scene
from coreMatch_ros.tools.training.data.real_set import RealSet, load_or_create_labels
from coreMatch_ros.tools.training.data.source_sampler import Sources, SourceSampler, read_scenes
from coreMatch_ros.tools.training.data.webcams import read_webcams
from coreMatch_ros.tools.training.labelling import labeller
from coreMatch_ros.tools.training.labelling.checks import find_epipolar_inliers
from coreMatch_ros.tools.training.labelling.labeller import Labeller
from coreMatch_ros.tools.training.labelling.labels import LABEL_SCALE, read_labels
from coreMatch_ros.tools.training.labelling.proposals import retrieve_pairs
from coreMatch_ros.tools.training.recipe import Phase, Recipe

CPU = torch.device("cpu")
CELLS = grid_points((320, 320), 8)
POSES = pose(), pose((0, -0.1, 0.03), (0.8, 0, 0.1)), pose((0, 0.05, 0.3), (-0.3, 0, 0.5))


def write_images(directory, *images):
    directory.mkdir(parents=True)
    for index, image in enumerate(images):
        cv2.imwrite(str(directory / f"{index}.png"), image)
    return directory


def compute_warp_correlations(batch):
    """For each pair with a match: the correlation of image 0 with image 1 warped by the truth."""
    images0, images1 = batch.images.chunk(2)
    triples = zip(images0, sample(images1, batch.truth[:, :2], 1), batch.truth[:, 2:3] > 0, strict=True)
    return [np.corrcoef(image0[seen], warped[seen])[0, 1] for image0, warped, seen in triples if seen.any()]


@pytest.fixture(scope="module")
def room_store():
    """Three views of a room's corner, with sky in their first 40 rows, and one unrelated image."""
    sky = np.zeros((256, 320), bool)
    sky[:40] = True
    return ImageStore([Scene("landmarks", [*map(Corner().render, POSES), pair(4)[0]], [sky] * 4)], CPU)


@pytest.fixture(scope="module")
def room_labels(room_store):
    """Retrieval is replaced, so that views 1 and 2 are linked only through view 0."""
    torch.manual_seed(0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(labeller, "retrieve_pairs", lambda *_: np.array([[0, 1], [0, 2], [0, 3]]))
        return Labeller(load_network(), room_store, 320, 0).label_pairs(600)


def test_labels_follow_the_geometry_through_a_third_image_and_skip_sky_and_unrelated_images(room_labels):
    pairs = list(map(tuple, room_labels.pairs.tolist()))
    assert sorted(pairs) == [(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)]
    assert room_labels.is_prealigned.tolist() == [0 not in indices for indices in pairs]
    for (index0, index1), targets, valid in zip(pairs, room_labels.targets, room_labels.valid, strict=True):
        expected = Corner().transfer(CELLS, POSES[index0], POSES[index1])
        errors = np.linalg.norm(targets.flatten(1).T.numpy() / LABEL_SCALE - expected, axis=1)[valid.flatten()]
        assert len(errors) > 200 and np.percentile(errors, 95) < 2
        assert not valid[:, :4].any() and not valid[:, 32:].any()


def test_the_epipolar_check_rejects_a_displaced_region():
    targets = Corner().transfer(CELLS, *POSES[:2])
    is_displaced = (np.abs(CELLS - 120) < 30).all(1)
    targets[is_displaced, 1] += 12
    points0, points1 = (torch.tensor(points)[None].float() for points in (CELLS, targets))
    torch.manual_seed(0)
    inliers = find_epipolar_inliers(points0, points1, torch.ones(1, len(CELLS), dtype=torch.bool), 320)[0].numpy()
    assert np.array_equal(inliers, ~is_displaced)


def test_retrieval_stays_within_a_scene_and_among_the_nearest_images():
    angles = np.linspace(0, 1, 200)
    descriptors, scenes = np.column_stack([np.cos(angles), np.sin(angles)]), [np.arange(198), np.arange(198, 200)]
    pairs = retrieve_pairs(scenes, descriptors, np.random.default_rng(0))
    assert len(np.unique(pairs, axis=0)) == len(pairs) and len(np.unique(pairs[:200])) == 200
    assert np.diff(pairs).min() >= 1 and np.diff(pairs).max() <= 30
    assert pairs[pairs[:, 1] >= 198].tolist() == [[198, 199]]


def test_sampled_real_pairs_keep_their_truth_under_random_views(room_store, room_labels):
    real_set = RealSet(room_store, room_labels, 0.5)
    assert not real_set.held_out_scenes  # the only scene is needed for training
    torch.manual_seed(0)
    batch, inside = next(real_set.generate_batches(real_set.training_weights["landmarks"], 16, 160, 128))
    seen, known = batch.truth[:, 2] > 0, batch.truth[:, 3] > 0
    assert np.median(compute_warp_correlations(batch)) > 0.7 and not batch.exact.any()
    assert known[seen].all() and not seen[~inside[:16, 0]].any() and not known.all()


def test_webcam_labels_are_the_identity_without_sky_darkness_and_displaced_frames(tmp_path):
    day = cv2.cvtColor(texture((320, 256)) // 2 + 20, cv2.COLOR_GRAY2BGR)
    night = day // 2
    day[:70], night[:70], night[70:, :100] = (255, 220, 190), 0, 0
    write_images(tmp_path / "camera", day, night, np.roll(night, 9, 1) // 2)
    store = ImageStore(read_scenes(Sources(webcams=(tmp_path,))), CPU)
    labels = Labeller(load_network(), store, 256, 0).label_pairs(0)
    assert len(store.sizes) == 2 and (labels.targets / LABEL_SCALE == cell_centres(40, 40, 8, CPU)).all()
    assert labels.valid[..., 10:31, 14:].float().mean() > 0.8
    assert not labels.valid[..., :8, :].any() and not labels.valid[..., :10].any()


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        ([], "has no images"),
        ([pair()[0]], "no folder with two images"),
        ([pair()[0], pair()[0][:200]], "differ in size"),
        ([pair()[0], np.roll(pair()[0], 9, 1)], "only 0 of the 2 images .* line up"),
    ],
)
def test_a_folder_that_is_no_webcam_says_why(tmp_path, images, cause):
    with pytest.raises(InputError, match=cause):
        read_webcams(write_images(tmp_path / "camera", *images))


def test_labels_are_cached_for_the_same_images_and_format_only(tmp_path):
    store, other_store = (ImageStore([Scene("webcams", [pair(seed)[0]] * 2, [])], CPU) for seed in range(2))
    path = tmp_path / "labels.safetensors"
    created = load_or_create_labels(path, store, load_network(), 256, 0, 0)
    assert all(map(torch.equal, created, load_or_create_labels(path, store, None, 256, 0, 0)))
    sheet = cv2.imread(str(tmp_path / "labels-sheet.jpg"), cv2.IMREAD_GRAYSCALE)
    assert np.corrcoef(sheet[:190, :250].ravel(), sheet[:190, 256:506].ravel())[0, 1] > 0.9
    with pytest.raises(InputError, match="made from other"):
        read_labels(path, other_store.checksum, CPU)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(InputError, match="cannot read the labels"):
        read_labels(path, store.checksum, CPU)
    save_file({}, path, {"label_format_version": "2"})
    with pytest.raises(InputError, match="label format 2, expected 1"):
        read_labels(path, store.checksum, CPU)


def test_landmarks_that_never_match_or_have_no_label_model_are_rejected(tmp_path):
    sources = Sources(landmarks=(write_images(tmp_path / "unrelated", pair(0)[0], pair(4)[0]),))
    for from_scratch, message in ((False, "no pair of landmarks"), (True, "cannot train from scratch")):
        recipe = Recipe(from_scratch=from_scratch, phases=[Phase(width=96, height=64)])
        with pytest.raises(InputError, match=message):
            SourceSampler(sources, recipe, load_network(), CPU, tmp_path / "labels")
    assert not (tmp_path / "labels").exists()


def test_held_out_scenes_are_never_sampled_for_training():
    scenes = [Scene("webcams", [pair(seed)[0]] * 2, []) for seed in range(4)]
    store = ImageStore(scenes, CPU)
    labels = Labeller(load_network(), store, 256, 0).label_pairs(0)
    real_set, pair_scenes = RealSet(store, labels, 0.25), store.scene_indices[labels.pairs[:, 0]]
    assert len(real_set.held_out_scenes) == 1
    assert set(pair_scenes[real_set.held_out_weights["webcams"] > 0]) == real_set.held_out_scenes
    assert set(pair_scenes[real_set.training_weights["webcams"] > 0]) == set(range(4)) - real_set.held_out_scenes


def test_a_batch_blends_its_sources_by_weight_and_keeps_each_pair_with_its_truth(tmp_path):
    frame, network = pair()[0], load_network()
    photos = write_images(tmp_path / "photos", frame, pair(1)[0])
    sources = Sources(photos=(photos,), webcams=(write_images(tmp_path / "camera", frame, frame),))
    torch.manual_seed(0)
    sampler = SourceSampler(sources, Recipe(webcam_weight=1, extremes=0), network, CPU, tmp_path / "labels")
    batches = sampler.generate_batches(Phase(width=160, height=128), 16, 0)
    for batch in (next(batches), next(batches)):  # the second starts with pairs that the first left queued
        assert 3 <= batch.exact.sum() <= 13 and np.median(compute_warp_correlations(batch)) > 0.7
    with pytest.raises(InputError, match="nothing to train on"):
        SourceSampler(sources, Recipe(webcam_weight=0, scene_weight=0), network, CPU, tmp_path / "labels")


def test_the_command_labels_validates_and_keeps_the_best_weights(tmp_path, monkeypatch):
    for seed in range(2):
        write_images(tmp_path / f"scenes/{seed}", *pair(seed)[:2])
    phase = "{width: 160, height: 128, batch: 2}"
    (tmp_path / "recipe.yaml").write_text(
        f"{{optimiser: adamw, held_out_share: 0.5, held_out_pairs: 8, phases: [{phase}]}}"
    )
    directory, options = tmp_path / "run", ["--recipe", tmp_path / "recipe.yaml", "--landmarks", tmp_path / "scenes"]
    output = run_command("train", "-o", directory, *options, "--steps", 1, "--device", "cpu")
    assert "4 of landmarks" in output and "step 0: held_out/landmarks/loss=" in output
    assert float(output.partition("held_out/landmarks/coarse_within_2px=")[2].split()[0]) > 0.2

    losses = iter([-1.0, 0.0])
    monkeypatch.setattr(
        "coreMatch_ros.tools.training.trainer.score_held_out", lambda *_: {"held_out/loss": next(losses)}
    )
    for steps, is_best in ((2, True), (3, False)):
        output = run_command("train", "-o", directory, *options, "--steps", steps, "--device", "cpu")
        assert "Labelled" not in output and "-1.000 at step 2" in output
        best, last = (load_network("S", str(x / "corematch-s.safetensors")) for x in (directory / "best", directory))
        assert torch.equal(best.update.local.bias, last.update.local.bias) == is_best
