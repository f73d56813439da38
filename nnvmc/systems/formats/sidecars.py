"""`.CHRG` and `.UHF`, in which xtb, CREST and GMTKN55 keep a geometry's charge and spin."""

import contextlib
import dataclasses
import itertools
from pathlib import Path

from nnvmc.errors import InputError, Warnings
from nnvmc.systems.formats import files, statements
from nnvmc.systems.formats.geometry import Geometry
from nnvmc.systems.formats.text import read_text

_NEIGHBOURS, _LARGEST_NEIGHBOUR = 8, 2**18  # files and bytes; a sample shows a mixed folder


def with_sidecars(geometry: Geometry, path: Path) -> Geometry:
    stated = geometry.stated
    for name, kind, own in (
        (".CHRG", "charge", stated.charges),
        (".UHF", "unpaired", stated.spins),
    ):
        sidecar = path.with_name(name)
        if not sidecar.is_file():
            continue
        # CREST may list the charges of fragments on later lines.
        value = read_text(sidecar, 64).strip().split("\n")[0].partition("#")[0].strip()
        words = f"{value[:20]!r} in {sidecar}"
        if not own and (other := _other_molecule(path, geometry.symbols)):
            if value == "0":
                continue
            words, value = f"{words}, which may be meant for {other.name},", ""
        stated += statements.of_kind(kind, value, words)
    return dataclasses.replace(geometry, stated=stated)


def _other_molecule(path: Path, symbols: list[str]) -> Path | None:
    """A file beside `path` with other atoms."""
    others = (x for x in sorted(path.parent.glob("[!.]*")) if x != path and x.is_file())
    small = (x for x in others if x.stat().st_size < _LARGEST_NEIGHBOUR)
    for other in itertools.islice(filter(files.is_molecule_file, small), _NEIGHBOURS):
        with contextlib.suppress(InputError), Warnings().collecting():
            if sorted(files.frames(str(other))[0]().symbols) != sorted(symbols):
                return other
    return None
