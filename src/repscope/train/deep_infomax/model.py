"""``rs.DeepInfoMax``."""

import math
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from repscope.core.devices import pick_device
from repscope.core.errors import InputError, counted
from repscope.core.files import is_result
from repscope.core.progress import task
from repscope.core.randomness import private_generators
from repscope.data.outputs import check_output
from repscope.data.readers.opening import open_samples
from repscope.data.readers.samples import Rejects, Samples
from repscope.models.capture.capture import capture
from repscope.models.loading import Model, load_model
from repscope.train.deep_infomax import setup
from repscope.train.deep_infomax.checkpoints import Checkpoints
from repscope.train.deep_infomax.encoder import ImageEncoder
from repscope.train.deep_infomax.evaluation import Evaluation, evaluate_encoder
from repscope.train.deep_infomax.files import Saved
from repscope.train.deep_infomax.history import LossCurves, loss_curves
from repscope.train.deep_infomax.loop import Loop
from repscope.train.deep_infomax.objective import DeepInfoMaxLoss
from repscope.train.deep_infomax.settings import Hyperparameters, TrainingSchedule
from repscope.train.monitor.monitor import Monitor

_LOOKS = 16


@dataclass(frozen=True)
class _TrainedParts:
    model: Model
    objective: DeepInfoMaxLoss
    record: dict[str, Any]
    losses: torch.Tensor
    sources: tuple[Path, ...]


class DeepInfoMax:
    """Learns a code without labels, by maximising its mutual information with a feature map.

    The defaults are the paper's DIM(L). ``alpha=1, beta=0, gamma=1`` is its DIM(G).

    Args:
        alpha: The weight of the global term, between the whole map and the code.
        beta: The weight of the local term, between each position of the map and the code.
        gamma: The weight of the adversarial game that makes the code uniform on [0, 1].
        objective: ``"infonce"``, ``"jsd"`` or ``"dv"``.
        critic: ``"dot"`` or ``"concat"``.
        critic_units: The critics' width.
        code_dim: The width of the code of the paper's encoder; 64 by default.
        image_size: Scale every image to a square of this side, for the paper's encoder.
        encoder: Your own, as ``rs.capture`` takes a model. A module is trained in place.
        local_layer: The name of its layer that holds the local features.
        feature_axis: Which axis of one sample's local map holds the features, if that is unclear.
        sample_rate: The rate that your encoder needs its waveforms at.
        seed: For the weights, the order of the samples, dropout and augmentation.
        device: Where to train. ``"auto"`` takes a GPU if there is one.

    Attributes:
        monitor: The ``Monitor`` of the last ``fit(..., watch=True)``.
    """

    def __init__(
        self,
        alpha: float = 0.0,
        beta: float = 1.0,
        gamma: float = 0.1,
        *,
        objective: str = "infonce",
        critic: str = "dot",
        critic_units: int = 128,
        code_dim: int | None = None,
        image_size: int | None = None,
        encoder: Any = None,
        local_layer: str | None = None,
        feature_axis: int | None = None,
        sample_rate: int | None = None,
        seed: int = 0,
        device: str | torch.device = "auto",
    ) -> None:
        self.design = Hyperparameters(
            alpha=alpha,
            beta=beta,
            gamma=gamma,
            objective=objective,
            critic=critic,
            critic_units=critic_units,
            code_dim=code_dim,
            image_size=image_size,
            local_layer=local_layer,
            feature_axis=feature_axis,
            sample_rate=sample_rate,
            seed=seed,
        )
        if encoder is not None and (code_dim or image_size):
            raise InputError("code_dim and image_size shape the paper's encoder. Leave them out.")
        if encoder is not None and local_layer is None:
            raise InputError("Name your encoder's layer of local features, with local_layer=.")
        pick_device(device)
        self.device = device
        self.monitor: Monitor | None = None
        self._own = None if encoder is None else load_model(encoder)
        self._fitted: _TrainedParts | None = None

    @property
    def encoder(self) -> nn.Module:
        """The trained module, in eval mode and ready for ``rs.capture``."""
        return (self._own or self._trained.model).module

    @property
    def objective(self) -> DeepInfoMaxLoss:
        """The trained critics and discriminator. They take features with the channels last."""
        return self._trained.objective

    @property
    def history(self) -> LossCurves:
        fitted = self._trained
        return loss_curves(fitted.losses.numpy(), fitted.record, fitted.sources)

    def fit(
        self,
        images: Any,
        epochs: int = 20,
        *,
        batch_size: int = 64,
        learning_rate: float = 1e-3,
        precision: str = "auto",
        checkpoint: str | PathLike[str] | None = None,
        checkpoint_every: int | None = None,
        overwrite: bool = False,
        watch: bool = False,
        column: str | None = None,
        skip_bad: bool = False,
    ) -> Self:
        """Train. The paper's encoder starts afresh; your own starts from the weights it has.

        Args:
            images: Any data that ``rs.capture`` takes. Labels are ignored.
            epochs: Passes over the data, counting those that a resumed checkpoint has made.
            batch_size: The most samples in a step. Each has the others as its negatives.
            learning_rate: Adam's. The discriminator learns at a tenth of it.
            precision: ``"float32"``, ``"bfloat16"`` or ``"float16"``. ``"auto"`` is mixed
                precision on a GPU, and float32 elsewhere.
            checkpoint: A file to keep the run's state in. The same call resumes it.
            checkpoint_every: The steps between checkpoints; an epoch's by default.
            overwrite: Start afresh, and replace what is at ``checkpoint``.
            watch: Follow the layers' geometry, in ``.monitor``.
            column: The table's column that holds the file names.
            skip_bad: Leave out unusable samples, and list them in ``history.notes``.

        Raises:
            DivergenceError: If the loss turns non-finite.
        """
        schedule = TrainingSchedule(
            epochs=epochs, batch_size=batch_size, learning_rate=learning_rate, precision=precision
        )
        kept = Checkpoints(checkpoint, checkpoint_every, overwrite)
        design, rejects = self.design, Rejects(skip_bad)
        with private_generators(pick_device(self.device), design.seed):
            samples = setup.training_part(open_samples(images, rejects, column=column))
            model = self._own or setup.image_model(samples, design)
            examples = setup.open_examples(model, samples, rejects, design, self.device, images)
            shape = setup.objective_shape(examples, design)
        objective = setup.build_objective(shape, design)
        objective.to(examples.device, examples.dtype)
        loop = Loop(model.module, objective, examples, schedule, design.seed)
        with private_generators(loop.device, design.seed):
            record = setup.describe(model, samples, rejects, loop, design, own=bool(self._own))
        record |= {"schedule": asdict(schedule), "objective_shape": shape}
        kept.begin(loop, record, samples.files)
        self._fitted = None
        with task("Training", loop.total - loop.step) as advance:
            self.monitor = self._watch(model, samples, loop) if watch else None
            with private_generators(loop.device, design.seed):
                with self.monitor or nullcontext():
                    for _ in loop.steps():
                        kept.pass_step(loop)
                        advance(1)
                loop.finish()
        losses = kept.write(loop).parts["history"]["losses"]
        self._fitted = _TrainedParts(model, objective, record, losses, samples.files)
        return self

    def transform(self, images: Any, *, batch_size: int = 128, **options: Any) -> torch.Tensor:
        """The code Y, with a row for each sample. ``options`` go to ``rs.capture``."""
        model, record = self._trained.model, self._trained.record
        layer, module = setup.output_layer(model), model.module
        options = self._reading | options
        with module.checking_scale() if isinstance(module, ImageEncoder) else nullcontext():
            code = capture(module, images, [layer], "mean", batch_size, self.device, **options)
        return code[layer].sigmoid() if record["squashed"] else code[layer]

    def evaluate(
        self, data: Any, target: Any = None, split: Any = None, **options: Any
    ) -> Evaluation:
        """The paper's evaluations of the trained encoder. See ``rs.evaluate_encoder``."""
        options = self._reading | {"seed": self.design.seed, "device": self.device} | options
        return evaluate_encoder(self.encoder, data, target, split, **options)

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> Path:
        """Write one safetensors file. One that exists is replaced only with ``overwrite=True``."""
        fitted = self._trained
        parts = {
            "encoder": fitted.model.module.state_dict(),
            "objective": fitted.objective.state_dict(),
            "history": {"losses": fitted.losses},
        }
        if not is_result(path := Path(path).expanduser()):
            check_output(path, fitted.sources, formats=False)
        return Saved(fitted.record, parts).save(path, overwrite)

    @classmethod
    def load(
        cls, path: str | PathLike[str], encoder: Any = None, *, device: str | torch.device = "auto"
    ) -> Self:
        """Open a saved model or a checkpoint.

        Args:
            encoder: If it was trained with your own, one built the same way, to take the weights.
        """
        path = Path(path).expanduser()
        saved = Saved.read(path)
        record = {key: value for key, value in saved.record.items() if key != "resume"}
        if encoder is None and record["image_shape"] is None:
            raise InputError(
                f"{path} holds the weights of your own {record['run']['model']}, and no code. "
                "Build that module, and pass it as encoder=."
            )
        loaded = cls(**record["design"], encoder=encoder, device=device)
        with private_generators(torch.device("cpu"), 0):
            model = loaded._own or setup.paper_model(record["image_shape"], loaded.design)
        objective = setup.build_objective(record["objective_shape"], loaded.design)
        saved.restore("encoder", model.module.eval())
        saved.restore("objective", objective)
        losses = saved.parts["history"]["losses"]
        loaded._fitted = _TrainedParts(model, objective, record, losses, (path,))
        return loaded

    def __repr__(self) -> str:
        d = self.design
        state = counted(len(self._fitted.losses), "step") if self._fitted else "not fitted"
        weights = f"alpha={d.alpha:g}, beta={d.beta:g}, gamma={d.gamma:g}"
        return f"DeepInfoMax({weights}, objective={d.objective!r}; {state})"

    @property
    def _trained(self) -> _TrainedParts:
        if self._fitted is None:
            raise InputError("This model is not trained. Call fit, or use DeepInfoMax.load.")
        return self._fitted

    @property
    def _reading(self) -> dict[str, Any]:
        """What ``rs.capture`` needs to prepare samples as training did."""
        return {"processor": self._trained.model.processor, "sample_rate": self.design.sample_rate}

    def _watch(self, model: Model, samples: Samples, loop: Loop) -> Monitor:
        return Monitor(
            model.module,
            data=samples,
            every=max(1, math.ceil((loop.total - loop.step) / _LOOKS)),
            start=loop.step,
            seed=self.design.seed,
            processor=model.processor,
            sample_rate=self.design.sample_rate,
            skip_bad=True,
        )
