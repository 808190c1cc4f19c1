import numpy as np
import pytest
import torch

from gcpl_med import Predictions, Rule
from gcpl_med.reports.metrics import measure


def score(probabilities, truth, groups, errors=None):
    probabilities, errors = torch.tensor(np.array(probabilities)), errors or {}
    labels = probabilities.argmax(1)
    labels[list(errors)] = -1
    names = ["a", "b", "c"][: probabilities.shape[1]]
    predictions = Predictions(names, probabilities, labels, labels < -1, 0.6, errors)
    return measure(predictions, np.array(truth), np.array(groups), Rule())


def test_values_worked_out_on_paper():
    first = [0.95, 0.95, 0.55, 0.25, 0.25, 0.95, np.nan]
    found = score(
        [[p, 1 - p] for p in first], [0, 0, 0, 0, 1, 1, 1], [0, 0, 1, 1, 2, 3, 3], {6: "bad"}
    )
    expected = {
        "accuracy": 4 / 6,
        "balanced_accuracy": (3 / 4 + 1 / 2) / 2,
        "majority_rate": 4 / 6,
        "macro_f1": (3 / 4 + 1 / 2) / 2,
        "auroc": (1.5 + 1.5 + 1 + 0.5) / 8,
        "ece": (3 * (0.95 - 2 / 3) + 0.45 + 2 * 0.25) / 6,
        "uncertain": 1 / 6,
        "accuracy_when_certain": 3 / 5,
        "images": 6,
        "unreadable": 1,
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected)
    assert found["confusion"] == [[3, 1], [1, 1]]
    assert found["classes"]["a"] == {"images": 4, "sensitivity": 0.75, "specificity": 0.5}
    assert found["by_group"] == {"groups": 4, "accuracy": 0.5, "balanced_accuracy": 0.5}
    assert found["intervals"] is None
    assert [group["accuracy"] for group in found["group_scores"]] == [1, 0.5, 1, 0]


def test_copies_within_a_group_do_not_narrow_the_interval():
    truth, right = np.arange(40) % 2, np.arange(40) < 30
    probabilities = np.eye(2)[np.where(right, truth, 1 - truth)]
    once = score(probabilities, truth, np.arange(40))["intervals"]
    copied = probabilities.repeat(25, 0), truth.repeat(25)
    assert score(*copied, np.arange(40).repeat(25))["intervals"]["accuracy"] == once["accuracy"]
    assert once["accuracy"] == pytest.approx([0.616, 0.884], abs=0.03)  # 0.75 ± 1.96 √(pq / 40)
    assert np.ptp(score(*copied, np.arange(1000))["intervals"]["accuracy"]) < 0.06


def test_a_class_with_no_test_image_has_no_sensitivity():
    found = score([[0.8, 0.1, 0.1], [0.1, 0.1, 0.8]] * 6, [0] * 12, range(12))
    assert (found["balanced_accuracy"], found["auroc"]) == (0.5, None)
    assert found["classes"]["c"] == {"images": 0, "sensitivity": None, "specificity": 0.5}
    assert found["intervals"]["sensitivity"]["c"] is None
