#!/usr/bin/env bash
# The CUDA tests and the GPU benchmark. It needs no network and no data.
# Without a GPU it runs the same code on the CPU, on a miniature model.
set -euo pipefail
cd "$(dirname "$0")/.."
export HF_HUB_OFFLINE=1
python=${PYTHON:-python}

# -P keeps the checkout off the path, where transformers would mistake datasets/ for a package.
"$python" -P -m pytest -q tests/sd/test_{agreement,devices,memory}.py
if "$python" -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'; then
  "$python" benchmarks/sd_cost.py
else
  echo "No GPU: the figures below only show that the script works."
  "$python" benchmarks/sd_cost.py --miniature
fi
