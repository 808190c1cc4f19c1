"""What happens around torch.compile. Stand-ins take the place of Triton and gcc."""

from functools import partial

import pytest
import torch
from functorch.compile import nop
from torch import nn
from torch._dynamo.backends.common import aot_autograd

from gcpl_med.backbones.stable_diffusion import denoiser
from gcpl_med.backbones.stable_diffusion.compiling import Compiler
from gcpl_med.workflows.trainer import PromptTrainer


class Block(nn.Linear):
    def forward(self, x):
        return super().forward(x).sin()


def without_headers(*_):
    raise OSError("fatal error: Python.h: No such file or directory")


@pytest.fixture
def compile_with(monkeypatch):
    yield lambda backend: monkeypatch.setattr(
        torch, "compile", partial(torch.compile, backend=backend)
    )
    torch.compiler.reset()


def test_training_goes_on_when_compiling_fails(sd_task, compile_with, monkeypatch, capsys):
    compile_with(without_headers)
    monkeypatch.setattr(denoiser, "can_compile", lambda device: True)
    prompts = []
    for compile in (False, True):
        (trainer := PromptTrainer(sd_task(compile=compile, steps=2))).run()
        trainer.checkpoint.forget()
        prompts.append(trainer.prompts)
    torch.testing.assert_close(*prompts, atol=1e-5, rtol=0)
    assert capsys.readouterr().err.count("Going on without torch.compile") == 1


def test_a_backward_pass_that_does_not_compile_runs_as_written(compile_with):
    compile_with(aot_autograd(fw_compiler=nop, bw_compiler=without_headers))
    block, x = Block(3, 3), torch.rand(2, 3, requires_grad=True)
    expected = torch.autograd.grad(block(x).sum(), x)
    (compiler := Compiler()).compile([block])
    torch.testing.assert_close(torch.autograd.grad(block(x).sum(), x), expected)
    assert compiler.failed


def test_every_width_and_batch_size_runs_compiled(compile_with):
    compiled_calls = []
    compile_with(lambda graph, _: lambda *inputs: compiled_calls.append(1) or graph(*inputs))
    blocks = [Block(width, width) for width in (8, 16, 32)]
    Compiler().compile(blocks)
    for training in (True, False):
        for batch in (5, 1, 3):
            with torch.set_grad_enabled(training):
                for block in blocks:
                    block(torch.rand(batch, block.in_features))
    assert len(compiled_calls) == 2 * 3 * 3


def test_running_out_of_memory_is_no_failure_to_compile(compile_with):
    def full(*_):
        raise torch.OutOfMemoryError

    compile_with(lambda *_: full)
    (compiler := Compiler()).compile([block := Block(3, 3)])
    with pytest.raises(torch.OutOfMemoryError):
        block(torch.rand(2, 3))
    assert not compiler.failed
