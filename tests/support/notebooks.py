"""The project's notebooks, at the size of a test."""

from pathlib import Path

import nbformat

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"


def with_parameters(name, **values):
    """The notebook, with a cell after its parameters that overrides those of `values` which it has."""
    notebook = nbformat.read(NOTEBOOKS / name, 4)
    (at,) = [at for at, cell in enumerate(notebook.cells) if "parameters" in cell.metadata.get("tags", [])]
    lines = [f"{key} = {value!r}" for key, value in values.items() if f"{key} = " in notebook.cells[at].source]
    notebook.cells.insert(at + 1, nbformat.v4.new_code_cell("\n".join(lines)))
    return notebook


def jupyter_environment(folder):
    """None of the user's own kernels, settings or workspaces."""
    names = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    return {name: str(folder / name.lower()) for name in names}
