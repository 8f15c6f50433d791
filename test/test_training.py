import json
import subprocess
import sys
import time

import cv2
import numpy as np
import pytest
import torch
import yaml
from click.testing import CliRunner
from known import assert_right, pair, texture

for module in ("numba", "tensorboard", "h5py", "poselib"):
    pytest.importorskip(module)

from safetensors.torch import save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from coreMatch_ros import InputError, Matcher
from coreMatch_ros.cli import main
from coreMatch_ros.imaging.view import grid_points
from coreMatch_ros.network.grid import sample
from coreMatch_ros.network.weights import load_network, read_weights
from coreMatch_ros.tools.training.attention_ablation import attention_times
from coreMatch_ros.tools.training.checkpoint import NAME, read_checkpoint
from coreMatch_ros.tools.training.data.batch import apply_padding, draw_padding_mask
from coreMatch_ros.tools.training.data.megadepth import MegaDepth, megadepth_batches
from coreMatch_ros.tools.training.data.rendered import rendered_batches
from coreMatch_ros.tools.training.data.source_sampler import Sources, SourceSampler
from coreMatch_ros.tools.training.data.textures import load_atlas
from coreMatch_ros.tools.training.losses import METRICS, objective
from coreMatch_ros.tools.training.optimisers import Optimiser
from coreMatch_ros.tools.training.recipe import Phase, Recipe, read_recipe
from coreMatch_ros.tools.training.train_step import ProcessGroup
from coreMatch_ros.tools.training.trainer import Trainer, TrainingConfig

CPU = torch.device("cpu")
TINY = {"width": 96, "height": 64, "batch": 2, "iterations": 1}


def recipe_file(folder, **settings):
    (folder / "recipe.yaml").write_text(yaml.safe_dump({"warm_up_steps": 1, "phases": [TINY], **settings}))
    return str(folder / "recipe.yaml")


def curve(folder, name):
    events = EventAccumulator(str(folder / "curves"))
    events.Reload()
    return [event.value for event in events.Scalars(name)]


def metrics_of(network, batch, iterations=2):
    with torch.no_grad():
        values = objective(network.eval(), batch, torch.tensor(0.0), Recipe(), Phase(iterations=iterations))[1]
    return dict(zip(METRICS, values.tolist(), strict=True))


def test_rendered_truth_is_what_the_trained_network_finds(tmp_path):
    for name, image in (("a.png", texture((600, 520))), ("vis/b.png", pair()[0]), ("ir/b.png", 255 - pair()[0])):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        cv2.imwrite(str(tmp_path / name), image)
    atlas = load_atlas([tmp_path], [texture((512, 512), 2)], CPU)
    assert (atlas.photos, atlas.thermal_pairs) == (2, 1)
    torch.manual_seed(0)
    usual = next(rendered_batches(atlas, 8, 320, 256, 0.0, 3))
    found = metrics_of(load_network(), usual)
    assert found["coarse_within_2px"] > 0.6 and found["fine_within_half_px"] > 0.4
    usual, extreme = (next(rendered_batches(atlas, 128, 64, 64, extremes, 3)) for extremes in (0.0, 0.5))
    assert extreme.images.isfinite().all() and 0.02 < extreme.truth[:, 2].mean() < usual.truth[:, 2].mean()
    sampler = SourceSampler(
        Sources(photos=(tmp_path,)), Recipe(extremes=0.5, pattern_share=1), load_network(), CPU, tmp_path
    )
    corners = next(sampler.generate_batches(Phase(width=64, height=64), 64, 0)).images[:, 0, -2:, -2:].flatten(1)
    assert 0.15 < (corners.std(1) == 0).float().mean() < 0.4  # a quarter are padded, over the sensor's pattern
    (tmp_path / "ir/b.png").unlink()
    with pytest.raises(InputError, match="no partner in ir/"):
        load_atlas([tmp_path], [], CPU)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_gpu_renders_true_scenes_and_learns_from_them_in_a_captured_step(tmp_path):
    pytest.importorskip("numba_cuda")
    photos, gpu = tmp_path / "photos", ProcessGroup("cuda")
    photos.mkdir()
    cv2.imwrite(str(photos / "a.png"), texture((600, 520)))
    torch.manual_seed(0)
    batch = next(rendered_batches(load_atlas([photos], [], gpu.device), 16, 320, 256, 0.0, 3))
    assert metrics_of(load_network().to(gpu.device), batch)["coarse_within_2px"] > 0.6

    recipe = Recipe(from_scratch=True, warm_up_steps=10, phases=[Phase(width=128, height=96, batch=16)])
    Trainer(
        TrainingConfig(tmp_path / "run", recipe, Sources(photos=(photos,)), steps=200, checkpoint_seconds=1), gpu
    ).train()
    losses = curve(tmp_path / "run", "global")
    assert losses[-1] < 0.9 * losses[0]


def test_megadepth_gives_the_true_disparity_and_leaves_out_the_test_scenes(megadepth):
    data = MegaDepth(megadepth)
    batch = next(megadepth_batches(data, 1, 96, 64, 0, CPU))
    x, y, seen, known = batch.truth[0].numpy()
    assert len(data) == 2 and not known[:10].any() and known[10:].all()
    assert seen[10:, 5:].all() and not seen[:, :4].any()
    np.testing.assert_allclose(
        np.stack([x, y], 2)[10:], (grid_points((96, 64), 1).reshape(64, 96, 2) - (4, 0))[10:], atol=1e-3
    )
    assert (sample(batch.images[1:], batch.truth[:, :2], 1) - batch.images[:1])[0, 0][seen > 0].abs().max() < 0.01


def test_padding_is_never_marked_as_seen(megadepth):
    torch.manual_seed(0)
    batch = next(megadepth_batches(MegaDepth(megadepth), 8, 96, 64, 0, CPU))
    padded = apply_padding(batch, draw_padding_mask(batch.images, 1.0))
    seen = padded.truth[:, 2:3] > 0
    assert 0.3 < seen.sum() / batch.truth[:, 2].sum() < 0.9
    assert (sample(padded.images[8:], padded.truth[:, :2], 1) - padded.images[:8])[seen].abs().max() < 0.01


def test_adamw_gives_each_part_its_share_of_its_own_rate():
    weights = {name: torch.nn.Parameter(torch.zeros(20, 20)) for name in ("encoder.w", "update.w", "unused")}
    optimiser = Optimiser(weights, Recipe(optimiser="adamw", rate=0.01, encoder_rate=0.001))
    optimiser.set_rate(0.5)
    weights["encoder.w"].grad, weights["update.w"].grad = torch.ones(20, 20), -torch.ones(20, 20)
    optimiser.step()  # Adam's first step is as long as its rate
    assert [weight.mean().item() for weight in weights.values()] == pytest.approx([-0.0005, 0.005, 0])


@pytest.mark.parametrize("name", ["muon", "adamw"])
def test_a_gradient_that_is_not_finite_moves_nothing(name):
    weights = {"matrix": torch.nn.Parameter(torch.zeros(20, 20)), "bias": torch.nn.Parameter(torch.zeros(20))}
    optimiser = Optimiser(weights, Recipe(optimiser=name))
    optimiser.set_rate(1)
    weights["matrix"].grad, weights["bias"].grad = torch.ones(20, 20), torch.full((20,), torch.inf)
    assert not optimiser.step()
    assert not any(weight.any() for weight in weights.values())


# The optimiser's tensors in a format 1 checkpoint of S, and under which name each must go on.
FORMAT_1 = {
    "muon": [
        ("False-False-False", (20, 64, 1152), "small"),
        ("True-False-False", (8, 128, 432), "medium"),
        ("True-False-True", (7, 128, 2048), "medium_wide"),
        ("True-True-False", (58, 384, 768), "large"),
        ("True-True-True", (5, 512, 2304), "large_wide"),
        ("mean", (51328,), "mean"),
        ("square", (51328,), "square"),
    ],
    "adamw": [("mean", (10240512,), "mean"), ("square", (10240512,), "square")],
}


@pytest.mark.parametrize(("name", "square_memory"), [("muon", 0.99), ("adamw", 0.999)])
def test_a_format_1_checkpoint_resumes(tmp_path, megadepth, name, square_memory):
    network, stored = load_network().state_dict(), {}
    for key, shape, _ in FORMAT_1[name]:
        stored[f"optimiser.{key}"] = 1000 + 1000 * torch.rand(shape)  # so large that one gradient hardly shows
    stored |= {f"network.{key}": tensor.contiguous() for key, tensor in network.items()}
    stored["network.update.local.weight"] = torch.ones_like(stored["network.update.local.weight"])
    identity = {"variant": "S", "weights": "0" * 64, "attention": "dat", "optimiser": name, "rank": 16}  # of another S
    position = {"step": 7, "seconds": 6.9, "parts": "all"}
    metadata = {"format_version": "1", "position": json.dumps(position), "identity": json.dumps(identity)}
    save_file(stored | {"optimiser.steps": torch.tensor(7.0)}, tmp_path / NAME, metadata)

    recipe = Recipe(optimiser=name, phases=[Phase(**TINY)], rate=1e-6)
    Trainer(TrainingConfig(tmp_path, recipe, Sources(megadepth=megadepth), steps=8), ProcessGroup("cpu")).train()
    tensors, position = read_checkpoint(tmp_path, identity)
    assert position.step == tensors["optimiser.steps"] == 8
    assert (tensors["network.update.local.weight"] - 1).abs().max() < 1e-3
    for old, _, new in FORMAT_1[name]:
        memory = {"mean": 0.9, "square": square_memory}.get(new, 0.95)
        torch.testing.assert_close(tensors[f"optimiser.{new}"], memory * stored[f"optimiser.{old}"], atol=0.3, rtol=0)


@pytest.mark.parametrize("name", ["ours", "paper"])
def test_a_tiny_run_learns_from_scratch(tmp_path, megadepth, name):
    recipe = read_recipe(name)
    phases = [phase.model_copy(update=TINY) for phase in recipe.phases]
    run = TrainingConfig(
        tmp_path,
        recipe.model_copy(update={"phases": phases, "warm_up_steps": 2}),
        Sources(megadepth=megadepth),
        steps=16,
    )
    trainer, batch = Trainer(run, ProcessGroup("cpu")), next(megadepth_batches(MegaDepth(megadepth), 2, 96, 64, 0, CPU))
    before = metrics_of(trainer.model.network, batch, 1)
    trainer.train()
    after = metrics_of(load_network("S", str(tmp_path / "corematch-s.safetensors")), batch, 1)
    assert after["global"] < 0.7 * before["global"] and after["coarse"] < 0.7 * before["coarse"]
    assert len(curve(tmp_path, "loss")) >= 2


@pytest.mark.quick
def test_the_fine_phase_leaves_the_coarse_level_frozen(tmp_path, megadepth):
    recipe = Recipe(phases=[Phase(parts="fine", **TINY)], warm_up_steps=1, optimiser="adamw")
    Trainer(TrainingConfig(tmp_path, recipe, Sources(megadepth=megadepth), steps=2), ProcessGroup("cpu")).train()
    trained, start = read_weights(tmp_path / "corematch-s.safetensors", "S")[0], load_network().state_dict()
    changed = {
        name.split(".")[name.startswith("encoder")]
        for name in start
        if not torch.equal(start[name], trained[name].to(start[name].dtype))
    }
    assert changed == {"refiner", "fine", "context"}


def test_non_finite_steps_are_counted_across_a_resume(tmp_path, megadepth, capsys):
    recipe = Recipe(phases=[Phase(**TINY)], optimiser="adamw")
    for steps, factors in ((2, [torch.nan, 1]), (3, [torch.inf])):
        trainer = Trainer(
            TrainingConfig(tmp_path, recipe, Sources(megadepth=megadepth), steps=steps), ProcessGroup("cpu")
        )
        trainer.model.network.update.local.bias.register_hook(
            lambda gradient, factors=factors: gradient * factors.pop()
        )
        trainer.train()
    assert curve(tmp_path, "non_finite_steps") == [1, 2]
    assert "2 of 3 steps had non-finite gradients" in capsys.readouterr().out


def test_an_interleaved_shape_takes_its_share_of_the_steps(tmp_path, megadepth):
    interleave = {"share": 0.34, "width": 64, "height": 64, "batch": 1}
    recipe = read_recipe(recipe_file(tmp_path, optimiser="adamw", phases=[TINY | {"interleave": interleave}]))
    trainer = Trainer(TrainingConfig(tmp_path, recipe, Sources(megadepth=megadepth), steps=4), ProcessGroup("cpu"))
    shapes = []
    trainer.model.network.encoder.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape))
    trainer.train()
    assert [(shape[0], shape[3]) for shape in shapes] == [(4, 96), (4, 96), (2, 64), (4, 96)]
    assert read_recipe("real").phases[-1].interleave is None


def test_the_attention_ablation_trains_and_is_timed(tmp_path, megadepth):
    recipe = Recipe(from_scratch=True, attention="aggregated", phases=[Phase(**TINY)], warm_up_steps=1)
    Trainer(
        TrainingConfig(tmp_path, recipe, Sources(megadepth=megadepth), steps=4, checkpoint_seconds=0),
        ProcessGroup("cpu"),
    ).train()
    assert curve(tmp_path, "global")[-1] < curve(tmp_path, "global")[0]
    assert "matcher.transformer.layers.0.pool.weight" in read_weights(tmp_path / "corematch-s.safetensors", "S")[0]
    assert [side for side, *_ in attention_times(CPU, (64, 128), 1)] == [64, 128]


def test_fine_tuning_on_a_folder_of_frames_validates_and_gives_usable_weights(tmp_path, own_set):
    (tmp_path / "frames").mkdir()
    for index in range(4):
        cv2.imwrite(str(tmp_path / f"frames/{index}.png"), texture((400, 256))[:, 9 * index : 9 * index + 320])
    recipe = recipe_file(tmp_path, scene_weight=0, rate=1e-5, phases=[TINY | {"width": 160, "height": 128}])
    arguments = [
        "train",
        "-o",
        tmp_path / "run",
        "--recipe",
        recipe,
        "--recording",
        tmp_path / "frames",
        "--validate",
        own_set,
    ]
    result = CliRunner().invoke(main, [*map(str, arguments), "--steps", "2", "--device", "cpu"])
    assert result.exit_code == 0, result.output
    assert curve(tmp_path / "run", f"auc/{own_set.name}")[-1] > 70
    assert_right(
        Matcher(engine="torch", weights=tmp_path / "run/corematch-s.safetensors").match(*pair()[:2]), pair()[2]
    )
    other = CliRunner().invoke(main, [*map(str, arguments[:3]), "--recipe", "paper", "--steps", "3"])
    assert other.exit_code == 1 and "began with" in other.output


def train_command(tmp_path, megadepth, steps):
    options = ["--recipe", recipe_file(tmp_path, from_scratch=True), "--megadepth", megadepth, "--device", "cpu"]
    return ["-m", "coreMatch_ros", "train", "-o", tmp_path / "run", *options, "--steps", str(steps)]


def position_of(folder):
    identity = {"variant": "S", "weights": None, "attention": "dat", "optimiser": "muon", "rank": 16}
    return read_checkpoint(folder, identity)


def test_a_killed_run_resumes(tmp_path, megadepth):
    with subprocess.Popen(
        [sys.executable, *train_command(tmp_path, megadepth, 1000), "--checkpoint-seconds", "0"]
    ) as first:
        while first.poll() is None and not (
            (tmp_path / "run" / NAME).exists() and (tmp_path / f"run/{NAME}.partial").exists()
        ):
            time.sleep(0.005)  # until it is in the middle of writing a later checkpoint
        first.kill()
    reached = position_of(tmp_path / "run")[1].step
    subprocess.run([sys.executable, *train_command(tmp_path, megadepth, reached + 2)], check=True)
    tensors, position = position_of(tmp_path / "run")
    assert reached >= 1 and position.step == reached + 2 == tensors["optimiser.steps"]


TWO_PROCESSES = """
import sys, torch
from pathlib import Path
from coreMatch_ros.tools.training.data.source_sampler import Sources
from coreMatch_ros.tools.training.recipe import read_recipe
from coreMatch_ros.tools.training.train_step import ProcessGroup
from coreMatch_ros.tools.training.trainer import TrainingConfig, Trainer

folder, group = Path(sys.argv[1]), ProcessGroup("cpu")
config = TrainingConfig(folder / "run", read_recipe(sys.argv[2]), Sources(megadepth=Path(sys.argv[3])), steps=4)
trainer = Trainer(config, group)
start = trainer.model.network.update.local.weight.detach().clone()
trainer.train()
change = trainer.model.network.update.local.weight.detach() - start
torch.save((change, torch.initial_seed()), folder / f"{group.rank}.pt")
group.close()
"""


def test_two_processes_train_together(tmp_path, megadepth, monkeypatch):
    (tmp_path / "two.py").write_text(TWO_PROCESSES)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    recipe = recipe_file(
        tmp_path, from_scratch=True, phases=[TINY | {"parts": "coarse"}, TINY | {"interleave": TINY | {"width": 64}}]
    )
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    subprocess.run(
        [*torchrun, tmp_path / "two.py", tmp_path, recipe, megadepth],
        check=True,
        timeout=300,
    )
    (change0, seed0), (change1, seed1) = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert seed0 != seed1 and change0.abs().max() > 1e-4 and torch.equal(change0, change1)
    assert position_of(tmp_path / "run")[1].step == 4


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"phases": [{"widht": 64}]}, "nearest is 'width'"),
        ({"phases": [{"width": 100}]}, "multiple of 32"),
        ({"phases": [{"interleave": {"shaer": 0.5}}]}, "nearest is 'share'"),
        ({"attention": "aggregated"}, "from_scratch"),
    ],
)
def test_a_bad_recipe_names_its_fault(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read_recipe(recipe_file(tmp_path, **content))
