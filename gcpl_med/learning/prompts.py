"""A frozen denoiser together with one prompt a class, as the network that MONAI's engines run."""

import torch
from monai.inferers import Inferer
from torch import Tensor, nn

from gcpl_med.backbones.protocols import Denoiser


class PromptedDenoiser(nn.Module):
    """The denoiser is not a submodule, so it is never trained, saved or put in training mode."""

    def __init__(self, denoiser: Denoiser) -> None:
        super().__init__()
        self.denoiser = denoiser

    def conditions(self, classes: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, clean: Tensor, t: Tensor, noise: Tensor, classes: Tensor) -> Tensor:
        """Noise [B, ...] latents, and predict that noise under [B, K] classes: [B, K, ...]."""
        alpha, sigma, _ = self.denoiser.schedule(t.view(-1, *[1] * (clean.ndim - 1)))
        conditions = self.conditions(classes.flatten()).unflatten(0, classes.shape)
        return self.denoiser.predict_noise(alpha * clean + sigma * noise, t, conditions)


class LearnablePrompts(PromptedDenoiser):
    def __init__(self, denoiser: Denoiser, prompts: Tensor) -> None:
        super().__init__(denoiser)
        self.prompts = nn.Parameter(prompts.clone())

    def conditions(self, classes: Tensor) -> Tensor:
        used, places = classes.unique(return_inverse=True)
        return self.denoiser.condition(self.prompts[used]).index_select(0, places)


class FixedPrompts(PromptedDenoiser):
    """For scoring: each class's condition is computed once."""

    def __init__(self, denoiser: Denoiser, conditions: Tensor) -> None:
        super().__init__(denoiser)
        self.table = conditions

    @classmethod
    @torch.no_grad()
    def of(cls, denoiser: Denoiser, prompts: Tensor) -> "FixedPrompts":
        return cls(denoiser, denoiser.condition(prompts.detach().to(denoiser.device)))

    def conditions(self, classes: Tensor) -> Tensor:
        return self.table.index_select(0, classes)


class NoisePredictor(Inferer):
    """The inferer for training."""

    def __call__(  # type: ignore[override]
        self, inputs: Tensor, network: PromptedDenoiser, t: Tensor, noise: Tensor, classes: Tensor
    ) -> Tensor:
        return network(inputs, t, noise, classes)
