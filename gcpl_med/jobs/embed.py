"""Describe images as vectors, for clustering, search or another classifier."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gcpl_med.errors import GcplError
from gcpl_med.jobs.predict import find_inputs
from gcpl_med.outputs import claim_files
from gcpl_med.workflows.run import Run
from gcpl_med.workflows.support import encode_readable


def embed_files(
    run: Run, paths: Sequence[Path], out: Path, exclude: Sequence[str] = (), overwrite: bool = False
) -> tuple[int, int]:
    """Write `paths` and `embeddings` of the readable images. Returns how many were and were not."""
    files = find_inputs(paths, exclude)
    claim = claim_files([out], job=["embed", run.folder, *paths], inputs=paths, overwrite=overwrite)
    model = run.model
    rows, embeddings, unreadable = encode_readable(
        model.backbone.loader,
        dict(enumerate(files)),
        summary=lambda latent: model.appearance(latent[None])[0],
    )
    if not rows:
        raise GcplError("None of the images could be read.")
    names = [str(files[row]) for row in rows]
    with claim.writing() as scratch:
        np.savez(scratch / out.name, paths=names, embeddings=embeddings.numpy())
    return len(rows), len(unreadable)
