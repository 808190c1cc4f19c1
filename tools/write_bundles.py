"""Write what all bundles share: the end of each train.yaml, and each metadata.json.

    python tools/write_bundles.py

A bundle must run alone, wherever it is copied, so it cannot include a shared file.
"""

import json
from pathlib import Path

from gcpl_med.data.cards import load_card
from gcpl_med.workflows.bundle_metadata import bundle_metadata
from gcpl_med.workflows.bundles import BUNDLES

DIVIDER = (
    "# The workflow. In gcpl-med's own bundles, the rest is written from tools/workflow.yaml.\n"
)
VERSIONS = {"monai": "1.6.2", "torch": "2.13.0", "numpy": "2.4.6", "gcpl-med": "0.3.0"}


def shared_files(bundle: Path) -> dict[Path, str]:
    """What the bundle's files should hold."""
    config, card = bundle / "configs/train.yaml", load_card(bundle.name)
    own_part = config.read_text(encoding="utf-8").partition(DIVIDER)[0]
    workflow = Path(__file__).with_name("workflow.yaml").read_text(encoding="utf-8")
    metadata = bundle_metadata(card.title, len(card.classes), VERSIONS)
    return {
        config: own_part + DIVIDER + workflow,
        bundle / "configs/metadata.json": json.dumps(metadata, indent=1) + "\n",
    }


if __name__ == "__main__":
    for folder in sorted(BUNDLES.iterdir()):
        for path, content in shared_files(folder).items():
            path.write_text(content, encoding="utf-8")
