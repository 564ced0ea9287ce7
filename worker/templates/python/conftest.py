"""Lets tests import `dandelion` and the packages that `dandelion build` installs."""

import sys
from pathlib import Path

BUILT = Path(__file__).parent / ".dandelion"
sys.path += [str(BUILT / "python"), str(BUILT / "site-packages")]
