"""Pretrain a miniature text-to-image pipeline, for `train --backbone sd --weights OUT`.

    python benchmarks/pretrain_miniature.py OUT FOLDER...

The pictures are random crops of the images in the folders. Each is captioned with a made-up word
for its look (a cluster of colour and texture statistics), so that the text steers the UNet.
"""

import argparse
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import torch
from diffusers import StableDiffusionPipeline
from PIL import Image
from pipelines import random_pipeline
from sklearn.cluster import MiniBatchKMeans
from torch.nn import functional as F

from gcpl_med.images.find import find_images
from gcpl_med.images.reader import read_image

SIDE, IMAGES_A_FOLDER, CROPS_A_FOLDER, WORDS = 32, 400, 6000, 512


def random_crops(folder: Path, rng: np.random.Generator) -> torch.Tensor:
    paths = rng.permutation(find_images(folder))[:IMAGES_A_FOLDER]
    crops = []
    for path in paths:
        image = Image.fromarray(read_image(path))
        for _ in range(CROPS_A_FOLDER // len(paths)):
            side = int(min(image.size) * rng.uniform(0.15, 0.8))
            left, top = (int(rng.integers(length - side)) for length in image.size)
            box = left, top, left + side, top + side
            crops.append(np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BICUBIC, box)))
    pictures = torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2) / 255
    # Exposure, tint and contrast vary, so that the model has met more than these few stains.
    count = len(pictures)
    pictures **= (0.8 * torch.randn(count, 1, 1, 1) + 0.15 * torch.randn(count, 3, 1, 1)).exp()
    mean = pictures.mean((2, 3), keepdim=True)
    contrast = (0.5 * torch.randn(count, 1, 1, 1)).exp()
    return (mean + contrast * (pictures - mean)).clamp(0, 1) * 2 - 1


def looks(latents: torch.Tensor) -> torch.Tensor:
    spread = latents.std((2, 3)).log()
    grain = latents.diff(dim=3).std((2, 3)).log()
    statistics = torch.cat([latents.mean((2, 3)), spread, grain], 1)
    weights = torch.tensor([1.0, 0.5, 0.5]).repeat_interleave(latents.shape[1])
    return weights * (statistics - statistics.mean(0)) / statistics.std(0)


def optimise(parameters: Iterable, steps: int, loss: Callable[[], torch.Tensor]) -> None:
    optimiser = torch.optim.AdamW(parameters)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, steps, pct_start=0.1)
    for step in range(steps):
        optimiser.zero_grad()
        (value := loss()).backward()
        torch.nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], 1.0)
        optimiser.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step} of {steps}: loss {value.item():.4f}", flush=True)


def train_vae(pipeline: StableDiffusionPipeline, pictures: torch.Tensor) -> torch.Tensor:
    vae = pipeline.vae

    def loss() -> torch.Tensor:
        batch = pictures[torch.randint(len(pictures), (16,))]
        posterior = vae.encode(batch).latent_dist
        return (
            F.l1_loss(vae.decode(posterior.sample()).sample, batch) + 1e-6 * posterior.kl().mean()
        )

    optimise(vae.parameters(), 800, loss)
    with torch.no_grad():
        latents = torch.cat([vae.encode(batch).latent_dist.mean for batch in pictures.split(64)])
    vae.register_to_config(scaling_factor=1 / latents.std().item())
    return latents * vae.config.scaling_factor


def train_unet(pipeline: StableDiffusionPipeline, latents: torch.Tensor) -> None:
    text, tokenizer, unet = pipeline.text_encoder, pipeline.tokenizer, pipeline.unet
    clusters = MiniBatchKMeans(WORDS, random_state=0).fit(looks(latents).numpy())
    words = [f"<look{index}>" for index in range(WORDS)]
    tokenizer.add_tokens(words)
    table = text.resize_token_embeddings(len(tokenizer), mean_resizing=False).weight
    centres = torch.from_numpy(clusters.cluster_centers_)
    # Like words start with like embeddings, which a short training could not find by itself.
    table.data[-WORDS:] = 0.02 * centres @ torch.randn(centres.shape[1], table.shape[1])
    captions = [f"{words[index]} tissue." for index in clusters.labels_]
    ids = tokenizer(captions, padding="max_length", return_tensors="pt").input_ids

    def loss() -> torch.Tensor:
        rows = torch.randint(len(latents), (48,))
        noise, t = torch.randn_like(latents[rows]), torch.randint(1000, rows.shape)
        noisy = pipeline.scheduler.add_noise(latents[rows], noise, t)
        return F.mse_loss(unet(noisy, t, text(ids[rows]).last_hidden_state).sample, noise)

    table.requires_grad_(False)
    optimise([*unet.parameters(), *text.parameters()], 2000, loss)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("folders", type=Path, nargs="+")
    arguments = parser.parse_args()
    pipeline, rng = random_pipeline(), np.random.default_rng(0)
    start = time.perf_counter()
    pictures = torch.cat([random_crops(folder, rng) for folder in arguments.folders])
    train_unet(pipeline, train_vae(pipeline, pictures))
    pipeline.save_pretrained(arguments.out)
    print(f"{time.perf_counter() - start:.0f} s, {time.process_time():.0f} s of CPU time")


if __name__ == "__main__":
    main()
