"""Leaks and speed of grouped splits, on the published tables with empty stand-in images.

python benchmarks/splits.py DATA leaks   groups on both sides in 100 seeds
python benchmarks/splits.py DATA speed   the split command on 25,000 images, and on 250,000
"""

import argparse
import csv
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from gcpl_med.data.splits import draw_split, read_dataset


def rows(table: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(table.read_text().splitlines()))


def touch(folder: Path, names: Iterable[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / name).touch()


def stand_in_ham10000(data: Path, folder: Path) -> dict[str, str]:
    """Returns the published group of each file name."""
    table = data / "isic2018" / "HAM10000_metadata.csv"
    lesions = {f"{row['image_id']}.jpg": row["lesion_id"] for row in rows(table)}
    touch(folder, lesions)
    shutil.copy(table, folder)
    return lesions


def stand_in_lc25000(data: Path, folder: Path, times: int = 1) -> dict[str, str]:
    groups = {}
    for table in (data / "lc25000-groups").glob("*.csv"):
        clusters = {
            f"{repeat}{Path(row['img_path']).name}": f"{table.stem}-{repeat}-{row['cluster_label']}"
            for row in rows(table)
            for repeat in range(times)
        }
        touch(folder / table.stem, clusters)
        lines = ["img_path,cluster_label", *map(",".join, clusters.items())]
        (folder / table.name).write_text("\n".join(lines))
        groups |= clusters
    return groups


def leaks(data: Path, scratch: Path) -> None:
    for name, stand_in in (("isic2018", stand_in_ham10000), ("lc25000", stand_in_lc25000)):
        published = stand_in(data, scratch / name)
        collection = read_dataset(name, scratch / name)
        groups = {item.image: published[Path(item.image).name] for item in collection.items}
        totals = Counter(item.label for item in collection.items)
        crossing, shares = 0, []
        for seed in range(100):
            split = draw_split(collection, 16, seed)
            trained = {groups[item.image] for item in split.training + split.unlabeled}
            crossing += len(trained & {groups[item.image] for item in split.test})
            tested = Counter(item.label for item in split.test)
            shares += [tested[label] / total for label, total in totals.items()]
        print(
            f"{name}: {len(groups)} images, {crossing} groups on both sides, "
            f"test share of a class {min(shares):.3f} to {max(shares):.3f}"
        )


def speed(data: Path, scratch: Path) -> None:
    for times in (1, 10):
        folder = scratch / f"times{times}"
        images = len(stand_in_lc25000(data, folder, times))
        command = [Path(sys.executable).with_name("gcpl-med"), "split", "--dataset", "lc25000"]
        start = time.perf_counter()
        child = subprocess.Popen(
            [*command, "--data", folder, "--out", scratch / "split.json"], stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            sys.exit("The split command failed.")
        print(f"{images} images: {time.perf_counter() - start:.1f} s, {usage.ru_maxrss >> 10} MB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (leaks, speed)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("part", choices=parts)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        parts[arguments.part](arguments.data, Path(scratch))
