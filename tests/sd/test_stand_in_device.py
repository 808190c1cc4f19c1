"""Everything that can use a GPU, on a device that is not the CPU."""

import json
import subprocess
import sys
from pathlib import Path

from miniatures import save_clip, save_resnet

HERE = Path(__file__).parent


def test_every_job_keeps_the_rules_of_a_device_and_equals_the_cpu(tiny_sd, tmp_path):
    clip, resnet = save_clip(tmp_path / "clip"), save_resnet(tmp_path / "resnet")
    models = tiny_sd, clip, resnet, HERE.parent / "stored" / "encoder"
    command = [sys.executable, HERE / "on_stand_in.py", *models, tmp_path]
    faults = json.loads(subprocess.check_output(command))
    assert "the device has no float64" in faults.pop("float64")
    assert "mixes the CPU and the device" in faults.pop("mixing")
    assert faults.keys() >= {"sd", "features", "finetune"}
    assert not any(faults.values()), "\n".join(filter(None, faults.values()))
