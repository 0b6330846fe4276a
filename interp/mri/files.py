"""Find the T1 scans in a BIDS, OASIS-3 or plain folder, or by a pattern, with whose they are and from which session."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from interp.errors import InterpError

_VOLUME = re.compile(r"([^.].*?)(\.nii|\.nii\.gz|\.mgz|\.mgh)", re.IGNORECASE | re.DOTALL)
_T1 = re.compile(r"(?:(.*)[_-])?T1w?", re.IGNORECASE)
_NOT_MAGNITUDE = re.compile(r"_part-(?:phase|real|imag)", re.IGNORECASE)
_OASIS = re.compile(r"(OAS\d+)_MR_(d-?\d+)", re.IGNORECASE)
_NOT_RAW = {"derivatives", "sourcedata", "code"}
_PROCESSED = re.compile(r"_(?:space|desc|ce)-[^/]*$|/mri/T1\.mgz$")
# All that may differ between the paths of one session's scans.
_RUN = re.compile(r"_(?:acq|rec|echo|inv|part|ce|desc|space|res)-[^_/]+|_?run[-_]?\d+|(?<=/anat)\d+", re.IGNORECASE)
# An id in a file's name ends at the next BIDS entity or the suffix, so it may hold an underscore.
_IN_NAME = r"(?:^|_){}-(.+?)(?=_[a-z]+-|[_-]T1w?$|$)"
_IN_FOLDER = r"(?:^|_){}-(.+?)(?=_[a-z]+-|$)"


@dataclass(frozen=True, repr=False)
class ScanFile:
    """`misplaced` means that its name and its folder disagree on the subject or the session."""

    path: Path
    subject: str = ""
    session: str = ""
    misplaced: bool = False

    @property
    def processed(self) -> bool:
        """Resampled, made by another pipeline, or taken with a contrast agent."""
        return _PROCESSED.search(self.path.absolute().as_posix()) is not None

    @property
    def place(self) -> str:
        """The same for repeated scans of one session."""
        return _RUN.sub("", self.path.absolute().with_name(stem(self.path)).as_posix()).casefold()


def stem(path: Path) -> str:
    return match[1] if (match := _VOLUME.fullmatch(path.name)) else path.name


def in_folder(root: Path) -> list[ScanFile]:
    """The files at any depth whose names end in T1w or T1, and the volumes directly in `root` of no such subject.

    If `root` has BIDS's `sub-*` folders, nothing beside them counts but files with such a name.
    """
    volumes = [path for path in _walk(root) if _is_volume(path) and not _NOT_MAGNITUDE.search(path.name)]
    named = [_identified(path, root) for path in volumes if _T1.fullmatch(stem(path))]
    if any(map(_is_subject, root.iterdir())):
        return _in_order(named)
    taken = {file.subject.casefold() for file in named}
    others = [_identified(path, root) for path in volumes if path.parent == root and not _T1.fullmatch(stem(path))]
    return _in_order(named + [file for file in others if not taken & _prefixes(file.subject.casefold())])


def by_pattern(folder: Path, pattern: str) -> list[ScanFile]:
    """`{subject}` and `{session}` stand for those, and `*` for anything else within a name."""
    pieces = re.split(r"(\{subject\}|\{session\}|\*)", Path(pattern).as_posix())
    expression, seen = "", set()
    for at, piece in enumerate(pieces):
        if at % 2 == 0 or piece == "*":
            expression += "[^/]*" if piece == "*" else re.escape(piece)
        else:
            expression += f"(?P={piece[1:-1]})" if piece in seen else f"(?P<{piece[1:-1]}>[^/]+)"
            seen.add(piece)
    wild = re.sub(r"\*+", "*", "".join("*" if at % 2 else glob.escape(piece) for at, piece in enumerate(pieces)))
    matches = (re.fullmatch(expression, Path(name).as_posix()) for name in glob.glob(wild, root_dir=folder))  # noqa: PTH207
    found = []
    for match in filter(None, matches):
        path = folder / match[0]
        session = match.groupdict().get("session") or _identified(path, folder).session
        found.append(ScanFile(path, match["subject"], session))
    return _in_order([file for file in found if _is_volume(file.path)])


def from_sources(sources: Sequence[Path]) -> list[Path]:
    """The files among `sources` and the scans in its folders, each once."""
    found: dict[Path, Path] = {}
    for source in sources:
        if source.is_dir():
            if not (paths := [file.path for file in in_folder(source)]):
                raise InterpError(
                    f"{source} has no scan: no *_T1w.nii.gz below it, and no .nii, .nii.gz or .mgz in it."
                )
        elif not os.path.lexists(source):
            raise InterpError(f"Cannot read {source}: there is no such file or folder.")
        elif not _is_volume(source):
            raise InterpError(f"{source} is not a .nii, .nii.gz or .mgz file. For DICOM, convert it with dcm2niix.")
        else:
            paths = [source]
        for path in paths:
            found.setdefault(path.parent.resolve() / path.name, path)
    return list(found.values())


def distinct_names(paths: Sequence[Path]) -> list[str]:
    """Each file's name without its suffix. Those that share one get the folders, or suffix, in which they differ."""
    groups: dict[str, list[int]] = {}
    for at, path in enumerate(paths):
        groups.setdefault(stem(path).casefold(), []).append(at)
    names = [stem(path) for path in paths]
    for group in (group for group in groups.values() if len(group) > 1):
        folders = [paths[at].parent.resolve().parts[1:] for at in group]
        shared = set.intersection(*map(set, folders))
        for at, parts in zip(group, folders, strict=True):
            names[at] = "_".join([*(part for part in parts if part not in shared), names[at]])
    names = [re.sub(r"[\x00-\x1f\\\ud800-\udfff]", "_", name).encode()[-200:].decode(errors="ignore") for name in names]
    while (uses := Counter(map(str.casefold, names))) and max(uses.values()) > 1:
        names = [f"{name}_{at}" if uses[name.casefold()] > 1 else name for at, name in enumerate(names, 1)]
    return names


def _is_volume(path: Path) -> bool:
    return _VOLUME.fullmatch(path.name) is not None


def _walk(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InterpError(f"Cannot search {root}, or a folder in it: {error.strerror}.") from None

    seen = set()
    for place, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        real = Path(place).resolve()
        folders[:] = sorted(name for name in folders if real not in seen and name[0] != "." and name not in _NOT_RAW)
        if Path(place) == root and any(_is_subject(root / name) for name in folders):
            folders[:] = [name for name in folders if _is_subject(root / name) or _OASIS.search(name)]
        if real not in seen:
            yield from (Path(place, name) for name in files)
        seen.add(real)


def _is_subject(path: Path) -> bool:
    return path.name.lower().startswith("sub-") and path.is_dir()


def _prefixes(name: str) -> set[str]:
    return {name[: match.start()] for match in re.finditer("^|[_.-]|$", name)}


def _identified(path: Path, root: Path) -> ScanFile:
    folders, name = (path.relative_to(root) if path.is_relative_to(root) else path).parts[:-1], stem(path)
    if oasis := [match.groups() for place in (name, *reversed(folders)) if (match := _OASIS.search(place))]:
        subject, session = oasis[0]
        return ScanFile(path, subject, session, _disagree(_first(_IN_NAME.format("sub"), [name]), subject))
    subject, other_subject = _entity("sub", name, folders)
    session, other_session = _entity("sess?", name, folders)
    named = _T1.fullmatch(name)
    bare = name if named is None else named[1] or next(iter(folders), "")
    return ScanFile(path, subject or bare, session, other_subject or other_session)


def _entity(key: str, name: str, folders: Sequence[str]) -> tuple[str, bool]:
    """A BIDS entity's value, and whether the file's name and its nearest such folder disagree on it."""
    in_name, in_folder = _first(_IN_NAME.format(key), [name]), _first(_IN_FOLDER.format(key), folders[::-1])
    if _disagree(in_name, in_folder):
        return in_name, True
    return in_folder or in_name, False


def _disagree(in_name: str, in_folder: str) -> bool:
    return bool(in_name and in_folder) and not f"{in_name}_".casefold().startswith(f"{in_folder}_".casefold())


def _first(expression: str, places: Sequence[str]) -> str:
    return next((match[1] for place in places if (match := re.search(expression, place, re.IGNORECASE))), "")


def _in_order(files: list[ScanFile]) -> list[ScanFile]:
    return sorted(files, key=lambda file: (file.subject, file.session, file.processed, file.path))
