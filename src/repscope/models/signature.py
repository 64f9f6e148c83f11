"""How a model's ``forward`` takes its input."""

import inspect
from typing import Any

import torch
from torch import nn

from repscope.models.loading import is_transformers

Inputs = dict[str, torch.Tensor]
MASK = "attention_mask"


class Signature:
    """Binds named inputs to a module's arguments.

    Attributes:
        names: Its named arguments, in order.
        required: Those that it cannot do without; at least its first.
        takes_dict: Whether its one argument is the whole batch, as a dict.
    """

    def __init__(self, module: nn.Module) -> None:
        parameters = list(inspect.signature(module.forward).parameters.values())
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self.names = [p.name for p in named]
        self._is_transformers = is_transformers(module)
        kinds = {p.kind for p in parameters}
        self._any_keyword = inspect.Parameter.VAR_KEYWORD in kinds and not self._is_transformers
        self._only_keywords = kinds == {inspect.Parameter.VAR_KEYWORD}
        self.takes_dict = False
        required = [p.name for p in named if p.default is p.empty]
        if self._is_transformers:
            required = [n for n in self.names if n == getattr(module, "main_input_name", None)]
        self.required = required or self.names[:1] or ["input"]

    @property
    def takes_any_name(self) -> bool:
        return self.takes_dict or self._only_keywords

    def accepts(self, name: str) -> bool:
        return name in self.names or self._any_keyword or self.takes_dict

    def bind(self, inputs: Inputs) -> tuple[list[Any], dict[str, Any]]:
        """The first input goes to the first argument, whatever either is called."""
        if self.takes_dict:
            return [inputs], {}
        keywords: dict[str, Any] = {name: v for name, v in inputs.items() if self.accepts(name)}
        if self._is_transformers or self._only_keywords:
            return [], keywords
        if MASK in inputs and MASK not in self.names and "mask" in self.names:
            keywords.setdefault("mask", inputs[MASK])
        first = self.required[0] if self.required[0] in inputs else next(iter(inputs))
        keywords.pop(first, None)
        return [inputs[first]], keywords
