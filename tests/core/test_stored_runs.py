"""Runs that a release wrote. Never make them again: later code must open them as they are."""

import json
from pathlib import Path

import numpy as np
import torch

from gcpl_med import load_run

STORED = Path(__file__).parents[1] / "stored"


def stripes(number):
    rows, columns = np.mgrid[:40, :40]
    wave = np.sin((rows * (number % 3) + columns) * (0.2 + number / 300))
    return (120 + 100 * wave[..., None] * np.cos(number + np.arange(3))).astype(np.uint8)


def test_a_run_of_format_1_predicts_what_it_did():
    run = load_run(STORED / "run-1", "cpu", str(STORED / "encoder"))
    expected = torch.tensor(json.loads((STORED / "run-1.json").read_text()), dtype=torch.float64)
    found = run.predict(map(stripes, range(100, 106))).probabilities
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)
    assert len(run.data().split.training) == len(run.views()) == 12
