"""The optimisation, in steps that can stop and resume without changing a bit of the result."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from repscope.core.errors import InputError
from repscope.core.randomness import private_generators, reseed
from repscope.core.weight_files import Tensors
from repscope.train.deep_infomax.averaging import Average
from repscope.train.deep_infomax.examples import Examples
from repscope.train.deep_infomax.files import Saved
from repscope.train.deep_infomax.history import TERMS
from repscope.train.deep_infomax.objective import DeepInfoMaxLoss
from repscope.train.deep_infomax.settings import TrainingSchedule

_SETTLING_BATCHES = 32
_NORM_STATISTICS = re.compile("running_(mean|var)|num_batches_tracked")
_ORDER, _STEP, _SETTLE = range(1, 4)


class DivergenceError(InputError, FloatingPointError):
    """Training met NaN or infinity.

    Attributes:
        step: The step at which it did, counting from 1.
        checkpoint: The file that holds the last good state, if one was written.
    """

    step: int
    checkpoint: Path | None


class Loop:
    """One run. It must be driven inside ``private_generators``.

    Every draw is seeded from the run's seed and the step's number, so a checkpoint needs no
    generator's state.

    Attributes:
        losses: The terms at each step taken so far.
        last_good: The latest checkpoint and its step, for the message if the run diverges.
    """

    def __init__(
        self,
        encoder: nn.Module,
        objective: DeepInfoMaxLoss,
        examples: Examples,
        schedule: TrainingSchedule,
        seed: int,
    ) -> None:
        self.encoder, self.objective, self.examples = encoder, objective, examples
        self.device, self.seed = examples.device, seed
        self.per_epoch = schedule.steps_per_epoch(len(examples))
        self.total = schedule.epochs * self.per_epoch
        self.dtype = schedule.dtype_on(self.device)
        self.losses: list[list[float]] = []
        self.last_good: tuple[Path, int] | None = None
        self.average, self.finished = Average(encoder), False

        rate = schedule.learning_rate
        groups = [{"params": list(encoder.parameters())}, *objective.parameter_groups(rate)]
        self.optimizer = torch.optim.Adam(groups, lr=rate, fused=True)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.dtype == torch.float16)

    @property
    def step(self) -> int:
        return len(self.losses)

    def steps(self) -> Iterator[int]:
        """Train to the end, and yield the count of steps after each."""
        self.encoder.train()
        while self.step < self.total:
            epoch, done = divmod(self.step, self.per_epoch)
            for batch in self._batches(epoch)[done:]:
                reseed(self.device, self.seed, _STEP, self.step)
                self._take_step(batch)
                yield self.step

    def finish(self) -> None:
        """Put the averaged weights in the encoder, and give batch norm their statistics."""
        self.average.swap()
        self.finished = True
        norms = [part for part in self.encoder.modules() if isinstance(part, _BatchNorm)]
        momenta = [norm.momentum for norm in norms]
        for norm in norms:
            norm.reset_running_stats()
            norm.momentum = None
        with torch.no_grad():
            for batch in self._batches(0)[: _SETTLING_BATCHES if norms else 0]:
                reseed(self.device, self.seed, _SETTLE, batch[0])
                self.examples.encode(batch)
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum
        self.encoder.eval().zero_grad()

    def snapshot(self, record: dict[str, Any]) -> Saved:
        """All that resuming needs. A state that is not finite never becomes a checkpoint."""
        weights = {"encoder": self.encoder.state_dict(), "objective": self.objective.state_dict()}
        # Only learned tensors are checked: a fixed buffer, such as a mask, may hold infinity.
        learned: list[torch.Tensor] = [*self.encoder.parameters(), *self.objective.parameters()]
        learned += [b for name, b in self.encoder.named_buffers() if "running_" in name]
        if not torch.stack([value.isfinite().all().to(self.device) for value in learned]).all():
            raise self._diverged("The weights", self.step)
        moments: Tensors = {
            f"{index}.{name}": value
            for index, state in self.optimizer.state_dict()["state"].items()
            for name, value in state.items()
        }
        losses = torch.tensor(self.losses, dtype=torch.float64).view(-1, len(TERMS))
        return Saved(
            record | {"resume": {"scaler": self.scaler.state_dict(), "finished": self.finished}},
            weights
            | {"spare": self.average.spare, "optimizer": moments, "history": {"losses": losses}},
        )

    def resume(self, saved: Saved) -> None:
        saved.restore("encoder", self.encoder)
        saved.restore("objective", self.objective)
        state: dict[int, Tensors] = {}
        for key, value in saved.parts.get("optimizer", {}).items():
            index, _, name = key.partition(".")
            state.setdefault(int(index), {})[name] = value
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
        self.scaler.load_state_dict(saved.record["resume"]["scaler"] or self.scaler.state_dict())
        self.average.restore(saved.parts["spare"])
        if saved.record["resume"]["finished"]:
            self.average.swap()
        self.losses = saved.parts["history"]["losses"].tolist()

    def replay_error(self, saved: Saved) -> float | None:
        """How far this encoder's loss is from the saved run's at its last step, if that can tell.

        Adam's moments give the weights before that step. The encoder is left as it was.
        """
        run, losses = saved.record["run"], saved.parts["history"]["losses"]
        exact = run["arithmetic"] == "float32" and self.dtype == torch.float32
        if not (exact and len(losses) and run["device"] == self.device.type):
            return None
        before = {name: value.clone() for name, value in self.encoder.state_dict().items()}
        try:
            self.resume(saved)
            states = filter(None, map(self.optimizer.state.get, self.encoder.parameters()))
            if all(state["exp_avg"].abs().max() < 1e-7 for state in states):
                return None  # the loss did not depend on the encoder
            for group in self.optimizer.param_groups:
                for weight in group["params"]:
                    if state := self.optimizer.state.get(weight):
                        first, second = (1 - b ** float(state["step"]) for b in group["betas"])
                        spread = (state["exp_avg_sq"] / second).sqrt() + group["eps"]
                        weight.data += group["lr"] * state["exp_avg"] / first / spread
            epoch, done = divmod(self.step - 1, self.per_epoch)
            self.encoder.train()
            with private_generators(self.device, self.seed, _STEP, self.step - 1):
                _, *terms = self.objective(*self.examples.encode(self._batches(epoch)[done]))
            # A buffer that moves with each pass, as spectral norm's does, cannot be wound back.
            for name, value in self.encoder.named_buffers():
                kept = saved.parts["encoder"].get(name, value).cpu()
                if not _NORM_STATISTICS.search(name) and not torch.equal(kept, value.cpu()):
                    return None
        finally:
            self.encoder.eval().load_state_dict(before)
        pairs = zip(terms, self.losses[-1], strict=True)
        return max(
            abs(now.item() - then) / (1 + abs(then)) for now, then in pairs if now is not None
        )

    def _batches(self, epoch: int) -> list[list[int]]:
        order = np.random.default_rng([self.seed, _ORDER, epoch]).permutation(len(self.examples))
        return [batch.tolist() for batch in np.array_split(order, self.per_epoch)]

    @torch.enable_grad()
    def _take_step(self, batch: list[int]) -> None:
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            features, code = self.examples.encode(batch)
            try:
                loss, *terms = self.objective(features, code)
            except InputError as error:
                # The shapes were checked at the start, which leaves scores that are not finite.
                raise self._diverged("The loss", self.step + 1) from error
        # One read for all, and before the step, so that a GPU works while the next batch is made.
        absent = loss.new_full((), math.nan)
        parts = [absent if part is None else part.detach() for part in (loss, *terms)]
        total, *values = torch.stack(parts).tolist()
        if not math.isfinite(total):
            raise self._diverged("The loss", self.step + 1)
        self.optimizer.zero_grad()
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.losses.append(values)
        self.average.update(self.step)

    def _diverged(self, what: str, step: int) -> DivergenceError:
        path, good = self.last_good or (None, 0)
        kept = f"The last good checkpoint is {path}, from step {good:,}; DeepInfoMax.load opens it."
        error = DivergenceError(
            f"{what} turned non-finite (NaN or infinity) at step {step:,}. "
            f"{kept if path else 'No checkpoint had been written.'} Start again with a lower "
            "learning_rate, input on a smaller scale, or precision='float32'."
        )
        error.step, error.checkpoint = step, path
        return error
