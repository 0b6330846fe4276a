"""Read a file only if it is as its folder's manifest lists it."""

from pathlib import Path

from interp.errors import InterpError
from interp.store.checksums import checksum, manifests_in


class ListedFiles:
    """The files that a folder's manifests list now. Any other is the user's own, and passes every check."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            self._files = {name: (path, one) for path, run in manifests_in(folder) for name, one in run.files.items()}
        except OSError as error:
            raise InterpError(f"Cannot read {error.filename}: {error.strerror}.") from None

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def check(self, *names: str, may_grow: bool = False) -> None:
        """Refuse a file that is missing or has changed. With `may_grow`, rows may have been added at its end."""
        for name in filter(self.__contains__, names):
            manifest, written = self._files[name]
            # A file in a subfolder may be named for a patient.
            path = self.folder / name
            shown = f"A file in {path.parent}" if "/" in name else path
            try:
                found = checksum(path, written.size if may_grow else None)
            except OSError as error:
                raise InterpError(f"{shown} is part of the run, and cannot be read: {error.strerror}.") from None
            if found != written:
                raise InterpError(
                    f"{shown} is damaged or was edited: it is not as the run wrote it. Remove it and run the command "
                    f"again. To use your edits, copy the file out of the folder, or delete {manifest}."
                )
