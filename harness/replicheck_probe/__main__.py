"""`python -m replicheck_probe FOLDER` runs the cell that FOLDER/request.json describes."""

import sys

from replicheck_probe import _state
from replicheck_probe._cell import Cell

_state.cell = Cell(sys.argv[1])
_state.cell.run()
