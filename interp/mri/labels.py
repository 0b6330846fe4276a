"""The names of the regions in a user's atlas."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from interp.cohort.files import read_bytes, read_text, unpacked_name
from interp.cohort.readers.paths import TableFile
from interp.cohort.tables import one_line
from interp.cohort.values import code
from interp.errors import InterpError

# A number and a name. FSLeyes and ITK-SNAP put colours before the name, and FreeSurfer after it.
_NUMBERED = re.compile(r'(\d+)[\s,;:]+(?:(?:[\d.]+\s+){3,6})?"?(.+?)"?(?:(?:\s+\d+){3,4})?')


def read_labels(path: Path, values: Sequence[int]) -> dict[int, str]:
    """The name of each of `values`, the sorted numbers that the atlas's image holds."""
    kind = unpacked_name(path).suffix.lower()
    rows = _fsl(path) if kind == ".xml" else _lines(path, values) if kind in (".txt", ".lut") else _table(path)
    names = {value: one_line(name) for value, name in rows}
    if len(names) < len(rows):
        raise InterpError(f"{path} names region {Counter(value for value, _ in rows).most_common(1)[0][0]} twice.")
    if unnamed := [value for value in values if not names.get(value)]:
        raise InterpError(f"{path} has no name for region {unnamed[0]} of the atlas's image.")
    # Some atlases give both hemispheres' parcels one name.
    uses = Counter(names[value] for value in values)
    return {value: names[value] + (f" ({value})" if uses[names[value]] > 1 else "") for value in values}


def _table(path: Path) -> list[tuple[int, str]]:
    table, _ = TableFile(path).read("name", {})
    index = table.column("index")
    if index is None:
        raise InterpError(f"{path} needs the column 'index', with each region's number in the atlas's image.")
    numbers = table.cells[index].map(code)
    if (bad := ~numbers.str.fullmatch(r"[0-9]{1,9}")).any():
        raise table.error(index, bad, "this is not a whole number")
    return list(zip(map(int, numbers), table.cells[table.column("name")], strict=True))


def _lines(path: Path, values: Sequence[int]) -> list[tuple[int, str]]:
    lines = [line for line in map(str.strip, read_text(path).splitlines()) if line and line[0] != "#"]
    numbered = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    if len(numbered) == len(lines):
        return list(zip((int(match[1]) for match in numbered), _uncoded([match[2] for match in numbered]), strict=True))
    if 2 * len(numbered) > len(lines):
        raise InterpError(f"{path} has a region's number on some lines only. Start any title or comment with #.")
    names = lines[1:] if lines[0].casefold() == "background" else lines
    if len(names) != len(values):
        raise InterpError(f"{path} has {len(names)} names, and the atlas's image has {len(values)} regions.")
    return list(zip(values, names, strict=True))


def _uncoded(names: list[str]) -> list[str]:
    """MRIcron puts a code after each name. In "Area 1" and "Area 2", the number is part of the name."""
    bare = [match[1] for name in names if (match := re.fullmatch(r"(\S+)\s+\d{3,}", name))]
    return bare if len(set(bare)) == len(names) else names


def _fsl(path: Path) -> list[tuple[int, str]]:
    """FSL counts the regions of a probabilistic atlas from 0, and their voxels from 1."""
    try:
        root = ElementTree.fromstring(read_bytes(path))
        first = int(root.findtext("header/type", "").strip().lower().startswith("probab"))
        return [(int(label.attrib["index"]) + first, label.text or "") for label in root.iter("label")]
    except InterpError:
        raise
    except (ElementTree.ParseError, KeyError, ValueError):
        raise InterpError(f"{path} is not an FSL atlas file, with an index for each label.") from None
