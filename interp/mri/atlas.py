"""An atlas on the template's grid: Harvard-Oxford's cortex through nilearn, or a user's own."""

import json
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import SimpleITK as sitk
import xxhash
from nilearn.datasets import fetch_atlas_harvard_oxford, get_data_dirs

from interp.errors import InterpError
from interp.io.files import read_bytes, read_text, unpacked_name
from interp.io.paths import TableFile
from interp.io.tables import one_line
from interp.io.values import code
from interp.mri.images import array, from_voxels, read_volume
from interp.mri.template import FLUID, load_template

# A number and a name. FSLeyes and ITK-SNAP put colours before the name, and FreeSurfer after it.
_NUMBERED = re.compile(r'(\d+)[\s,;:]+(?:(?:[\d.]+\s+){3,6})?"?(.+?)"?(?:(?:\s+\d+){3,4})?')
_HARVARD_OXFORD = "cort-maxprob-thr25-1mm"
MAX_REGIONS = 2000
_INSIDE = 0.85


@dataclass(frozen=True, repr=False, eq=False)
class Atlas:
    """`parts` is on the template's fine grid: 0 outside the brain, n for the nth region, and one more for the rest.

    `values` has each region's number in the atlas's own image. `fluid` marks regions such as ventricles.
    """

    name: str
    regions: tuple[str, ...]
    values: tuple[int, ...]
    fluid: tuple[bool, ...]
    parts: np.ndarray

    @cached_property
    def digest(self) -> str:
        return xxhash.xxh3_128_hexdigest(json.dumps([self.regions, self.values]).encode() + self.parts.tobytes())


def load_atlas(image: Path | None = None, labels: Path | None = None) -> Atlas:
    if image is None and labels is None:
        return _harvard_oxford()
    if image is None or labels is None:
        raise InterpError("An atlas of your own needs both its image and its labels.")
    voxels, affine = _read(image)
    values = np.unique(voxels[voxels != 0]).astype(int).tolist()
    if len(values) > MAX_REGIONS:
        raise InterpError(f"{image} has {len(values):,} distinct values, and an atlas may have {MAX_REGIONS:,}.")
    return _on_template(image.name, voxels, affine, read_labels(labels, values))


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
    data = read_bytes(path)
    try:
        root = ElementTree.fromstring(data)
        first = int(root.findtext("header/type", "").strip().lower().startswith("probab"))
        return [(int(label.attrib["index"]) + first, label.text or "") for label in root.iter("label")]
    except (ElementTree.ParseError, KeyError, ValueError):
        raise InterpError(f"{path} is not an FSL atlas file, with an index for each label.") from None


def _read(image: Path) -> tuple[np.ndarray, np.ndarray]:
    if not image.is_file():
        raise InterpError(f"Cannot read the atlas: there is no file {image}.")
    try:
        voxels, affine = read_volume(image)
    except InterpError as error:
        raise InterpError(f"Cannot use {image} as an atlas: {error}.") from None
    whole = np.rint(voxels)
    if whole.min() < 0 or whole.max() >= 2**24 or np.abs(voxels - whole).max() > 0.01:
        raise InterpError(f"Cannot use {image} as an atlas: its voxels are not the whole numbers of regions.")
    return whole.astype(np.int32), affine


def _harvard_oxford() -> Atlas:
    try:
        with warnings.catch_warnings(action="ignore"):
            fetched = fetch_atlas_harvard_oxford(_HARVARD_OXFORD, verbose=0)
    except Exception as error:  # the fetcher passes on whatever its download, unpacking and parsing raise
        folder = Path(get_data_dirs()[0], "fsl", "data", "atlases")
        raise InterpError(
            f"The Harvard-Oxford atlas is not on this machine, and nilearn could not fetch it ({type(error).__name__})."
            f" Put HarvardOxford-Cortical.xml in {folder}, and HarvardOxford-{_HARVARD_OXFORD}.nii.gz in "
            f"{folder / 'HarvardOxford'}. Both are in FSL's data/atlases, or in ~/nilearn_data on a machine that has "
            "run this with a network. NILEARN_DATA moves the folder."
        ) from None
    voxels, affine = _read(Path(fetched.filename))
    return _on_template(f"Harvard-Oxford {_HARVARD_OXFORD}", voxels, affine, dict(enumerate(fetched.labels[1:], 1)))


def _on_template(name: str, voxels: np.ndarray, affine: np.ndarray, regions: dict[int, str]) -> Atlas:
    template, values = load_template(), sorted(regions)
    # A 2 mm atlas has its voxels' faces on the template's centres. Rounding errors would then pick the side.
    nudge = sitk.TranslationTransform(3, (1e-3,) * 3)
    own = array(sitk.Resample(from_voxels(voxels, affine), template.fine, nudge, sitk.sitkNearestNeighbor))
    labelled, brain = np.count_nonzero(voxels) * abs(np.linalg.det(affine[:3, :3])), template.brain
    if (inside := np.count_nonzero(own[brain]) / labelled) < _INSIDE:
        raise InterpError(
            f"The atlas {name} is not in MNI space: {inside:.1%} of it lies in the template's brain, and it needs "
            f"{_INSIDE:.0%}."
        )
    parts = (brain * np.where(own > 0, np.searchsorted(values, own) + 1, len(values) + 1)).astype(np.uint16)
    sizes, sums = (
        np.bincount(parts[brain], weights, len(values) + 2)[1:-1] for weights in (None, array(template.fine)[brain])
    )
    if not sizes.all():
        raise InterpError(f"The region {regions[values[sizes.argmin()]]!r} of {name} is outside the template's brain.")
    fluid = tuple((sums / sizes < FLUID).tolist())
    return Atlas(name, tuple(regions[value] for value in values), tuple(values), fluid, parts)
