"""The losses and the posterior, against values worked out on paper and plain loops."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gcpl_med.backbones.features.denoiser import CLASS_VARIANCE, FeatureDenoiser
from gcpl_med.backbones.table import resolve_settings
from gcpl_med.classifier.inferer import posterior
from gcpl_med.learning.losses import make_loss
from gcpl_med.learning.losses.base import Target, denoising_error

NOISE = torch.tensor([[1.0, 0.0], [0.0, 2.0]])
# Under the true class, then a rival. Mean squared residuals: 0.5 and 2.5; 1 and 0.
PREDICTED = torch.tensor([[[0.0, 0.0], [3.0, 1.0]], [[1.0, 1.0], [0.0, 2.0]]])
WEIGHT = torch.tensor([1.0, 4.0])


def mean_loss(settings, predicted, noise, weight):
    loss = make_loss(resolve_settings(settings, torch.device("cpu")))
    return loss(predicted, Target(noise, weight, loss.context(noise[None]))).mean()


def test_denoising_error():
    assert denoising_error(PREDICTED, NOISE, WEIGHT).tolist() == [[0.5, 2.5], [4.0, 0.0]]
    assert denoising_error(PREDICTED, NOISE, WEIGHT, "l1").tolist() == [[0.5, 1.5], [2.0, 0.0]]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"method": "gcpl"}, (0.5 + 4) / 2),
        # ε_2 against the first prediction: (0 + 4) / 2. ε_1 against the second: (0 + 1) / 2.
        ({"method": "compl", "compl_lambda": 0.1}, 2.25 - 0.1 * (2 + 0.5) / 2),
        # Logits −e/τ: (−0.25, −1.25) and (−2, 0).
        (
            {"method": "discriminative", "beta": 0.3, "tau": 2},
            2.25 + 0.3 * (math.log(1 + 1 / math.e) + math.log(1 + math.e**2)) / 2,
        ),
    ],
    ids=["gcpl", "compl", "discriminative"],
)
def test_losses(settings, expected):
    assert mean_loss(settings, PREDICTED, NOISE, WEIGHT).item() == pytest.approx(expected)


@given(st.integers(2, 7), st.integers(0, 999))
def test_compl_equals_its_sum_over_pairs(count, seed):
    noise, predicted = torch.randn(2, count, 3, 2, generator=torch.Generator().manual_seed(seed))
    pairs = [
        (noise[i] - predicted[j]).square().mean()
        for i in range(count)
        for j in range(count)
        if i != j
    ]
    expected = (noise - predicted).square().mean() - 0.7 * sum(pairs) / len(pairs)
    settings = {"method": "compl", "compl_lambda": 0.7}
    found = mean_loss(settings, predicted[:, None], noise, torch.ones(count))
    assert found.item() == pytest.approx(expected.item(), abs=1e-5)


@pytest.mark.parametrize(
    ("temperature", "prior", "expected"),
    [
        (1, None, [4 / 7, 2 / 7, 1 / 7]),
        (0.5, None, [16 / 21, 4 / 21, 1 / 21]),
        (1, [1, 2, 4], [1 / 3] * 3),
    ],
)
def test_posterior(temperature, prior, expected):
    errors = 5 + torch.tensor([[1.0, 2, 4]]).log()
    found = posterior(errors, temperature, prior and torch.tensor(prior))
    assert found[0].tolist() == pytest.approx(expected, abs=1e-6)


def test_the_feature_denoiser_is_the_best_predictor_of_a_gaussian_class():
    """Its answer is the regression line of the noise on the noisy latent."""
    torch.manual_seed(0)
    denoiser, t = FeatureDenoiser(None, left_out_share=1), torch.full((200_000,), 0.75)
    alpha, sigma, _ = denoiser.schedule(t[:, None])
    noise = torch.randn(len(t), 1)
    noisy = alpha * (2 + CLASS_VARIANCE**0.5 * torch.randn_like(noise)) + sigma * noise
    design = torch.cat([noisy, torch.ones_like(noisy)], 1).double()
    fitted = design @ torch.linalg.lstsq(design, noise.double()).solution
    predicted = denoiser.predict_noise(noisy, t, torch.full((len(t), 1, 1), 2.0))[:, 0]
    assert (predicted - fitted).abs().max() < 0.01
