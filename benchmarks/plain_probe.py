"""The peer for speed: DINOv2-small in fp32 at 224 px, and logistic regression on its class token.

    python benchmarks/plain_probe.py SPLIT DATA

It uses nothing of gcpl-med. It prints its balanced accuracy on the split's test images, and how
many of them it reads and classifies in a second.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers import AutoModel

SIDE, AT_ONCE = 224, 32
IMAGENET_MEAN, IMAGENET_STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def class_tokens(encoder: torch.nn.Module, files: list[Path]) -> np.ndarray:
    tokens = []
    for first in range(0, len(files), AT_ONCE):
        pictures = (Image.open(file).convert("RGB") for file in files[first : first + AT_ONCE])
        pixels = np.float32([picture.resize((SIDE, SIDE)) for picture in pictures]) / 255
        standard = torch.from_numpy((pixels - IMAGENET_MEAN) / IMAGENET_STD)
        with torch.inference_mode():
            tokens.append(encoder(standard.movedim(3, 1).contiguous()).pooler_output)
    return np.concatenate(tokens)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split", type=Path)
    parser.add_argument("data", type=Path)
    given = parser.parse_args()
    split = json.loads(given.split.read_bytes())
    encoder = AutoModel.from_pretrained("facebook/dinov2-small")

    def read(part: str) -> tuple[np.ndarray, list[int]]:
        files = [given.data / item["image"] for item in split[part]]
        return class_tokens(encoder, files), [item["label"] for item in split[part]]

    classifier = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    classifier.fit(*read("training"))
    began = time.perf_counter()
    tokens, truth = read("test")
    answers = classifier.predict(tokens)
    seconds = time.perf_counter() - began
    accuracy = balanced_accuracy_score(truth, answers)
    print(json.dumps({"balanced_accuracy": accuracy, "images_per_second": len(truth) / seconds}))


if __name__ == "__main__":
    main()
