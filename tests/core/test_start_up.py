"""What a new process imports, and how its idle threads wait."""

import os
import subprocess
import sys

import pytest

WAITS = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME", "OPENBLAS_THREAD_TIMEOUT")

PREDICT_THEN_USE_MONAI = """
import gc, sys
from contextlib import suppress
from gcpl_med_cli.main import main

with suppress(SystemExit):
    main()
heavy = "transformers diffusers albumentations onnxruntime sklearn matplotlib pydicom torch._dynamo"
heavy += " scipy.stats scipy.signal scipy.optimize"
print([name for name in heavy.split() if name in sys.modules], gc.isenabled())

import numpy as np
from monai.data import image_reader
from monai.metrics import embedding_collapse
from monai.networks.nets import transchex
from monai.visualize import matshow3d

assert image_reader.PydicomReader().verify_suffix("a.dcm") and image_reader.pydicom.Dataset
assert embedding_collapse.sklearn_silhouette(np.eye(4), [0, 0, 1, 1]) == 0
assert type(matshow3d(np.zeros((2, 4, 4)))[0]).__name__ == "Figure"
config = transchex.BertConfig(hidden_size=12, intermediate_size=4)
config._attn_implementation = "eager"
from transformers.models.bert.modeling_bert import BertLayer
assert isinstance(transchex.BertLayer(config), BertLayer)
"""

ANOTHER_LIBRARY_MEANWHILE = """
from gcpl_med import startup

with startup._standing_in():
    from pydicom.uid import UID
    from scipy.optimize import linear_sum_assignment
import pydicom, scipy.optimize

assert UID is pydicom.uid.UID and linear_sum_assignment is scipy.optimize.linear_sum_assignment
"""

COUNT_THREADS = """
import os, sys, time, torch

def threads():
    return len(os.listdir("/proc/self/task"))

wanted = threads() + len(os.sched_getaffinity(0))
import gcpl_med
while threads() < wanted:
    time.sleep(0.01)
"""


def python(script, *arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if name not in WAITS}
    command = [sys.executable, "-P", "-c", script, *arguments]
    done = subprocess.run(
        command, env=environment | variables, capture_output=True, text=True, timeout=300
    )
    assert not done.returncode, done.stderr
    return done.stdout.strip()


def test_a_cached_prediction_imports_nothing_heavy_and_monai_stays_whole(trained, shapes, tmp_path):
    trained.predict(shapes / "fern")
    arguments = "predict", trained.folder, shapes / "fern", "--out", tmp_path / "p.csv"
    assert python(PREDICT_THEN_USE_MONAI, *arguments, MPLBACKEND="agg") == "[] True"
    assert (tmp_path / "p.csv").is_file()


def test_a_library_that_monai_imports_gets_no_stand_in():
    python(ANOTHER_LIBRARY_MEANWHILE)


def test_idle_threads_sleep_unless_the_user_has_chosen():
    script = "import os, gcpl_med; print(os.environ.get('GOMP_SPINCOUNT'))"
    assert python(script) == "1000"
    assert python(script, GOMP_SPINCOUNT="7") == "7"
    assert python(script, OMP_WAIT_POLICY="ACTIVE") == "None"


@pytest.mark.skipif(sys.platform != "linux", reason="needs GNU OpenMP")
def test_an_idle_team_is_started_where_torch_came_first():
    python(COUNT_THREADS)
