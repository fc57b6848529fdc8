"""Does the work of one scenario: `python -m faults.power.scenarios NAME WATCHED SHARED`."""

import sys
from pathlib import Path

from faults.power.scenario import Folders
from faults.power.scenarios import SCENARIOS

name, watched, shared = sys.argv[1:]
SCENARIOS[name].work(Folders(Path(watched), Path(shared)))
