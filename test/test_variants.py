"""The shipped M, and the machinery of training one, on the real DINOv2 backbone. L differs only in its backbone."""

import cv2
import numpy as np
import pytest
import torch
from click.testing import CliRunner
from known import SIZE, assert_right, day_and_night, errors, needs, pair, panned, photo, run_command, texture
from safetensors.torch import save_file

for module in ("transformers", "numba", "tensorboard", "poselib"):
    pytest.importorskip(module)

from coreMatch_ros import InputError, Matcher, SetupError, Tracker
from coreMatch_ros.cli import main
from coreMatch_ros.config.settings import MatcherSettings, PipelineSettings
from coreMatch_ros.engines.base import Engine
from coreMatch_ros.engines.probe import probe_views
from coreMatch_ros.engines.stage_runner import StageRunner
from coreMatch_ros.geometry.transforms import transform, translation
from coreMatch_ros.imaging.view import grid_points
from coreMatch_ros.network import semantic
from coreMatch_ros.network.encoder import standardised
from coreMatch_ros.network.weights import (
    HEAD,
    digest,
    head_tensors,
    load_describer,
    load_network,
    read_weights,
    shipped_path,
    write_weights,
)
from coreMatch_ros.tools.training.data.batch import Batch
from coreMatch_ros.tools.training.data.source_sampler import Sources
from coreMatch_ros.tools.training.head.links import chained
from coreMatch_ros.tools.training.recipe import Phase, Recipe
from coreMatch_ros.tools.training.train_step import ProcessGroup
from coreMatch_ros.tools.training.trainable_model import TrainableModel
from coreMatch_ros.tools.training.trainer import Trainer, TrainingConfig

RECIPE = Recipe(rate=1e-3, warm_up_steps=1, phases=[Phase(width=96, height=64, batch=2, iterations=1)])


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backbone")
    result = CliRunner().invoke(main, ["fetch", "M", str(folder), "--half"])
    if "cannot load" in result.output:
        pytest.skip("facebook/dinov2-small is neither cached nor reachable")
    assert result.exit_code == 0, result.output
    return str(folder)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, backbone, megadepth):
    folder = tmp_path_factory.mktemp("m")
    trainer = Trainer(
        TrainingConfig(folder, RECIPE, Sources(megadepth=megadepth), "M", backbone=backbone, steps=3),
        ProcessGroup("cpu"),
    )
    trainer.train()
    return trainer.model.network.eval(), {
        "variant": "M",
        "weights": str(folder / "corematch-m.safetensors"),
        "backbone": backbone,
    }


@torch.no_grad()
def descriptors(network):
    images = torch.from_numpy(np.stack(pair()[:2]))[:, None] / 255
    return network.matcher(*network.encoder(images, images.mean(), images.std())[1:])[1]


@pytest.mark.parametrize("engine", ["torch", pytest.param("openvino", marks=needs("openvino", "onnx"))])
def test_the_shipped_m_matches_and_refuses(backbone, engine):
    matcher = Matcher(variant="M", backbone=backbone, engine=engine, max_pixels=320 * 256)
    first, second, homography = pair()
    assert_right(matcher.match(first, second), homography)
    assert len(matcher.match(photo("camera"), photo("astronaut"))) == 0


def test_the_shipped_head_finds_a_relit_and_moved_picture_by_itself(backbone):
    scene, describer = cv2.resize(photo("astronaut"), (384, 384)), load_describer("M", backbone=backbone)
    images = [torch.from_numpy(x.copy())[None, None] / 255 for x in (scene[:320, :320], 255 - scene[48:368, 64:])]
    with torch.no_grad():
        first, second = (describer(x, torch.stack([x.mean(), x.std()]))[0][0].flatten(1) for x in images)
    cells = grid_points((320, 320), 16)
    distance = errors(cells, cells[(first.T @ second).argmax(1)], translation(-64, -48))
    assert np.mean(distance[(cells > (64, 48)).all(1)] <= 24) > 0.7


def test_an_easy_pair_gets_the_matches_of_s_and_neither_it_nor_tracking_runs_the_backbone(backbone, monkeypatch):
    matcher = Matcher(variant="M", backbone=backbone, engine="torch")
    tracker = Tracker(matcher)
    tracker.warm_up(SIZE)
    monkeypatch.setattr("coreMatch_ros.network.semantic.late_tokens", None)
    frames = [tracker.update(panned(step), step / 10) for step in range(3)]
    assert (frames[-1].ages > 1).sum() > 80
    assert np.array_equal(matcher.match(*pair()[:2]).points1, Matcher(engine="torch").match(*pair()[:2]).points1)


def test_a_day_and_night_pair_gets_a_second_opinion_unless_the_budget_forbids_it(backbone, monkeypatch):
    *images, truth = day_and_night()
    described = []
    matcher, real = Matcher(variant="M", backbone=backbone, engine="torch"), semantic.late_tokens
    monkeypatch.setattr(semantic, "late_tokens", lambda *inputs: described.append(inputs) or real(*inputs))
    assert_right(matcher.match(*images), truth, median=2, count=50)
    assert len(described) >= 2

    described.clear()
    matcher.configure(latency_budget_ms=10000)
    monkeypatch.setattr(matcher.inference, "semantic_milliseconds", lambda: 20000)
    assert len(matcher.match(*images)) > 0 and not described


def test_l_ships_and_defaults_to_three_iterations():
    assert head_tensors(shipped_path("L"), "L")["head.project.weight"].shape[1] == 4 * 1024
    assert [PipelineSettings.parse({"variant": variant}).iterations for variant in "SML"] == [2, 2, 3]
    assert MatcherSettings.parse({"variant": "L", "iterations": 1}).changed({"max_passes": 2}).iterations == 1


def test_the_command_fits_a_head_that_learns(backbone, tmp_path):
    (tmp_path / "place").mkdir()
    for index in range(2):
        cv2.imwrite(str(tmp_path / f"place/{index}.png"), texture((400, 300))[:256, 40 * index : 40 * index + 320])
    options = ["--variant", "M", "--head", "--backbone", backbone, "--landmarks", tmp_path / "place", "--shots", 8]
    heads = []
    for steps in (1, 4):
        run_command("train", "-o", tmp_path / str(steps), *options, "--head-steps", steps)
        (file,) = (tmp_path / str(steps)).iterdir()  # the cached tokens are gone
        heads.append(load_describer("M", str(file), backbone).head.project.weight)
    assert 0 < (heads[0] - heads[1]).abs().max() < 0.01
    assert "already holds" in run_command("train", "-o", tmp_path / "1", *options, status=1)


def test_matches_are_chained_through_a_third_photograph():
    points = grid_points((160, 160), 16)
    found = {(0, 1): np.stack([points, points + 16]), (1, 2): np.stack([points + 15, points + 40])[:, ::-1]}
    there, far = chained(found, 3)[0, 2]
    assert len(there) == len(points) and np.array_equal(far, there + 40)


def test_an_adapter_in_format_1_still_loads(trained, tmp_path):
    settings = trained[1]
    tensors = {name: x for name, x in read_weights(settings["weights"], "M")[0].items() if not name.startswith(HEAD)}
    base = digest(shipped_path("S"))
    save_file(tensors, tmp_path / "m", {"format_version": "1", "variant": "M", "base_sha256": base})
    old = {**settings, "weights": str(tmp_path / "m")}
    assert load_describer(**old) is None
    assert torch.equal(descriptors(load_network(**old)), descriptors(load_network(**settings)))


def test_a_jointly_trained_adapter_loads_as_it_was_trained(backbone, megadepth, tmp_path):
    recipe = RECIPE.model_copy(update={"optimiser": "adamw"})
    for steps in (1, 2):  # the second run resumes the first
        config = TrainingConfig(
            tmp_path, recipe, Sources(megadepth=megadepth), steps=steps, joint_backbones={"M": backbone}
        )
        trainer = Trainer(config, ProcessGroup("cpu"))
        trainer.train()
    path = str(tmp_path / "corematch-m.safetensors")
    network, images = load_network("M", path, backbone), torch.from_numpy(np.stack(pair()[:2]))[:, None] / 255
    batch = Batch.of(images.repeat_interleave(2, 0), torch.zeros(2), torch.zeros(2))
    with torch.no_grad():
        trained_features = trainer.model.joint_adapters.eval()(batch)
        loaded_features = network.encoder.semantic(standardised(images, *batch.statistics[::2].split(1, 1)))
    assert trained_features[::2].abs().mean() > 1e-3 and not trained_features[1::2].any()
    assert (loaded_features - trained_features[::2]).abs().mean() < 0.01 * trained_features[::2].abs().mean()
    assert not torch.equal(network.update.local.bias, load_network().update.local.bias)
    assert load_describer("M", path, backbone) is not None
    with pytest.raises(InputError, match="began with adapters"):
        Trainer(TrainingConfig(tmp_path, recipe, Sources(megadepth=megadepth), steps=3), ProcessGroup("cpu"))


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--adapter", "XL"], "expected M or L"), (["--adapter", "M", "--variant", "L"], "cannot be used with")],
)
def test_invalid_adapter_options_are_rejected(tmp_path, options, message):
    assert message in run_command("train", "-o", tmp_path, "--steps", 1, *options, status=1)


def test_training_starts_from_exactly_s(backbone):
    model = TrainableModel("M", RECIPE, "", backbone)
    model.begin(torch.device("cpu"))
    torch.testing.assert_close(descriptors(model.network.eval()), descriptors(load_network()), atol=1e-4, rtol=0)


def test_the_small_file_gives_the_network_that_was_trained(trained):
    network, settings = trained
    assert sum(x.nbytes for x in read_weights(settings["weights"], "M")[0].values()) < 5e6
    moved = (descriptors(network) - descriptors(load_network())).abs().mean()
    assert moved > 1e-3 and (descriptors(load_network(**settings)) - descriptors(network)).abs().mean() < moved / 20


@pytest.mark.parametrize("engine", ["torch", pytest.param("openvino", marks=needs("openvino", "onnx"))])
def test_m_matches_and_tracks(trained, engine):
    (first, second, homography), matcher = pair(), Matcher(engine=engine, **trained[1])
    assert_right(matcher.match(first, second), homography)
    tracker = Tracker(matcher)
    before, after = tracker.update(first, 0.0), tracker.update(second, 0.1)
    _, old, new = np.intersect1d(before.ids, after.ids, return_indices=True)
    assert (
        len(old) > 80
        and np.median(np.linalg.norm(transform(homography, before.points[old]) - after.points[new], axis=1)) < 0.3
    )


def test_m_exports_and_never_reads_the_device(trained, tmp_path):
    pytest.importorskip("onnx")
    options = [part for name, value in trained[1].items() for part in (f"--{name}", value)]
    result = CliRunner().invoke(main, ["export", str(tmp_path), "--size", "320x256", "--windows", "64", *options])
    assert result.exit_code == 0 and (tmp_path / "describe.onnx").exists(), result.output
    engine = Engine(load_network(**trained[1]), torch.device("meta"), "float16")
    engine.upload = lambda array: torch.from_numpy(array).to("meta")
    assert StageRunner(engine).encode(probe_views()[0]).sixteenth.shape == (1, 256, 16, 20)


def test_another_s_or_backbone_is_refused(trained, tmp_path):
    settings = trained[1]
    tensors, metadata = read_weights(settings["weights"], "M")
    write_weights(tmp_path / "m", tensors, "M", base_sha256="0" * 64)
    write_weights(tmp_path / "l", tensors, "L", base_sha256=metadata["base_sha256"])
    write_weights(tmp_path / "cut", dict(sorted(tensors.items())[:-1]), "M", base_sha256=metadata["base_sha256"])
    for variant, name, cause in (("M", "m", "another S"), ("L", "l", "dinov2-large"), ("M", "cut", "does not fit")):
        with pytest.raises(SetupError, match=cause):
            load_network(variant, str(tmp_path / name), settings["backbone"])
