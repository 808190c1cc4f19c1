"""Learned tokens, set in the template and passed through the frozen text encoder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import CLIPTextModel, CLIPTokenizer

from gcpl_med.backbones.stable_diffusion.files import load_network
from gcpl_med.errors import GcplError

_PLACEHOLDER = "<class>"


class TemplateEncoder:
    """The tokens stay outside the embedding table, where weight decay cannot reach other words."""

    def __init__(self, folder: Path, template: str, vectors: int, device: torch.device) -> None:
        self.template, self.vectors, self.device = template, vectors, device
        self.tokenizer = CLIPTokenizer.from_pretrained(folder / "tokenizer")
        options: dict[str, Any] = {"attn_implementation": "sdpa", "dtype": torch.float32}
        self.model = load_network(CLIPTextModel, folder, "text_encoder", device, **options)
        self.table = self.model.get_input_embeddings()
        if len(self.tokenizer) > len(self.table.weight):
            raise GcplError(
                f"The tokenizer in {folder} has {len(self.tokenizer):,} words, and the text "
                f"encoder {len(self.table.weight):,}. Download the weights again, or choose others."
            )

        self.tokenizer.add_tokens(_PLACEHOLDER)
        ids = self._tokenize([" ".join([_PLACEHOLDER] * vectors)])[0]
        self.slots = (ids == self.tokenizer.convert_tokens_to_ids(_PLACEHOLDER)).nonzero()[:, 0]
        if len(self.slots) != vectors:
            raise GcplError(
                f"{vectors} vectors and the template {template!r} do not fit in {len(ids)} tokens. "
                "Lower `vectors` or shorten `template`."
            )
        self.ids = ids.index_fill(0, self.slots, 0)

    def initial(self, word: str) -> Tensor:
        """[vectors, D]: the word's tokens if there is one a vector, and otherwise their mean."""
        tokens = self.table.weight[self.tokenizer(word, add_special_tokens=False).input_ids]
        return tokens if len(tokens) == self.vectors else tokens.mean(0).expand(self.vectors, -1)

    def with_tokens(self, prompts: Tensor) -> Tensor:
        """[C, length, D] text states for [C, vectors, D] tokens."""
        # CLIPTextModel takes no embeddings, so they replace the table's output.
        with self.table.register_forward_hook(
            lambda _module, _ids, words: words.index_copy(1, self.slots, prompts)
        ):
            return self.model(self.ids.expand(len(prompts), -1)).last_hidden_state

    def with_names(self, names: Sequence[str]) -> Tensor:
        return self.model(self._tokenize(names)).last_hidden_state

    def empty(self) -> Tensor:
        return self.model(self._pad([""])).last_hidden_state

    def _tokenize(self, names: Sequence[str]) -> Tensor:
        return self._pad([self.template.replace("{}", name) for name in names])

    def _pad(self, texts: list[str]) -> Tensor:
        batch = self.tokenizer(texts, padding="max_length", truncation=True, return_tensors="pt")
        return batch.input_ids.to(self.device)
