"""Accuracy (%) at 16 shots, as published by Chattopadhyay et al., BMVC 2024, arXiv 2409.01835."""

SHOTS = 16
_DATASETS = (
    "crc5k",
    "isic2018",
    "lc25000",
    "stanford_cars",
    "cornseeds",
    "flowers102",
    "fractaldb60",
)
_ACCURACY = {
    "CLIP, zero-shot": (21.49, 14.43, 25.40, 65.56, 18.47, 70.73, 9.25),
    "Diffusion Classifier, zero-shot": (24.16, 10.41, 17.29, 76.77, 17.77, 54.21, 6.25),
    "Tip-Adapter": (59.90, 33.88, 80.48, 65.82, 34.27, 89.28, 81.49),
    "Tip-Adapter-F": (71.44, 40.32, 86.02, 75.14, 39.61, 94.25, 86.16),
    "CoCoOp": (60.91, 24.67, 73.86, 71.57, 36.56, 87.84, 67.89),
    "KgCoOp": (59.90, 29.16, 75.87, 78.76, 38.45, 91.97, 72.84),
    "MaPLe": (40.56, 30.33, 71.96, 74.39, 34.37, 93.96, 76.91),
    "PromptSRC": (56.45, 44.18, 77.54, 83.33, 33.69, 97.06, 93.45),
    "GCPL": (74.76, 48.84, 93.44, 88.47, 43.42, 93.45, 90.76),
    "CoMPL": (76.36, 49.27, 94.83, 87.69, 45.79, 90.73, 88.83),
}


def published(dataset: str) -> dict[str, float]:
    if dataset not in _DATASETS:
        return {}
    return {method: row[_DATASETS.index(dataset)] for method, row in _ACCURACY.items()}
