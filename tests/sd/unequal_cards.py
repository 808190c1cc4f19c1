"""The command line, where the second process has a smaller, older and slower card."""

import os
import time
from datetime import timedelta

from gcpl_med_cli.main import main
from torch.distributed import distributed_c10d

from gcpl_med.backbones.stable_diffusion import settings
from gcpl_med.backbones.stable_diffusion.denoiser import StableDiffusion
from gcpl_med.workflows.evaluator import ErrorEvaluator

is_first, measure = os.environ["RANK"] == "0", ErrorEvaluator.measure


def measure_late(evaluator):
    time.sleep(0 if is_first else 2)
    return measure(evaluator)


distributed_c10d.default_pg_timeout = timedelta(seconds=1)  # in place of torch's half an hour
ErrorEvaluator.measure = measure_late
StableDiffusion.capacity = lambda _: 8 if is_first else 2
settings.has_bf16 = lambda _: is_first
main()
