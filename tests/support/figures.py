"""What is written on a run's figures and LaTeX tables."""

import pytest
from matplotlib.figure import Figure

import interp


@pytest.fixture
def figure_texts(monkeypatch, tmp_path):
    """Draws a run, and gives the title and note of each figure. The LaTeX tables are in `tmp_path / "drawn"`."""
    texts = []

    def record(figure, *_, **__):
        texts.append(" ".join(f"{figure.get_suptitle()} {figure.get_supxlabel()}".replace("-\n", "-").split()))

    def draw(folder):
        texts.clear()
        # Rendering would take most of the time.
        monkeypatch.setattr(Figure, "savefig", record)
        interp.draw_figures(folder, tmp_path / "drawn")
        assert texts
        return texts

    return draw
