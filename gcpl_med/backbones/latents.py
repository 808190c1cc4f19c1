"""From files to latents, through the cache."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import torch
from monai.transforms import Compose
from torch import Tensor

from gcpl_med import store
from gcpl_med.backbones.protocols import Encoder
from gcpl_med.errors import UnreadableImageError
from gcpl_med.files import content_hash
from gcpl_med.images.preprocessing import Preprocessing
from gcpl_med.images.transforms import Source
from gcpl_med.progress import track

T = TypeVar("T")
Encoded = Tensor | UnreadableImageError

_FORMAT = 1  # raise it when the reader or an encoder gives other values for the same file
_HASHED_BYTES = 2**26  # a larger file goes to the reader first, which may refuse it at once


def chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _in_threads(function: Callable[[Source], T], sources: Sequence[Source]) -> list[T]:
    with ThreadPoolExecutor(min(torch.get_num_threads(), 8)) as pool:
        return list(pool.map(function, sources))


@dataclass(frozen=True)
class Latents:
    """Reads, preprocesses and encodes images. Nothing is encoded twice."""

    preprocessing: Preprocessing
    encoder: Encoder
    cached: bool = True

    def each(self, sources: Sequence[Source]) -> Iterator[Encoded]:
        """A latent for each source, or the reason why it has none."""
        for batch in chunks(sources, self.encoder.batch_size):
            yield from self._batch(batch)

    def stack(self, sources: Sequence[Source], description: str = "Encoding") -> Tensor:
        """The latents of sources that must all be readable."""
        latents = []
        for latent in track(self.each(sources), description, len(sources)):
            if isinstance(latent, UnreadableImageError):
                raise latent
            latents.append(latent)
        return torch.stack(latents)

    def of_pictures(self, pictures: Sequence[Tensor]) -> Tensor:
        """The latents of pictures that are preprocessed already. They are not cached."""
        prepared = torch.stack([self.encoder.prepare(picture) for picture in pictures])
        return torch.cat([self.encoder.encode(b) for b in prepared.split(self.encoder.batch_size)])

    def views(self, sources: Sequence[Source], augmentation: Compose, count: int) -> Tensor:
        """[N, count, ...] latents of augmented views. An image always gets the same views."""
        batches = list(chunks(sources, max(self.encoder.batch_size // count, 1)))
        prepared = (
            torch.cat([self._augment(source, augmentation, count) for source in batch])
            for batch in track(batches, "Encoding views")
        )
        return torch.cat([*map(self._by_pixels, prepared)]).unflatten(0, (-1, count))

    def _augment(self, source: Source, augmentation: Compose, count: int) -> Tensor:
        picture = self.preprocessing(source)
        content, prepared = store.digest(picture), []
        for view in range(count):
            augmentation.set_random_state(store.seed_of(content, view))
            prepared.append(self.encoder.prepare(augmentation(picture).as_subclass(Tensor).float()))
        return torch.stack(prepared)

    def _by_pixels(self, prepared: Tensor) -> Tensor:
        """Cached by the pixels, so that no edit of the augmentation can meet a stale latent."""
        keys = [store.digest(_FORMAT, self.encoder.identity, view) for view in prepared]
        return torch.stack(store.remember(keys, lambda rows: self.encoder.encode(prepared[rows])))

    def _batch(self, sources: Sequence[Source]) -> list[Encoded]:
        keys = [self._key(source) for source in sources]
        known = store.recall([key for key in keys if key]) if self.cached else {}
        results: dict[int, Encoded] = {i: known[key] for i, key in enumerate(keys) if key in known}
        missing = [i for i in range(len(sources)) if i not in results]
        results |= zip(
            missing, _in_threads(self._prepare, [sources[i] for i in missing]), strict=True
        )
        if ready := {i: x for i in missing if isinstance(x := results[i], Tensor)}:
            fresh = dict(
                zip(ready, self.encoder.encode(torch.stack([*ready.values()])), strict=True)
            )
            results |= fresh
            if self.cached:
                store.keep({key: latent for i, latent in fresh.items() if (key := keys[i])})
        return [results[i] for i in range(len(sources))]

    def _prepare(self, source: Source) -> Encoded:
        try:
            return self.encoder.prepare(self.preprocessing(source))
        except UnreadableImageError as error:
            return error

    def _key(self, source: Source) -> str | None:
        recipe = _FORMAT, self.encoder.identity, self.preprocessing.steps
        if not isinstance(source, Path):
            return store.digest(recipe, torch.tensor(source.copy())) if self.cached else None
        with suppress(OSError):  # the reader names the cause
            if source.is_file() and source.stat().st_size <= _HASHED_BYTES:
                return store.digest(recipe, content_hash(source))
        return None
