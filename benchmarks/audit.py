"""How well and how fast the audit finds copies, with its default settings.

python benchmarks/audit.py DATA colon     against the published groups of LC25000
python benchmarks/audit.py DATA made      on copies made here of ISIC2018 and CRC5k images
python benchmarks/audit.py DATA distinct  what it merges in ISIC2018 and CRC5k as they are
python benchmarks/audit.py DATA scale     20 copies each of 1,250 pictures, like LC25000
"""

import argparse
import csv
import os
import resource
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.metrics.cluster import pair_confusion_matrix

from gcpl_med.data.copies import Copies, find_copies
from gcpl_med.images.find import find_images, image_names


def search(folder: Path) -> Copies:
    start, processor = time.perf_counter(), time.process_time()
    copies = find_copies(folder, image_names(folder))
    print(
        f"{folder.name}: {len(copies.groups)} images, {time.perf_counter() - start:.1f} s, "
        f"{time.process_time() - processor:.1f} s of processor time, "
        f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB"
    )
    return copies


def score(copies: Copies, truth: Sequence[str]) -> None:
    (_, wrong), (missed, right) = pair_confusion_matrix(truth, [*copies.groups.values()])
    print(f"  pair precision {right / (right + wrong):.3f}, recall {right / (right + missed):.3f}")


def altered(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """Turned by up to 25° with the corners cut off, off centre, resized, and flipped or turned."""
    degrees = random.uniform(-25, 25)
    zoom = np.cos(np.radians(degrees)) + np.sin(np.radians(abs(degrees)))
    left, top, right, bottom = image.width * ((1 - 1 / zoom) / 2 + random.uniform(0, 0.08, 4))
    turned = image.rotate(degrees, Image.Resampling.BICUBIC)
    cropped = turned.crop((left, top, image.width - right, image.height - bottom))
    side = round(image.width * random.uniform(0.7, 1.1))
    return cropped.resize((side, side)).transpose(Image.Transpose(random.integers(7)))


def score_made_copies(originals: Sequence[Path], each: int, folder: Path) -> None:
    random = np.random.default_rng(0)
    folder.mkdir()
    for number, path in enumerate(originals):
        with Image.open(path) as image:
            for copy in range(each):
                picture = altered(image, random) if copy else image
                picture.save(folder / f"{number}_{copy}.jpg", quality=int(random.integers(60, 96)))
    copies = search(folder)
    score(copies, [name.partition("_")[0] for name in copies.groups])


def colon(data: Path, scratch: Path) -> None:
    published = {
        Path(row["img_path"]).name: table.stem + row["cluster_label"]
        for table in (data / "lc25000-groups").glob("*.csv")
        for row in csv.DictReader(table.read_text().splitlines())
    }
    copies = search(data / "colon-copies")
    score(copies, [published[Path(image).name] for image in copies.groups])


def made(data: Path, scratch: Path) -> None:
    for name in ("isic2018", "crc5k"):
        images = find_images(data / name)
        score_made_copies(images[:: len(images) // 300][:300], 3, scratch / name)


def distinct(data: Path, scratch: Path) -> None:
    for name in ("isic2018", "crc5k"):
        sets = search(data / name).sets()
        print(f"  sets by size: {dict(Counter(map(len, sets)))}", *sets[:10], sep="\n  ")


def scale(data: Path, scratch: Path) -> None:
    tissue = [path for path in find_images(data / "crc5k") if "EMPTY" not in path.parent.name]
    score_made_copies(tissue[::2][:1250], 20, scratch / "scale")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (colon, made, distinct, scale)}
    parser = argparse.ArgumentParser(usage=__doc__.replace("%", "%%"))
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="+", choices=parts)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["GCPL_MED_CACHE"] = scratch
        for part in arguments.parts:
            parts[part](arguments.data, Path(scratch))
