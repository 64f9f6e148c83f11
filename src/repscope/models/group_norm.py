"""Letting padded clips share a batch in wav2vec2-base and its kin.

Their first convolution is normalised over time, padding included, which moves every frame. Here
that norm is taken over each clip's own frames. ``Pipeline`` still tests the outcome.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import nn

from repscope.models.hooks import ModuleCall, hooked


def norm_over_real_frames(body: Any, mask: torch.Tensor | None) -> AbstractContextManager[None]:
    """``mask`` marks the real samples of each right-padded waveform."""
    features = getattr(getattr(body, "base_model", body), "feature_extractor", None)
    first: Any = getattr(features, "conv_layers", [None])[0]
    if mask is None or not isinstance(getattr(first, "layer_norm", None), nn.GroupNorm):
        return nullcontext()
    frames = (mask.sum(1) - first.conv.kernel_size[0]) // first.conv.stride[0] + 1

    def redo(call: ModuleCall) -> None:
        for clip, count in enumerate(frames.tolist()):
            if count < call.output.shape[-1]:
                own = call.args[0][clip, None, :, :count]
                call.output[clip, :, :count] = first.layer_norm.forward(own)[0]

    return hooked({"norm": first.layer_norm}, redo, first=True)
