# Each target sets up .venv first. TORCH chooses a build, such as TORCH='torch==2.13.0'.
PYTHON ?= python3
TORCH ?= torch
BIN := .venv/bin

.PHONY: demo label test lint browser

demo: .venv/.base
	$(BIN)/gcpl-med demo

# make label IMAGES=folder CLASSES=a,b,c. Without them it only installs.
label: .venv/.label
	$(if $(IMAGES),$(BIN)/gcpl-med label --images "$(IMAGES)" --classes "$(CLASSES)")

test: lint browser
	$(BIN)/pytest

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Without Chromium the browser tests are skipped, and say so. Only root can install it.
browser:
	@if ! command -v chromium >/dev/null && command -v apt-get >/dev/null && [ "$$(id -u)" = 0 ]; \
	then apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq -y chromium; fi

# timm would bring torchvision, which its networks do not use and which can replace torch.
.venv/.base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "$(TORCH)"
	$(BIN)/pip install --quiet --editable .
	$(BIN)/pip install --quiet --no-deps timm
	touch $@

# MONAI Label's own requirements are 8 GB and conflict with ours; the extra has those it needs.
.venv/.label: .venv/.base
	$(BIN)/pip install --quiet --editable ".[label]"
	$(BIN)/pip install --quiet --no-deps monailabel==0.8.5
	touch $@

.venv/.dev: .venv/.label
	$(BIN)/pip install --quiet --editable ".[dev,slide]"
	touch $@
