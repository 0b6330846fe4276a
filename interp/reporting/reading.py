"""Read a run's files only if they are as they were written."""

from pathlib import Path

from interp.reporting.commit import settle
from interp.reporting.summary import SUMMARY
from interp.store.listed import ListedFiles


class RunFiles(ListedFiles):
    """A folder's files, once any move of a run into it has finished."""

    def __init__(self, folder: Path) -> None:
        settle(folder)
        super().__init__(folder)

    def check_tables(self) -> None:
        """Check the summary, and every CSV file that is there. A copy may lack the per-patient ones."""
        self.check(SUMMARY, *(name for name in self._files if name.endswith(".csv") and (self.folder / name).exists()))
