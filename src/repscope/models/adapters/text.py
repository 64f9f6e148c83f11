"""Text, through a transformers tokenizer."""

from typing import Any

import numpy as np
import torch

from repscope.data.readers.samples import BadSampleError
from repscope.models.adapters.base import Adapter, Window, WindowLimit
from repscope.models.session import ModelSession
from repscope.models.signature import MASK

# Tokenizers that know no limit give 1e30 as theirs.
_NO_LIMIT = 10**8
# Texts are measured before the work starts. This many tokens are kept, not tokenised again.
_REMEMBERED_TOKENS = 2**20


class Text(Adapter):
    """Tokenises each text alone and pads by itself, so the tokenizer is never reconfigured."""

    position = "token"
    can_pad = True
    most_per_batch = 2**14

    def __init__(self, session: ModelSession, tokenizer: Any, window: bool | float) -> None:
        self._tokenizer = tokenizer
        self._limit = WindowLimit(window, _limit(session, tokenizer), "tokens")
        self._remembered: dict[str, list[dict[str, list[int]]]] = {}
        self._tokens_left = _REMEMBERED_TOKENS
        self.pad_id = tokenizer.pad_token_id or 0

    def size(self, value: str) -> int:
        windows = self._tokenised(value)
        length = sum(len(window[MASK]) for window in windows)
        if length <= self._tokens_left:
            self._remembered[value] = windows
            self._tokens_left -= length
        return length

    def windows(self, value: str) -> list[Window]:
        return [
            Window({name: torch.from_numpy(np.array(ids)) for name, ids in w.items()}, len(w[MASK]))
            for w in self._remembered.get(value) or self._tokenised(value)
        ]

    def _tokenised(self, text: str) -> list[dict[str, list[int]]]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise BadSampleError("holds half of a surrogate pair, which is not text") from error
        masks = {"return_attention_mask": True, "return_special_tokens_mask": True}
        encoded = dict(self._tokenizer(text, verbose=False, **masks))
        special = encoded.pop("special_tokens_mask")
        if not special:
            raise BadSampleError("has no tokens")
        if all(special):
            return [encoded]
        # Every window gets the marks that the tokenizer put around the whole.
        start, stop = special.index(0), len(special) - special[::-1].index(0)
        spans = self._limit.spans(stop - start, overhead=len(special) - (stop - start))
        cuts = [slice(start + span.start, start + span.stop) for span in spans]
        return [{name: x[:start] + x[at] + x[stop:] for name, x in encoded.items()} for at in cuts]


def _limit(session: ModelSession, tokenizer: Any) -> int | None:
    limits = [tokenizer.model_max_length]
    config = session.config.get_text_config() if session.is_transformers else None
    if (positions := getattr(config, "max_position_embeddings", None) or 0) > 0:
        # RoBERTa and its kin number positions from just after the padding index.
        tables = (m for n, m in session.modules.items() if n.endswith("position_embeddings"))
        padding = getattr(next(tables, None), "padding_idx", None)
        limits.append(positions if padding is None else positions - padding - 1)
    return min(limits) if min(limits) < _NO_LIMIT else None
