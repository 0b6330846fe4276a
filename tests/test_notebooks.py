"""Every notebook runs from top to bottom in a real kernel, with a tiny model in place of the real one."""

import re

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support.notebooks import NOTEBOOKS, jupyter_environment, with_parameters

# How many pictures each shows, and what else it must come to.
EXPECTED = {
    "1-scaffold-effect.ipynb": (4, "<Explorer: "),
    "2-steering-and-patching.ipynb": (2, r"by nnsight: (-?\d+\.\d\d)\d+\. By the sweep: \1"),
    "3-your-cohort-and-scans.ipynb": (4, "(?s)antidepressant.*60 synthetic patients.*2 patients under C1, C2, C4"),
    "4-evaluation-and-remedies.ipynb": (6, "(?s)MPO.*ablation.*threshold"),
    "5-overreach.ipynb": (5, "(?s)32 trials.*answer or abstain on MDD"),
}


def test_notebooks_are_kept_without_outputs_and_their_links_lead_somewhere():
    assert sorted(path.name for path in NOTEBOOKS.glob("*.ipynb")) == list(EXPECTED)
    for name in EXPECTED:
        cells = nbformat.read(NOTEBOOKS / name, 4).cells
        assert not any(cell.get("outputs") for cell in cells)
        links = re.findall(r"\]\((.+?)\)", "\n".join(cell.source for cell in cells if cell.cell_type == "markdown"))
        assert all((NOTEBOOKS / link).is_file() for link in links)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_notebook_runs(name, model_folder, toy_atlas, tmp_path, monkeypatch):
    for variable, value in jupyter_environment(tmp_path).items():
        monkeypatch.setenv(variable, value)
    monkeypatch.delenv("MPLBACKEND", raising=False)
    # A random model may have no effect to locate, so the layer is named.
    small = {"MODEL": str(model_folder), "LAYER": 2, "PAIRS": 2, "ATLAS": {k: str(v) for k, v in toy_atlas.items()}}
    notebook = with_parameters(name, **small, LIMIT=2 if "overreach" in name else 8)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": str(tmp_path)}}).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    pictures, ending = EXPECTED[name]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == pictures
    said = "\n".join(output.get("text") or output["data"].get("text/plain", "") for output in outputs)
    assert re.search(ending, said) and "synthetic-0" not in said
