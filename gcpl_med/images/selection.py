"""Which of a folder's pictures are images to work on: not masks, and not excluded by the user."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from gcpl_med.errors import UnreadableImageError
from gcpl_med.images.facts import remembered
from gcpl_med.images.find import image_names
from gcpl_med.images.reader import read_image
from gcpl_med.progress import log

# Sought in lower-case paths. Lesion and ROI are too common to count anywhere but as a suffix.
MASK_WORD = re.compile(
    r"(?:mask|segmentation|ground[ _-]?truth|superpixel)s?(?![a-z])"
    r"|(?<![a-z])(?:seg|segm|segmap|gt|label|labelmap|anno|annotation|contour|outline|manual)"
    r"(?:s|str|sts)?(?![a-z])"
    r"|(?<=[ _-])(?:lesion|roi|tumou?r)(?=\.\w+$)"
)
SAMPLED = 9  # pictures opened to judge all that are named alike
GLOB_TOKEN = re.compile(r"\*\*/?|\[[^]]+]|.")
WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def select_images(folder: Path, exclude: Sequence[str] = ()) -> list[str]:
    """The sorted relative paths of the pictures under `folder`, less masks and `exclude`."""
    return select_among(image_names(folder), folder, exclude)


def select_among(pictures: list[str], folder: Path, exclude: Sequence[str]) -> list[str]:
    """The same, for pictures that are listed already."""
    pictures = without_excluded(pictures, exclude)
    masks = _find_masks(folder, pictures)
    if masks:
        log.info(f"Left out {len(masks):,} segmentation masks, such as {min(masks)}.")
    return [name for name in pictures if name not in masks]


def without_excluded(names: list[str], exclude: Sequence[str]) -> list[str]:
    """The paths that no glob fits. A glob fits a file or a folder at any depth, in any case."""
    left_out: set[str] = set()
    for glob in exclude:
        fitting = list(filter(_compile_glob(glob).search, names))
        if not fitting:
            log.warning(f"--exclude {glob!r} fits no image. Paths start inside the data folder.")
        left_out.update(fitting)
    if left_out:
        log.info(f"Left out {len(left_out):,} images by --exclude, such as {min(left_out)}.")
    return [name for name in names if name not in left_out]


def _compile_glob(glob: str) -> re.Pattern[str]:
    def translate(token: str) -> str:
        if choice := re.fullmatch(r"\[(!?)(.+)]", token):
            # Only a range that runs upwards is one.
            ranges = re.findall(r"(.)(?:-(.))?", choice[2])
            members = (f"{re.escape(low)}-{re.escape(max(low, high))}" for low, high in ranges)
            return f"[{'^' if choice[1] else ''}{''.join(members)}]"
        return WILDCARDS.get(token) or re.escape(token)

    # It fits at any depth, so a leading ./ or */ adds nothing.
    path = re.sub(r"^(?:[.*]/)+", "", glob.replace("\\", "/")).strip("/")
    return re.compile(rf"(?:^|/){''.join(map(translate, GLOB_TOKEN.findall(path)))}(?:/|$)", re.I)


def _find_masks(folder: Path, pictures: list[str]) -> set[str]:
    """The pictures that are named like masks and look like them. Neither sign is enough alone."""
    words = {name: found[-1] for name in pictures if (found := MASK_WORD.findall(name.lower()))}
    if not words:
        return set()
    others = [name for name in pictures if name not in words]
    subjects = set(map(_subject, others))
    families: dict[tuple[str, str, bool], list[str]] = defaultdict(list)
    for name, word in words.items():
        families[word, name.rpartition(".")[2], _subject(name) in subjects].append(name)
    masks: set[str] = set()
    for (_, _, has_its_image), names in families.items():
        if _mostly_flat(folder, names):
            # Among drawings, to be flat says nothing: only an image of the same name does.
            if has_its_image or not _mostly_flat(folder, others):
                masks.update(names)
        elif has_its_image and "mask" in names[0].rpartition("/")[2].lower():
            log.warning(
                f"{len(names):,} files such as {names[0]} are named like masks but do not look "
                "like them, so they are kept. If they are no images, give --exclude."
            )
    return masks


def _subject(name: str) -> str:
    """What the file names of an image and its masks share: 7 in img_7.jpg and 7_mask_2.png."""
    file_name = name.rpartition("/")[2].lower()
    pieces = MASK_WORD.split(file_name)
    stem = pieces[0] if pieces[0] and pieces[1:] else pieces[-1].rpartition(".")[0]
    return re.sub(r"image|img|[\W_]", "", stem)


def _mostly_flat(folder: Path, names: list[str]) -> bool:
    verdicts = []
    for name in names[:: len(names) // SAMPLED + 1]:
        with suppress(UnreadableImageError):
            verdicts.append(remembered(_is_flat, folder / name))
    return sum(verdicts) > len(verdicts) / 2


def _is_flat(path: Path) -> bool:
    """Whether a picture is areas of plain colour, as a mask is and a photograph or scan is not."""
    levels = read_image(path).max(axis=2)
    shares = np.bincount(levels.ravel(), minlength=256) / levels.size
    few_labels = np.count_nonzero(shares) <= 16
    many_labels = np.mean(levels[1:] == levels[:-1]) > 0.9
    binary_as_jpeg = shares[48:208].sum() < 0.005 and shares[:8].any() and shares[248:].any()
    return bool(few_labels or many_labels or binary_as_jpeg)
