"""A monitor as a callback for the transformers ``Trainer``."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset

from repscope.core.errors import optional
from repscope.core.randomness import private_generators
from repscope.train.monitor.history import Scalars


def trainer_callback(
    *,
    begin: Callable[[int, Any], Scalars],
    step: Callable[[int], Scalars],
    end: Callable[[], Scalars],
    log: Callable[[Scalars], Any] | None,
) -> Any:
    """The class is made here because its base may not be installed."""
    base: Any = optional("transformers", "models").TrainerCallback

    def report(scalars: Scalars, control: Any) -> None:
        if scalars and log:
            # Trainer.log clears this flag, which would cost the Trainer its own entry.
            due = control.should_log
            log(scalars)
            control.should_log = due

    class MonitorCallback(base):  # type: ignore[misc]
        def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
            report(begin(state.global_step, given["train_dataloader"]), control)

        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            report(step(state.global_step), control)

        def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            report(end(), control)

    return MonitorCallback()


def batch_from(loader: Any, size: int, seed: int) -> dict[str, Any]:
    """One large batch, if there is one to be had. Iterating the loader would change training."""
    dataset = loader.dataset
    if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__"):
        return {}
    chosen = np.random.default_rng(seed).permutation(len(dataset))[:size]
    with private_generators(torch.device("cpu"), seed):
        batch = loader.collate_fn([dataset[int(index)] for index in chosen])
    return dict(batch) if isinstance(batch, Mapping) else {}
