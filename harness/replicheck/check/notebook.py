"""Reads a Jupyter notebook as cells of plain Python."""

import re
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from replicheck.support.errors import BadInput
from replicheck.support.tomlfile import first_problem

# These cell magics run the code below them.
_AROUND_CODE = re.compile(r"\A\s*%%(time|timeit|capture|prun)\b.*")


@dataclass(frozen=True)
class CodeCell:
    number: int  # from 1, among all cells
    source: str


class _NotebookCell(BaseModel):
    cell_type: str
    source: str | list[str]


class _Notebook(BaseModel):
    cells: list[_NotebookCell]


def code_cells(path: str) -> tuple[CodeCell, ...]:
    """The code cells. Magics and shell commands become calls on `get_ipython()`."""
    from IPython.core.inputtransformer2 import TransformerManager  # slow to import

    try:
        notebook = _Notebook.model_validate_json(Path(path).read_text(encoding="utf-8-sig"))
    except ValidationError as error:
        raise BadInput(f"{path}: is not a notebook: {first_problem(error):.200}") from None
    except (OSError, UnicodeError) as error:
        raise BadInput(f"{path}: cannot be read: {error}") from None
    to_python = TransformerManager().transform_cell  # type: ignore[no-untyped-call]
    cells = tuple(
        CodeCell(number, to_python(_AROUND_CODE.sub("pass", "".join(cell.source))))
        for number, cell in enumerate(notebook.cells, 1)
        if cell.cell_type == "code"
    )
    if not cells:
        raise BadInput(f"{path}: has no code cell")
    return cells
