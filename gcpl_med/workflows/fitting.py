"""The one way from a support set to a trained, calibrated classifier."""

from gcpl_med.classifier.fitted import FittedClassifier
from gcpl_med.classifier.novelty import Novelty
from gcpl_med.learning.problem import LearningProblem
from gcpl_med.workflows.calibrating import Calibration, HeldOutErrors, calibrate
from gcpl_med.workflows.thresholding import find_operating_point
from gcpl_med.workflows.trainer import PromptTrainer


def fit(
    problem: LearningProblem,
    trainer: PromptTrainer | None = None,
    temperature: float | None = None,
) -> FittedClassifier:
    """Fit the denoiser, the prompts, the temperature, any threshold and the test for novelty.

    Args:
        problem: the backbone and the support set, as `Recipe.encode` gives them.
        trainer: a bundle's own trainer for `problem`. Its checkpoint is left to the caller.
        temperature: one that is known already, which saves training again for each fold.
    """
    used = trainer or PromptTrainer(problem)
    used.run()
    support = problem.support
    looks = problem.denoiser.appearance(support.latents)
    denoiser = problem.denoiser
    if not problem.backbone.adapted:  # nobody will fit again, so let go of what only that needs
        denoiser = problem.backbone.denoiser.with_state(denoiser.state_dict())
    held_out = HeldOutErrors(used)
    calibration = Calibration(temperature, None) if temperature else calibrate(used, held_out)
    model = FittedClassifier(
        backbone=problem.backbone,
        denoiser=denoiser,
        classes=support.classes,
        prompts=used.prompts,
        optimiser_steps=used.state.max_epochs,
        temperature=calibration.temperature,
        novelty=Novelty.fit(looks, support.all_groups),
        support=looks[: len(support.labels)].clone(),
        operating_point=find_operating_point(held_out, calibration.temperature),
        calibrated_on=calibration.held_out,
    )
    if not trainer:
        used.checkpoint.forget()
    return model
