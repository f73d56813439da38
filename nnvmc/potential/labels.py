"""Frames with energies and forces, from extended xyz in eV and angstrom."""

import contextlib
import io
import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnvmc.errors import InputError
from nnvmc.report.frames import EV, EV_PER_ANGSTROM
from nnvmc.storage.workdir import Workdir
from nnvmc.systems.formats.text import decoded
from nnvmc.systems.units import ANGSTROM_PER_BOHR

if TYPE_CHECKING:
    from ase import Atoms

MOST_ATOMS = 1000
_MOST_BYTES = 2**28
_FEWEST_FRAMES = 4
_CLOSEST = 0.01  # bohr
_NAMES = {"energy": r"(.*_)?energy", "forces": r"(.*_)?forces?"}
_FOR_A_SCAN = "For a scan, run `nnvmc evaluate --observables=forces` on its directory."


class Frames(NamedTuple):
    """In atomic units and float64, padded to the largest frame."""

    species: np.ndarray  # (frames, N): an index of the elements, or -1
    coords: np.ndarray  # (frames, N, 3)
    energies: np.ndarray  # (frames,)
    forces: np.ndarray  # (frames, N, 3)
    energy_variances: np.ndarray  # (frames,)
    force_variances: np.ndarray  # (frames, N, 1): the mean over an atom's axes

    def take(self, indices: Any) -> "Frames":
        return Frames._make(x[indices] for x in self)


class Labels(NamedTuple):
    elements: tuple[str, ...]
    frames: Frames
    trajectories: list[str]  # what each frame says that it belongs to, if anything


def read_labels(data: str, ignore_cell: bool = False) -> Labels:
    """From a file, or from the work directory of a scan or an optimisation."""
    workdir = Workdir(data)
    found = (x for x in (workdir.root, workdir.scan_frames, workdir.path_frames) if x.is_file())
    if not (path := next(found, None)):
        raise InputError(f"{data} is no file, and no directory with a scan.extxyz. {_FOR_A_SCAN}")
    frames, rows = [], []
    for number, text in enumerate(_frame_texts(path), 1):
        try:
            frames.append(_parsed(text, ignore_cell))
            rows.append(_row(frames[-1]))
        except InputError as error:
            raise InputError(f"{path}, frame {number}: {error}") from None
    if len(frames) < _FEWEST_FRAMES:
        raise InputError(f"{path} has {len(frames)} frames. A fit needs at least {_FEWEST_FRAMES}.")
    _check_one_state(path, frames)
    elements = tuple(sorted({symbol for atoms in frames for symbol in atoms.symbols}))
    species = [np.array([elements.index(symbol) for symbol in atoms.symbols]) for atoms in frames]
    padded = Frames(_stacked(species, -1).astype(np.int32), *map(_stacked, zip(*rows, strict=True)))
    names = [str(x.info.get("trajectory", x.info.get("replica", ""))) for x in frames]
    return Labels(elements, padded, names)


def _frame_texts(path: Path) -> Iterator[str]:
    """ASE would take a blank line between two frames for the end of the file."""
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path} is larger than {_MOST_BYTES >> 20} MiB. Keep fewer frames.")
    try:
        lines = enumerate(decoded(path.read_bytes()).split("\n"), 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check --data.") from None
    for number, line in ((i, x.strip()) for i, x in lines if x.strip()):
        if not re.fullmatch("[0-9]{1,9}", line) or not 0 < int(line) <= MOST_ATOMS:
            raise InputError(
                f"{path}, line {number}: a frame of extended xyz begins with its number of atoms, "
                f"from 1 to {MOST_ATOMS:,}, and this has {line[:40]!r}. Correct the count above "
                "it, or convert the file with `ase convert`."
            )
        yield "\n".join([line, *(x for _, x in itertools.islice(lines, int(line) + 1)), ""])


def _parsed(text: str, ignore_cell: bool) -> "Atoms":
    from ase.io.extxyz import read_extxyz

    try:
        atoms = next(read_extxyz(io.StringIO(re.sub(r"(?<=[0-9.])[dD](?=[-+][0-9])", "e", text))))
    except Exception as error:  # ASE has no one type for these
        raise InputError(
            f"It is cut short, or is not extended xyz ({str(error)[:80]}). Correct or remove it."
        ) from None
    if atoms.pbc.any() and not ignore_cell:
        raise InputError(
            "It is periodic, and the potential treats isolated molecules only. If the cell is "
            "just a box of vacuum, set system.ignore_cell=True."
        )
    return atoms


def _row(atoms: "Atoms") -> tuple[np.ndarray, ...]:
    known = {**atoms.info, **atoms.arrays, **(atoms.calc.results if atoms.calc else {})}
    energy, energy_error = _quantity(known, "energy", ()) / EV
    forces, forces_error = _quantity(known, "forces", (len(atoms), 3)) / EV_PER_ANGSTROM
    coords = _finite("positions", atoms.positions, (len(atoms), 3)) / ANGSTROM_PER_BOHR
    if np.sum(np.linalg.norm(coords[:, None] - coords, axis=-1) < _CLOSEST) > len(coords):
        raise InputError("Two atoms are on the same point. Correct or remove the frame.")
    variances = energy_error**2, np.mean(forces_error**2, 1, keepdims=True)
    return coords - coords.mean(0), energy, forces, *variances


def _quantity(known: Mapping[str, object], name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Its values and their errors, which are 0 if there are none."""
    found = [key for key in known if key.lower() == name]
    found = found or [key for key in known if re.fullmatch(_NAMES[name], key, re.IGNORECASE)]
    if not found:
        hint = _FOR_A_SCAN if name == "forces" else "Give it as energy=… on the second line."
        raise InputError(f"It has no {name}, which a fit needs. {hint}")
    if found[1:]:
        raise InputError(f"It has {' and '.join(found)}. Name the one to be fitted just {name}.")
    error = f"{found[0]}_error"
    values = _finite(found[0], known[found[0]], shape)
    return np.stack([values, _finite(error, known.get(error, 0 * values), shape)])


def _finite(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    with contextlib.suppress(TypeError, ValueError):
        array = np.asarray(value)
        if array.dtype != bool and np.isfinite(array := array.astype(float).reshape(shape)).all():
            return array
    wanted = "three finite numbers for each atom" if shape else "a finite number"
    raise InputError(f"Its {name} must be {wanted}. Correct or remove the frame.")


def _check_one_state(path: Path, frames: list["Atoms"]) -> None:
    first: dict[str, tuple[int, list[str]]] = {}
    for number, atoms in enumerate(frames, 1):
        state = [str(atoms.info.get(key, "")) for key in ("charge", "multiplicity", "spin")]
        earlier, theirs = first.setdefault(atoms.get_chemical_formula(), (number, state))
        if any(x and y and x != y for x, y in zip(state, theirs, strict=True)):
            raise InputError(
                f"{path}: frames {earlier} and {number} have the same atoms in another charge or "
                "spin, which a potential cannot tell apart. Fit each state by itself."
            )


def _stacked(arrays: Any, fill: int = 0) -> np.ndarray:
    shape = np.max([x.shape for x in arrays], 0).astype(int)
    stack = np.full((len(arrays), *shape), fill, float)
    for i, x in enumerate(arrays):
        stack[np.ix_([i], *(range(n) for n in x.shape))] = x
    return stack
