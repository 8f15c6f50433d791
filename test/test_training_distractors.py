import numpy as np
import pytest
import torch
from known import panned

from coreMatch_ros.network.grid import cell_centres
from coreMatch_ros.tools.training.data.batch import Batch
from coreMatch_ros.tools.training.data.distractors import SensorArtifacts, mirror_pairs
from coreMatch_ros.tools.training.recipe import Recipe, read_recipe

pytestmark = pytest.mark.quick

SHARES = ("pattern_share", "ghost_share", "dots_share", "overlay_share", "mirrored_share")
PAIRS, SHIFT = 8, 12


def panning():
    """Pairs in mid greys, whose scene moves SHIFT pixels to the left."""
    images = torch.from_numpy(np.stack([panned(0), panned(2)])).repeat_interleave(PAIRS, 0)[:, None] // 4 + 64
    truth = torch.ones(PAIRS, 4, 256, 320)
    truth[:, :2] = cell_centres(256, 320, 1, truth.device)
    truth[:, 0] -= SHIFT
    truth[:, 2, :, :SHIFT] = 0
    return Batch.of(images / 255, truth, torch.ones(PAIRS))


def add_artifacts(**shares):
    torch.manual_seed(0)
    return SensorArtifacts(Recipe(**shares), 320, 256, torch.device("cpu"), 0).apply(panning())


@pytest.mark.parametrize("share", ["pattern_share", "ghost_share", "dots_share"])
def test_a_mark_stays_in_place_while_the_truth_follows_the_scene(share):
    clean, marked = panning(), add_artifacts(**{share: 1})
    assert torch.equal(marked.truth, clean.truth)
    torch.testing.assert_close(marked.statistics[:, 0, 0, 0], marked.images.mean((1, 2, 3)))
    for pair in range(PAIRS):
        before, after = clean.images[pair::PAIRS].flatten(1), marked.images[pair::PAIRS].flatten(1)
        # The same mark in both images leaves only the scene in their difference.
        assert np.corrcoef(before[0] - before[1], after[0] - after[1])[0, 1] > 0.98
        assert np.corrcoef(before[0], after[0])[0, 1] < 0.998


def test_nothing_matches_under_an_overlay_in_either_image_and_the_rest_does():
    clean, covered = panning(), add_artifacts(overlay_share=1)
    changed0, changed1 = (covered.images != clean.images)[:, 0].chunk(2)
    hidden, seen = changed0[..., SHIFT:] | changed1[..., :-SHIFT], covered.truth[:, 2, :, SHIFT:] > 0
    assert hidden.flatten(1).any(1).all() and not seen[hidden].any() and seen[~hidden].float().mean() > 0.98
    assert (changed0 == changed1).float().mean() > 0.995 and covered.truth[:, 3].all()


def test_a_mirrored_pair_is_known_not_to_match_even_where_its_truth_was_unknown():
    clean = panning()
    clean.truth[:, 2:, :100] = 0
    mirrored = mirror_pairs(clean, 1)
    assert torch.equal(mirrored.images, torch.cat([clean.images[:PAIRS], clean.images[PAIRS:].flip(3)]))
    assert not mirrored.truth[:, 2].any() and mirrored.truth[:, 3].all() and clean.truth[:, 2].any()


def test_distractors_read_nothing_back_from_the_device():
    without_values = Batch(*(tensor.to("meta") for tensor in panning()))
    artifacts = SensorArtifacts(Recipe(**dict.fromkeys(SHARES, 1)), 320, 256, torch.device("meta"), 0)
    found = artifacts.apply(mirror_pairs(without_values, 1))
    assert [tensor.shape for tensor in found] == [tensor.shape for tensor in without_values]


def test_only_recipes_that_name_distractors_have_them(tmp_path):
    (tmp_path / "stored.yaml").write_text("optimiser: muon\nrate: 6.0e-4\nphases: [{width: 512, height: 384}]")
    for name, wanted in (("finetune", True), ("ours", True), ("paper", False), (str(tmp_path / "stored.yaml"), False)):
        assert {getattr(read_recipe(name), share) > 0 for share in SHARES} == {wanted}
    assert all(map(torch.equal, add_artifacts(), panning()))
