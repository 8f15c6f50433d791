"""Runs a recipe's phases within a budget of steps or minutes, and goes on from its checkpoint if there is one."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from coreMatch_ros.errors import InputError, SetupError
from coreMatch_ros.network.weights import digest, load_network, shipped_path
from coreMatch_ros.tools.evaluation.pairs import PairSet
from coreMatch_ros.tools.training.checkpoint import NAME, part_of, read_checkpoint, read_identity, write_checkpoint
from coreMatch_ros.tools.training.data.batch import Batch
from coreMatch_ros.tools.training.data.source_sampler import Sources, SourceSampler
from coreMatch_ros.tools.training.optimisers import Optimiser
from coreMatch_ros.tools.training.recipe import Phase, Recipe
from coreMatch_ros.tools.training.train_step import ProcessGroup, TrainStep
from coreMatch_ros.tools.training.trainable_model import TrainableModel
from coreMatch_ros.tools.training.validation import score_held_out, seed_torch, validate

# From scratch the global match is useless at first, so the update starts by learning mostly from priors.
EARLY_PRIOR_SHARE, EARLY_STEPS = 0.6, 4000
VALIDATIONS = 4  # in a run
LABELS_NAME, BEST_DIRECTORY = "labels.safetensors", "best"


@dataclass(frozen=True)
class TrainingConfig:
    output_directory: Path
    recipe: Recipe
    sources: Sources
    variant: str = "S"
    weights: str = ""
    backbone: str = ""
    steps: int | None = None
    minutes: float | None = None
    validation: tuple[PairSet, ...] = ()
    checkpoint_seconds: float = 30.0
    compiled: bool = False
    seed: int = 0
    joint_backbones: dict[str, str] = field(default_factory=dict)  # see `JointAdapters`
    labels: Path | None = None  # defaults to LABELS_NAME in `output_directory`
    label_minutes: float = 5.0


def validate_batch_sizes(config: TrainingConfig, process_count: int) -> None:
    for shape in (x for phase in config.recipe.phases for x in (phase, phase.interleave) if x is not None):
        if shape.batch % process_count:
            raise InputError(f"a batch of {shape.batch} cannot be shared equally between {process_count} processes")
        if shape.batch // process_count <= len(config.joint_backbones):
            minimum = (len(config.joint_backbones) + 1) * process_count
            raise InputError(f"batch is {shape.batch}, and --adapter needs at least {minimum}: a pair for each variant")


class Trainer:
    def __init__(self, config: TrainingConfig, group: ProcessGroup) -> None:
        self.config, self._group = config, group
        directory, recipe = config.output_directory, config.recipe
        validate_batch_sizes(config, group.size)
        start = self._read_checkpoint()
        if not self._restored and any(directory.glob("corematch-*.safetensors")):
            raise InputError(f"{directory} holds weights but no checkpoint: choose another --output directory")
        torch.manual_seed(config.seed)  # the same start in every process
        self.model = TrainableModel(config.variant, recipe, start, config.backbone, config.joint_backbones)

        if not group.is_main_process:
            group.broadcast(0)  # waits until the main process has written the labels
        labels_path, label_seconds = config.labels or directory / LABELS_NAME, 60 * config.label_minutes
        self._sampler = SourceSampler(
            config.sources, recipe, self.model.network, group.device, labels_path, label_seconds, config.seed
        )
        self._held_out: dict[str, list[Batch]] = {}
        if group.is_main_process:
            group.broadcast(0)
            if recipe.held_out_pairs:
                with seed_torch(group.device):
                    self._held_out = self._sampler.create_held_out_batches(recipe.phases[-1])

        self.model.begin(group.device)
        if self._restored:
            for name, tensor in self.model.state().items():
                tensor.copy_(self._restored[f"network.{name}"])
        self._validations = math.floor(self._progress() * VALIDATIONS)

    def _read_checkpoint(self) -> str:
        """Returns the S to start from, or an empty string for the package's."""
        config, recipe = self.config, self.config.recipe
        start, start_copy = config.weights, config.output_directory / shipped_path("S").name
        is_resumed = (config.output_directory / NAME).exists()
        if is_resumed and not start and config.variant != "S" and start_copy.exists():
            start = str(start_copy)
        self._identity = {
            "variant": config.variant,
            "weights": None if recipe.from_scratch else digest(Path(start or shipped_path("S")).expanduser()),
            "adapters": list(config.joint_backbones) or None,
            **recipe.model_dump(include={"attention", "optimiser", "rank"}),
        }
        if is_resumed and not start and config.variant == "S" and not recipe.from_scratch:
            # The checkpoint holds all of S, so it also resumes in a release that ships another S.
            self._identity["weights"] = read_identity(config.output_directory)["weights"] or self._identity["weights"]
        self._restored, self.position = read_checkpoint(config.output_directory, self._identity)
        return start

    def _progress(self) -> float:
        steps, minutes = self.config.steps or math.inf, self.config.minutes or math.inf
        return min(1.0, max(self.position.step / steps, self.position.seconds / 60 / minutes))

    def _prior_share(self) -> float:
        recipe = self.config.recipe
        if recipe.from_scratch and recipe.prior_share:
            return max(recipe.prior_share, EARLY_PRIOR_SHARE - self.position.step / EARLY_STEPS)
        return recipe.prior_share

    def train(self) -> None:
        config, position = self.config, self.position
        directory, is_main = config.output_directory, self._group.is_main_process
        directory.mkdir(parents=True, exist_ok=True)
        self._curves = SummaryWriter(directory / "curves", purge_step=position.step + 1) if is_main else None
        if self._held_out and position.step == 0:
            scores = score_held_out(self.model.network, self._held_out, config.recipe)
            position.initial_loss = position.best_loss = scores["held_out/loss"]
            self._log_metrics(scores)
        self._bar = tqdm(
            total=100,
            bar_format="{l_bar}{bar}| {elapsed}<{remaining}",
            initial=100 * self._progress(),
            disable=None if is_main else True,
        )
        self._clock, self._saved_at = time.monotonic() - position.seconds, position.seconds
        train_step = None
        while self._progress() < 1:
            index = config.recipe.phase_at(self._progress())
            parts = config.recipe.phases[index].parts
            if train_step is None or parts != position.parts:
                optimiser = Optimiser(self.model.unfreeze(parts), config.recipe)
                if self._restored and parts == position.parts:
                    optimiser.restore(part_of(self._restored, "optimiser."))
                self._restored, position.parts = {}, parts
                train_step = TrainStep(self.model, optimiser, config.recipe, self._group, config.compiled)
            self._train_phase(index, train_step)
        self._bar.close()
        if self._curves:
            self._curves.close()
            self.model.write(directory)
            self._log_summary()

    def _train_phase(self, index: int, train_step: TrainStep) -> None:
        recipe, position, group = self.config.recipe, self.position, self._group
        streams: dict[Phase, Iterator[Batch]] = {}
        while True:
            phase = recipe.phases[index].get_step_phase(position.step)
            if phase not in streams:
                seed = hash((self.config.seed, position.step, group.rank)) % 2**30  # a resumed run sees new pairs
                torch.manual_seed(seed)
                streams[phase] = self._sampler.generate_batches(phase, phase.batch // group.size, seed)
            rate_share = recipe.rate_share(position.step, self._progress())
            train_step(next(streams[phase]), phase, rate_share, self._prior_share())
            position.step += 1
            (position.seconds,) = group.broadcast(time.monotonic() - self._clock)
            self._bar.update(100 * self._progress() - self._bar.n)
            ends = self._progress() >= 1 or recipe.phase_at(self._progress()) != index
            if ends or position.seconds - self._saved_at >= self.config.checkpoint_seconds:
                self._saved_at = position.seconds
                self._save_and_report(train_step)
            if ends:
                return

    def _save_and_report(self, train_step: TrainStep) -> None:
        metrics, non_finite_count = train_step.pop_metrics()
        self.position.non_finite_steps += non_finite_count
        if not self._group.is_main_process:
            return
        state = {f"network.{name}": tensor for name, tensor in self.model.state().items()}
        if not all(tensor.isfinite().all() for tensor in state.values()):
            raise SetupError(
                "the weights are no longer finite: run the command again to go on from the last checkpoint"
            )
        state |= {f"optimiser.{name}": tensor for name, tensor in train_step.optimiser.state().items()}
        is_validation_due = self._progress() * VALIDATIONS >= self._validations + 1
        if is_validation_due and self._held_out:
            metrics |= self._keep_best_weights()
        write_checkpoint(self.config.output_directory, state, self.position, self._identity)
        weights_path = self.model.write(self.config.output_directory)
        if is_validation_due and self.config.validation:
            network = self.model.network
            if self.config.variant != "S":  # only loading folds in the low-rank changes
                network = load_network(self.config.variant, str(weights_path), self.config.backbone)
            scores = validate(network, list(self.config.validation), self._group.device)
            metrics |= {f"auc/{name}": score for name, score in scores.items()}
        self._validations = math.floor(self._progress() * VALIDATIONS)
        self._log_metrics(metrics | {"non_finite_steps": self.position.non_finite_steps})

    def _keep_best_weights(self) -> dict[str, float]:
        """Returns the held-out scores, and writes the weights to BEST_DIRECTORY if their loss is the lowest so far."""
        scores, position = score_held_out(self.model.network, self._held_out, self.config.recipe), self.position
        if position.best_loss is None or scores["held_out/loss"] < position.best_loss:
            position.best_loss, position.best_step = scores["held_out/loss"], position.step
            (directory := self.config.output_directory / BEST_DIRECTORY).mkdir(exist_ok=True)
            self.model.write(directory)
        return scores

    def _log_metrics(self, metrics: dict[str, float]) -> None:
        assert self._curves is not None
        for name, value in metrics.items():
            self._curves.add_scalar(name, value, self.position.step)
        self._curves.flush()
        tqdm.write(f"step {self.position.step}: " + " ".join(f"{name}={value:.4g}" for name, value in metrics.items()))

    def _log_summary(self) -> None:
        position, best_directory = self.position, self.config.output_directory / BEST_DIRECTORY
        if position.non_finite_steps:
            tqdm.write(f"{position.non_finite_steps} of {position.step} steps had non-finite gradients, set to zero")
        if position.initial_loss is not None and position.best_step:
            losses = f"{position.initial_loss:.3f} at step 0, {position.best_loss:.3f} at step {position.best_step}"
            tqdm.write(f"Held-out loss: {losses}. Those weights are in {best_directory}")
        elif position.initial_loss is not None:
            tqdm.write(f"Held-out loss: never below the starting weights' {position.initial_loss:.3f}")
