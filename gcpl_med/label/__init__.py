"""The MONAI Label app and its page: label a folder while the prompts learn in the background."""

import sys
from types import ModuleType

# MONAI Label imports pydicom_seg, which fails on pydicom 3, for segmentations that we never write.
sys.modules.setdefault("pydicom_seg", ModuleType("pydicom_seg"))
