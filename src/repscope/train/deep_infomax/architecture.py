"""What an encoder does, apart from its weights."""

from typing import Any

import torch
from torch.utils.weak import WeakTensorKeyDictionary

from repscope.models.hooks import OperationWatcher
from repscope.train.deep_infomax.examples import Examples

# These change no value, and come and go with the device.
_MOVES = ("to", "contiguous", "clone", "detach", "cpu", "cuda")


def architecture(examples: Examples) -> list[str]:
    """The operations of a forward pass, then the modules' rates, some of which only train."""
    with torch.no_grad(), _Operations() as operations:
        examples.encode([0, 1])
    return operations.calls + [
        f"{name}.{key}={value}".lstrip(".")
        for name, module in examples.encoder.named_modules()
        for key, value in sorted(vars(module).items())
        if isinstance(value, float)
    ]


class _Operations(OperationWatcher):
    """Spells out each call, as ``leaky_relu(#3, 0.1)``, where #3 is the result of call 3."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[str] = []
        self._names = WeakTensorKeyDictionary()

    def watch(self, name: str, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        name = name.strip("_")
        first = result[0] if isinstance(result, tuple) and result else result
        if isinstance(first, torch.Tensor) and name in _MOVES:
            self._names[first] = self._spelt(args[0])
        elif isinstance(first, torch.Tensor) and first.is_floating_point():
            named = [v for k, v in kwargs.items() if k not in ("inplace", "device")]
            self.calls.append(name + self._spelt([*args, *named]))
            self._names[first] = f"#{len(self.calls)}"

    def _spelt(self, value: Any) -> str:
        if isinstance(value, torch.Tensor):
            return self._names.get(value, "tensor")
        if isinstance(value, list | tuple):
            return f"({', '.join(filter(None, map(self._spelt, value)))})"
        return str(value) if isinstance(value, int | float | str | slice) else ""
