import numpy as np
import pytest
import torch
from known import pair

from coreMatch_ros.geometry.transforms import transform
from coreMatch_ros.imaging.view import grid_points
from coreMatch_ros.network.grid import cell_centres
from coreMatch_ros.network.weights import load_network
from coreMatch_ros.tools.training.data.batch import Batch
from coreMatch_ros.tools.training.losses import METRICS, features_alone, objective
from coreMatch_ros.tools.training.priors import draw_prior, fit_affine_flow
from coreMatch_ros.tools.training.recipe import Phase, Recipe


def plane():
    first, second, homography = pair()
    target = transform(homography, grid_points((320, 256), 1))
    seen = ((target >= 0) & (target <= (319, 255))).all(1)
    truth = torch.tensor(np.vstack([target.T, seen, np.ones_like(seen)]), dtype=torch.float32).view(1, 4, 256, 320)
    return Batch.of(torch.from_numpy(np.stack([first, second]))[:, None] / 255, truth, torch.ones(1))


@pytest.mark.parametrize("from_prior", [False, True])
def test_pairs_that_start_from_a_prior_learn_through_the_trackers_features(from_prior):
    network, outputs = load_network().train(), []
    alone = network.matcher.alone
    network.matcher.alone = lambda *inputs: outputs.append(alone(*inputs)) or outputs[-1]
    torch.manual_seed(0)
    loss, metrics = objective(network, plane(), torch.tensor(float(from_prior)), Recipe(global_weight=0), Phase())
    gradients = torch.autograd.grad(loss, [outputs[0], next(network.matcher.transformer.parameters())])
    assert [bool(gradient.any()) for gradient in gradients] == [from_prior, not from_prior]
    assert metrics[METRICS.index("coarse_within_2px")] > 0.7


def test_those_features_are_the_trackers_and_leave_batch_norm_as_it_was():
    matcher = load_network().matcher
    torch.manual_seed(0)
    eighth, sixteenth = torch.randn(2, 128, 8, 8), torch.randn(2, 256, 4, 4)
    in_the_tracker = matcher.eval().alone(eighth, sixteenth)
    assert torch.equal(features_alone(matcher.train(), eighth, sixteenth), in_the_tracker)
    assert all(module.training for module in matcher.modules())
    assert torch.equal(matcher.eval().alone(eighth, sixteenth), in_the_tracker)


def test_the_coarse_loss_reads_nothing_back_from_the_device():
    without_values = Batch(*(tensor.to("meta") for tensor in plane()))
    share = torch.tensor(0.5, device="meta")
    loss, _ = objective(load_network().train().to("meta"), without_values, share, Recipe(), Phase(parts="coarse"))
    loss.backward()
    assert loss.shape == ()


def test_a_prior_follows_the_affine_flow_and_ignores_unlabelled_cells():
    x, y = cell_centres(16, 20, 16, torch.device("cpu")).split(1, 1)
    flow = torch.cat([0.2 * y + 30, -0.1 * x], 1).expand(256, -1, -1, -1)
    valid = (x < 160).float().expand(256, -1, -1, -1)
    corrupted = flow + 500 * (1 - valid)
    assert (fit_affine_flow(corrupted, valid) - flow).abs().max() < 0.5
    torch.manual_seed(0)
    errors = (draw_prior(corrupted, valid, torch.zeros(256, 1, 1, 1)) - flow).norm(dim=1).mean((1, 2))
    assert errors.quantile(0.1) < 1.5 and 8 < errors.quantile(0.95) < 30
