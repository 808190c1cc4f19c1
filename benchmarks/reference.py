"""Our reading of the published recipe, straight on diffusers, to check and time the product with.

It is not the authors' code, and has not been compared with it. It uses TF32 and fused attention,
the VAE at every step, one image at a time, AdamW on the whole embedding table, and fp16 scoring in
batches of 64.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from diffusers import StableDiffusionPipeline
from torch import Tensor
from torch.nn import functional as F

ACCUMULATION, SCORING_BATCH = 4, 64


class Reference:
    def __init__(
        self, weights: Path, template: str, tokens: Tensor, device: torch.device | str = "cpu"
    ) -> None:
        """`tokens` [C, vectors, D] become new words at the end of the embedding table."""
        self.pipeline = StableDiffusionPipeline.from_pretrained(weights).to(device)
        self.template, self.device = template, device
        tokenizer, text = self.pipeline.tokenizer, self.pipeline.text_encoder
        self.words = [[f"<c{c}v{v}>" for v in range(tokens.shape[1])] for c in range(len(tokens))]
        tokenizer.add_tokens([word for words in self.words for word in words])
        text.resize_token_embeddings(
            max(len(tokenizer), text.config.vocab_size), mean_resizing=False
        )
        self.ids = torch.tensor([tokenizer.convert_tokens_to_ids(words) for words in self.words])
        for model in (self.pipeline.unet, self.pipeline.vae, text):
            model.requires_grad_(False)
        self.table = text.get_input_embeddings().weight
        self.table[self.ids] = tokens.to(device)
        self.original = self.table.clone()
        self.optimiser = torch.optim.AdamW([self.table.requires_grad_()], 2e-3, weight_decay=0.01)

    def text(self, names: Sequence[str]) -> Tensor:
        texts = [self.template.replace("{}", name) for name in names]
        batch = self.pipeline.tokenizer(
            texts, padding="max_length", truncation=True, return_tensors="pt"
        )
        return self.pipeline.text_encoder(batch.input_ids.to(self.device))[0]

    def class_text(self, labels: Iterable[int]) -> Tensor:
        return self.text([" ".join(self.words[label]) for label in labels])

    def encode(self, pixels: Tensor, sample: bool) -> Tensor:
        posterior = self.pipeline.vae.encode(pixels.to(self.device)).latent_dist
        latents = posterior.sample() if sample else posterior.mean
        return latents * self.pipeline.vae.config.scaling_factor

    def predict_noise(self, clean: Tensor, t: Tensor, noise: Tensor, text: Tensor) -> Tensor:
        unet, scheduler = self.pipeline.unet, self.pipeline.scheduler
        noisy = scheduler.add_noise(clean, noise, t)
        output = unet(noisy.to(unet.dtype), t, text.to(unet.dtype)).sample.float()
        if scheduler.config.prediction_type == "v_prediction":
            # ε = α v + σ x_t, which is add_noise with v in the place of x_0.
            return scheduler.add_noise(output, noisy, t)
        return output

    def loss(
        self, clean: Tensor, t: Tensor, noise: Tensor, labels: Tensor, lam: float = 0
    ) -> Tensor:
        """GCPL, or CoMPL when `lam` is set."""
        predicted = self.predict_noise(clean, t, noise, self.class_text(labels.tolist()))
        loss, count = F.mse_loss(predicted, noise), len(clean)
        if lam:
            pairs = [(i, j) for i in range(count) for j in range(count) if i != j]
            loss -= lam * sum(F.mse_loss(predicted[j], noise[i]) for i, j in pairs) / len(pairs)
        return loss

    def step(self) -> None:
        """Weight decay moves every word, so all but the new ones are put back."""
        self.optimiser.step()
        self.optimiser.zero_grad()
        frozen = torch.ones(len(self.table), dtype=torch.bool).index_fill(
            0, self.ids.flatten(), False
        )
        with torch.no_grad():
            self.table[frozen] = self.original[frozen]

    def train_step(self, pixels: Tensor, label: int) -> None:
        """One optimiser step of one class, on ACCUMULATION pictures."""
        for picture in pixels.split(1):
            clean = self.encode(picture, sample=True)
            t = torch.randint(1000, (1,), device=self.device)
            loss = self.loss(clean, t, torch.randn_like(clean), torch.tensor([label]))
            (loss / len(pixels)).backward()
        self.step()

    @torch.no_grad()
    def errors(
        self, clean: Tensor, t: Tensor, noise: Tensor, text: Tensor, norm: str = "l2"
    ) -> Tensor:
        """One latent's mean error under each text, over the given draws."""
        distance = F.mse_loss if norm == "l2" else F.l1_loss
        errors = []
        for pairs in torch.cartesian_prod(torch.arange(len(text)), torch.arange(len(t))).split(
            SCORING_BATCH
        ):
            label, draw = pairs.T
            predicted = self.predict_noise(clean[None], t[draw], noise[draw], text[label])
            errors.append(distance(predicted, noise[draw], reduction="none").mean((1, 2, 3)))
        return torch.cat(errors).view(len(text), -1).mean(1)
