"""What all results have in common."""

from abc import ABC, abstractmethod
from html import escape
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Below this, most of the model's probability is on something other than the two labels.
LOW_MASS = 0.5


class Result(ABC):
    """Its text and notebook displays never show a patient's id."""

    @abstractmethod
    def to_frame(self) -> pd.DataFrame:
        """The result as a table. An estimate's 95% interval is in the columns that end in `_low` and `_high`."""

    @abstractmethod
    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the result on `ax`, or on a new figure, and return the axes."""

    @abstractmethod
    def headline(self) -> str:
        """The result in one line."""

    def _shown(self) -> pd.DataFrame:
        return self.to_frame()

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.headline()}>"

    def _repr_html_(self) -> str:
        table = self._shown().to_html(index=False, float_format="{:.3f}".format, na_rep="", max_rows=100)
        # The classes keep Jupyter from typesetting a phrase's dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(self.headline())}</p>{table}</div>'
