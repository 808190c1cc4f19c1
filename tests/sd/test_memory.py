"""On a device that runs out of memory, every result is that of one with plenty."""

import weakref

import pytest
import torch

from gcpl_med import GcplError
from gcpl_med.backbones.memory import MemoryLimit
from gcpl_med.backbones.stable_diffusion import files
from gcpl_med.backbones.stable_diffusion.unet import SharedUNet
from gcpl_med.classifier.heat_map import heat_maps
from gcpl_med.classifier.inferer import DiffusionClassifier
from gcpl_med.learning.prompts import FixedPrompts
from gcpl_med.workflows.fitting import fit
from gcpl_med.workflows.trainer import PromptTrainer


class SmallCard:
    """Room for so many rows of a layer's output, with those that a gradient still needs."""

    def __init__(self, layer, room, in_backward=False):
        self.room, self.in_backward = room, in_backward
        self.failures, self.kept = 0, weakref.WeakSet()
        layer.register_forward_hook(self.take)

    def take(self, layer, inputs, output):
        rows = len(output) + sum(earlier.rows for earlier in self.kept)
        if rows > self.room and self.in_backward:
            output.register_hook(self.fail)
        elif rows > self.room:
            self.fail()
        if output.requires_grad:
            self.kept.add(kept := Kept(len(output)))
            output.register_hook(kept.free)

    def fail(self, *_):
        self.failures += 1
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


class Kept:
    """Rows in a graph, until its backward pass or until it is dropped."""

    def __init__(self, rows):
        self.rows = rows

    def free(self, gradient):
        self.rows = 0


def small_card(task, room, **options):
    return SmallCard(task.denoiser.unet.unet.conv_out, room, **options)


def trained(task):
    (trainer := PromptTrainer(task)).run()
    trainer.checkpoint.forget()
    return trainer.network.prompts.grad, trainer.state.output["loss"], trainer.prompts


@pytest.mark.parametrize(
    ("method", "room", "in_backward"),
    [
        ("gcpl", 2, False),
        ("compl", 1, True),
        ("discriminative", 7, True),
        ("discriminative", 2, False),  # less than an image's three classes
    ],
)
def test_training_goes_on_in_smaller_parts(sd_task, method, room, in_backward):
    task = sd_task(method=method, steps=2, batch_size=2, beta=1, compl_lambda=0.3)
    gradient, loss, prompts = trained(task)
    card = small_card(task, room, in_backward=in_backward)
    in_parts = trained(task)
    assert 0 < card.failures <= 3  # the second step remembers
    assert (in_parts[0] - gradient).norm() < 1e-3 * gradient.norm()
    torch.testing.assert_close(in_parts[1:], (loss, prompts), atol=2e-5, rtol=0)


def test_a_step_starts_afresh_when_a_later_part_fails(sd_task, monkeypatch):
    task = sd_task(steps=1, batch_size=2)
    gradient, *_ = trained(task)
    monkeypatch.setattr(task.denoiser, "capacity", lambda: 2)
    card = small_card(task, 2)
    # Another program takes some of the memory after the first part.
    task.denoiser.unet.unet.register_forward_hook(lambda *_: setattr(card, "room", 1))
    assert (trained(task)[0] - gradient).norm() < 1e-4 * gradient.norm()
    assert card.failures == 1


def test_scoring_heat_maps_and_drawing_go_on_in_smaller_parts(sd_task, monkeypatch):
    monkeypatch.setattr("gcpl_med.backbones.stable_diffusion.denoiser._SAMPLING_STEPS", 2)
    task = sd_task(steps=2, draws=2)
    model, denoiser = fit(task, temperature=0.01), task.denoiser
    pictures = [*torch.randint(255, (2, 32, 32, 3), dtype=torch.uint8).numpy()]
    jobs = [
        lambda: DiffusionClassifier(task.settings)(task.support.views[1:3, 0], model.network),
        lambda: heat_maps(model, pictures, torch.tensor([[0, 1], [2, 0]])),
        lambda: denoiser.draw(model.prompts[:1].to(denoiser.device), 2, 0),
    ]
    expected, card = [job() for job in jobs], small_card(task, 1)
    for job, whole in zip(jobs, expected, strict=True):
        card.failures = 0
        assert (job() - whole).norm() < 1e-3 * whole.norm()
        assert card.failures


def test_the_vae_goes_on_in_smaller_parts(sd_task):
    encoder, pixels = sd_task().denoiser.encoder, torch.rand(5, 3, 32, 32)
    latents = encoder.encode(pixels)
    pictures = encoder.decode(clean := latents[:, 0].to(encoder.device))
    cards = [SmallCard(half, 2) for half in (encoder.vae.encoder, encoder.vae.decoder)]
    torch.testing.assert_close(encoder.encode(pixels), latents, atol=1e-4, rtol=0)
    torch.testing.assert_close(encoder.decode(clean), pictures, atol=1e-4, rtol=0)
    assert [card.failures for card in cards] == [1, 1]


def test_no_room_for_one_image_or_for_the_weights_is_explained(sd_task, monkeypatch):
    task = sd_task()
    card = small_card(task, 0)
    with pytest.raises(GcplError, match="too little free memory for training, even one image"):
        trained(task)
    monkeypatch.setattr(files, "load_frozen", lambda *_, **__: card.fail())
    with pytest.raises(GcplError, match="too little free memory for the weights"):
        sd_task()


def test_only_a_lack_of_memory_is_tried_again():
    def work(size):
        if size > 1:
            raise RuntimeError(messages.pop(0))

    messages = ["MPS backend out of memory", "CUBLAS_STATUS_ALLOC_FAILED", "shapes differ"]
    with pytest.raises(RuntimeError, match="shapes differ"):
        MemoryLimit("a test").attempt(work, 16)


def test_one_unet_is_let_go_before_the_next_is_loaded(sd_task, monkeypatch):
    task, load = sd_task(precision="bf16"), SharedUNet.__init__
    for_training, alive = weakref.ref(task.denoiser.unet.unet), []
    monkeypatch.setattr(SharedUNet, "__init__", lambda *a: alive.append(for_training()) or load(*a))
    FixedPrompts.of(task.denoiser, task.start_prompts())
    assert alive == [None]


def test_a_16_gb_card_trains_on_four_images_at_once_in_fp32(sd_task, monkeypatch):
    denoiser, weights = sd_task().denoiser, torch.empty(859_520_964, device="meta")  # as in 1.4
    monkeypatch.setattr(denoiser.unet.unet, "parameters", lambda: [weights])
    monkeypatch.setattr(denoiser.encoder, "size", 64 * denoiser.encoder.stride)
    monkeypatch.setattr(denoiser, "device", torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (0, 16e9))
    assert denoiser.capacity() == 4
