"""How far the product's Stable Diffusion path is from reference.py, on the same draws."""

import torch
from reference import Reference
from torch import Tensor

from gcpl_med.classifier.inferer import DiffusionClassifier
from gcpl_med.learning.batches import Batches
from gcpl_med.learning.problem import LearningProblem
from gcpl_med.learning.prompts import FixedPrompts
from gcpl_med.workflows.trainer import PromptTrainer


def relative(ours: Tensor, theirs: Tensor) -> float:
    return ((ours.cpu() - theirs.cpu()).norm() / theirs.cpu().norm()).item()


def distinct_tokens(task: LearningProblem) -> Tensor:
    """Tokens that differ by class, so that a mix-up of classes would show."""
    start = task.start_prompts().cpu()
    return start + 0.02 * torch.randn(start.shape, generator=torch.Generator().manual_seed(0))


def disagreement(
    task: LearningProblem, reference: Reference, tokens: Tensor, picture: Tensor
) -> dict[str, float]:
    """Relative differences. `picture` is preprocessed, and the reference holds `tokens`."""
    settings, denoiser, device = task.settings, task.denoiser, reference.device
    trainer = PromptTrainer(task, max_epochs=1)
    trainer.network.prompts.data.copy_(tokens)
    trainer.run()
    trainer.checkpoint.forget()

    batch, lam = Batches(task)[0], settings.compl_lambda * (settings.method == "compl")
    expected = torch.zeros(())
    parts = torch.arange(len(batch.t)).split(len(batch.t) if lam else 1)
    for rows in parts:
        clean, t, noise, classes = (field[rows].to(device) for field in batch[:4])
        loss = reference.loss(clean, t, noise, classes[:, 0], lam) / len(parts)
        loss.backward()
        expected += loss.item()
    gradient = reference.table.grad[reference.ids]
    reference.optimiser.zero_grad()

    latent, inferer = task.backbone.loader.of_pictures([picture]), DiffusionClassifier(settings)
    with torch.no_grad():
        clean = reference.encode(task.backbone.loader.encoder.prepare(picture)[None], sample=False)
        quantiles, noise = inferer.draws(clean)
        text = reference.class_text(range(len(tokens)))
    errors = reference.errors(clean[0], denoiser.times(quantiles), noise, text, settings.norm)
    ours = inferer(latent, FixedPrompts.of(denoiser, tokens))[0]
    return {
        "loss": relative(trainer.state.output["loss"], expected),
        "token gradients": relative(trainer.network.prompts.grad, gradient),
        "class errors": relative(ours, errors),
    }
