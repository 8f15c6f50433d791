import numpy as np
import pytest
import torch
from known import errors, pair

from coreMatch_ros import Matcher
from coreMatch_ros.config.settings import MatcherSettings
from coreMatch_ros.engines.base import Engine
from coreMatch_ros.engines.probe import disagreement, probe, probe_views
from coreMatch_ros.network import global_match
from coreMatch_ros.network.stages import create_stages
from coreMatch_ros.network.weights import load_network
from coreMatch_ros.tools.benchmark.work import Counting, Work, count_pair_work

pytestmark = pytest.mark.quick

CPU = torch.device("cpu")


@pytest.mark.parametrize("fused", [False, True])
def test_folding_batch_norm_and_fusing_change_nothing(fused):
    folded, trained = Engine(load_network(), CPU, "float32", fused), Engine(load_network(), CPU, "float32")
    trained.stages = create_stages(load_network(), CPU)
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in folded.network.modules())
    assert disagreement(probe(folded, probe_views()), probe(trained, probe_views())) < 1e-3


def test_scoring_in_bands_gives_the_same_field(monkeypatch):
    generator = torch.Generator().manual_seed(0)
    descriptors = torch.nn.functional.normalize(torch.randn(2, 2, 128, 10, 14, generator=generator), dim=2)
    whole = global_match.initial_field(*descriptors)
    monkeypatch.setattr(global_match, "SCORES_AT_ONCE", 140 * 33)
    torch.testing.assert_close(global_match.initial_field(*descriptors), whole, atol=1e-3, rtol=1e-4)


def test_half_precision_agrees_and_survives_a_saturated_frame(matcher):
    half = Matcher(engine="torch", device="cpu", precision="float16", max_passes=1)
    assert disagreement(probe(half.engine, probe_views()), probe(matcher.engine, probe_views())) < 0.05
    saturated = np.full((256, 320), 255, np.uint8)
    saturated[100:104, 100:104] = 0
    views = half.views([probe_views()[0].picture.of(saturated)] * 2)
    assert np.isfinite(probe(half.engine, views)).all()


@pytest.mark.parametrize("selection", ["top1", "mutual"])
def test_a_pass_of_fixed_iterations_never_reads_the_device(selection, monkeypatch):
    """Meta tensors have no values, so a read, or a shape that depends on one, raises. Either breaks a graph."""
    network, settings = load_network(), MatcherSettings(iterations=3, selection=selection)
    monkeypatch.setattr(torch, "tensor", None)  # a copy from the host, which a graph cannot hold either
    assert count_pair_work(network, (320, 256), settings).operations > 500
    with pytest.raises((RuntimeError, NotImplementedError)):
        count_pair_work(network, (320, 256), settings.changed({"convergence_px": 0.1}))


def test_the_method_in_one_piece_equals_the_stages(matcher):
    images = torch.from_numpy(np.stack(pair()[:2]))[:, None] / 255
    matcher.configure(max_matches=300)
    first = matcher.inference.match_windows(*probe_views(), matcher.settings)
    staged, textured = first.candidates, torch.from_numpy(first.field.textured.reshape(32, 40))
    with torch.no_grad():
        rows = load_network()(images, iterations=2, count=300, textured=textured).numpy()
    distances = np.linalg.norm(rows[:, None, :4] - np.hstack([staged.points0, staged.points1]), axis=2)
    assert len(staged) == 300 and np.mean(distances.min(1) < 0.01) > 0.98  # rounding may settle a tie the other way
    assert np.median(errors(rows[:, :2], rows[:, 2:4], pair()[2])) < 0.3


def test_a_pair_stays_within_its_budget_of_gpu_work():
    work = count_pair_work(load_network(), (640, 480), MatcherSettings())
    assert 500 < work.operations <= 950
    assert 0.5e9 < work.bytes_moved <= 1.2e9


def test_work_is_counted_as_a_gpu_does_it():
    work, image, weight = Work(), torch.empty(1, 4, 8, 8, device="meta"), torch.empty(4, 4, 1, 1, device="meta")
    bias = torch.empty(4, device="meta")
    with Counting(work):
        torch.conv2d(image, weight, bias).relu_().flatten(2)
    assert work == Work(operations=3, bytes_moved=6 * image.nbytes + weight.nbytes + bias.nbytes)
