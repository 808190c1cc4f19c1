"""The six clinic sets with 16, 2, 8 and 4 labels for their classes in turn, and nothing unlabelled.

python benchmarks/uneven.py DATA [--seeds 4]
"""

import argparse
from collections import defaultdict
from itertools import product
from pathlib import Path
from statistics import mean

from tabulate import tabulate
from yardstick import CLINICS, locate

from gcpl_med.backbones.features.settings import FeatureSettings
from gcpl_med.data.splits import Split, draw_split, read_dataset
from gcpl_med.jobs.methods import METHODS
from gcpl_med.jobs.trial import Trial
from gcpl_med.progress import log
from gcpl_med.workflows.bundles import Bundle
from gcpl_med.workflows.training_set import SplitFolder

COUNTS = 16, 2, 8, 4
COMPARED = "discriminative", *FeatureSettings.usual_baselines


def thinned(split: Split) -> Split:
    """The seed decides which class gets which count."""
    training = []
    for label in range(len(split.classes)):
        count = COUNTS[(label + split.seed) % len(COUNTS)]
        training += [item for item in split.training if item.label == label][:count]
    return split.model_copy(update={"training": training, "unlabeled": []})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=len(COUNTS))
    given = parser.parse_args()
    log.setLevel("ERROR")
    recipe, scores = Bundle("custom", {}).get("recipe"), defaultdict(list)
    for name, seed in product(CLINICS, range(given.seeds)):
        bundle, folder, options = locate(given.data, name)
        split = thinned(draw_split(read_dataset(bundle, folder, options), max(COUNTS), seed))
        trial = Trial(recipe, SplitFolder(split, folder), clip_weights=None)
        for method in COMPARED:
            result = trial.run(METHODS[method](trial.resources))
            scores[method, name].append(100 * result["balanced_accuracy"])
    means = {method: [mean(scores[method, name]) for name in CLINICS] for method in COMPARED}
    rows = [[method, *by_set, mean(by_set)] for method, by_set in means.items()]
    print(tabulate(rows, ["Method", *CLINICS, "Mean"], "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
