"""Where the repository and the public test data are."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SHARED = Path(os.environ.get("VPR_SHARED", ROOT.parent / "shared"))
DATA = SHARED / "data"
