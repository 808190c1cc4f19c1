"""From images to latents, through the cache."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import dataclass
from itertools import chain, groupby
from typing import TypeVar

import torch
from monai.transforms import Compose
from torch import Tensor

from gcpl_med import cache
from gcpl_med.backbones.protocols import Encoder
from gcpl_med.errors import UnreadableImageError
from gcpl_med.hashing import digest, seed_of
from gcpl_med.images.augmentation import fingerprint
from gcpl_med.images.facts import content_key
from gcpl_med.images.preprocessing import Preprocessing
from gcpl_med.images.reader import ImageSource
from gcpl_med.progress import track

T = TypeVar("T")
LatentOrError = Tensor | UnreadableImageError

_FORMAT = 2  # raise it when the reader or an encoder gives other values for the same file


def chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def stack_rows(rows: Iterable[Tensor], count: int) -> Tensor:
    """As `torch.stack`, without holding every row twice."""
    stacked = torch.empty(0)
    for place, row in enumerate(rows):
        if not place:
            stacked = row.new_empty(count, *row.shape)
        stacked[place] = row
    return stacked


def _raising(latent: LatentOrError) -> Tensor:
    if isinstance(latent, UnreadableImageError):
        raise latent
    return latent


@dataclass(frozen=True)
class LatentLoader:
    """Reads, preprocesses and encodes images. Nothing is encoded twice."""

    preprocessing: Preprocessing
    encoder: Encoder
    cached: bool = True

    def each(self, images: Sequence[ImageSource]) -> Iterator[LatentOrError]:
        """A latent for each image, or the reason why it has none."""
        for batch in chunks(images, self.encoder.batch_size):
            yield from self._recall_or_encode(batch) if self.cached else self._encode(batch)

    def stack(self, images: Sequence[ImageSource]) -> Tensor:
        """[N, ...] latents of images that must all be readable."""
        latents = track(self.each(images), "Measuring images", len(images))
        return stack_rows(map(_raising, latents), len(images))

    def of_pictures(self, pictures: Sequence[Tensor]) -> Tensor:
        """The latents of pictures that are preprocessed already. They are not cached."""
        prepared = torch.stack([self.encoder.prepare(picture) for picture in pictures])
        return torch.cat([self.encoder.encode(b) for b in prepared.split(self.encoder.batch_size)])

    def views(self, images: Sequence[ImageSource], augmentation: Compose, count: int) -> Tensor:
        """[N, count, ...] latents of augmented views. An image always gets the same views."""
        recipe = fingerprint(augmentation)
        if recipe:  # transforms keep their last draw, which would change the next fingerprint
            augmentation = deepcopy(augmentation)
        batches = list(chunks(images, max(self.encoder.batch_size // count, 1)))
        latents = chain.from_iterable(
            self._views_of(batch, augmentation, count, recipe)
            for batch in track(batches, "Measuring variants")
        )
        return stack_rows(latents, len(images) * count).unflatten(0, (-1, count))

    def _views_of(
        self, images: Sequence[ImageSource], augmentation: Compose, count: int, recipe: str | None
    ) -> Iterable[Tensor]:
        """With a `recipe`, cached views are found without decoding or augmenting."""

        def prepare(rows: Iterable[int]) -> Tensor:
            prepared = []
            for image, own_rows in groupby(rows, lambda row: row // count):
                views = [row % count for row in own_rows]
                prepared += self._augment(images[image], augmentation, views)
            return torch.stack(prepared)

        every_row = range(len(images) * count)
        if not self.cached:
            return self.encoder.encode(prepare(every_row))
        if not recipe or not all(image_keys := [*map(self._key, images)]):
            return self._by_pixels(prepare(every_row))
        keys = [digest(key, recipe, view) for key in image_keys for view in range(count)]
        return cache.remember(keys, lambda rows: self.encoder.encode(prepare(rows)))

    def _augment(self, image: ImageSource, augmentation: Compose, views: list[int]) -> list[Tensor]:
        picture = self.preprocessing(image)
        content, prepared = digest(picture), []
        for view in views:
            augmentation.set_random_state(seed_of(content, view))
            prepared.append(self.encoder.prepare(augmentation(picture).as_subclass(Tensor).float()))
        return prepared

    def _by_pixels(self, prepared: Tensor) -> list[Tensor]:
        """Cached by the pixels, so that no edit of a user's own code can meet a stale latent."""
        keys = [digest(_FORMAT, self.encoder.identity, view) for view in prepared]
        return cache.remember(keys, lambda rows: self.encoder.encode(prepared[rows]))

    def _recall_or_encode(self, images: Sequence[ImageSource]) -> list[LatentOrError]:
        keys = [self._key(image) for image in images]
        recalled = cache.recall([key for key in keys if key])
        missing = [row for row, key in enumerate(keys) if key not in recalled]
        if not missing:
            return [recalled[key] for key in keys if key]
        fresh = dict(zip(missing, self._encode([images[row] for row in missing]), strict=True))
        readable = {row: latent for row, latent in fresh.items() if isinstance(latent, Tensor)}
        cache.keep({key: readable[row] for row in readable if (key := keys[row])})
        return [recalled[key] if key in recalled else fresh[row] for row, key in enumerate(keys)]

    def _encode(self, images: Sequence[ImageSource]) -> list[LatentOrError]:
        with ThreadPoolExecutor(min(torch.get_num_threads(), 8)) as readers:
            prepared = list(readers.map(self._prepare, images))
        pictures = [picture for picture in prepared if isinstance(picture, Tensor)]
        latents = iter(self.encoder.encode(torch.stack(pictures)) if pictures else ())
        return [next(latents) if isinstance(one, Tensor) else one for one in prepared]

    def _prepare(self, image: ImageSource) -> Tensor | UnreadableImageError:
        try:
            return self.encoder.prepare(self.preprocessing(image))
        except UnreadableImageError as error:
            return error

    def _key(self, image: ImageSource) -> str | None:
        """None for a file that cannot be hashed; the reader then names the cause."""
        recipe = _FORMAT, self.encoder.identity, self.preprocessing.steps
        content = content_key(image)
        return content and digest(recipe, content)
