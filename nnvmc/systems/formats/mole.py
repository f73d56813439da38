"""A PySCF `Mole` as the value of `system.molecule`."""

from typing import TYPE_CHECKING, Any

from nnvmc.errors import InputError
from nnvmc.systems.formats import cells
from nnvmc.systems.units import ANGSTROM_PER_BOHR

if TYPE_CHECKING:
    from pyscf.gto import Mole


def spelt_out(system: dict[str, Any]) -> dict[str, Any]:
    """The `system` section with inline atoms in place of its `Mole`, so that JSON can hold it."""
    try:
        mole = system["molecule"].copy()
        mole.output, mole.verbose = None, 0
        mole.build(dump_input=False, parse_arg=False)
    except Exception as error:
        cause = " ".join(str(error).split())
        raise InputError(f"PySCF cannot build the Mole in system.molecule: {cause}") from error
    is_periodic = hasattr(mole, "lattice_vectors") and not system.get("ignore_cell")
    if is_periodic and (system.get("cell") or mole.dimension != 3):
        raise InputError(
            "A Cell must have three dimensions, with vacuum along any open axis, and leave "
            "system.cell unset. To run its atoms in isolation, set system.ignore_cell=True."
        )
    _check_nuclei(system["molecule"], mole)
    if mole.has_ecp():
        system = system | _ecp_keys(mole, system)

    # A ghost atom carries basis functions and nothing else.
    real = [i for i in range(mole.natm) if mole.atom_charge(i)]
    unit = "bohr" if str(mole.unit).lower().startswith(("b", "au")) else "angstrom"
    if system.get("unit") == "bohr" != unit:
        raise InputError("system.unit is bohr, but a Mole has its own unit. Set it on the Mole.")
    coords = mole.atom_coords(unit=unit).tolist()
    atoms = (" ".join([mole.atom_pure_symbol(i), *map(repr, coords[i])]) for i in real)
    own_charge = int(mole.atom_charges().sum() - mole.nelectron)
    charge, spin = system.get("charge"), system.get("spin")
    if is_periodic:  # whose spin, as for PySCF's k-points, is that of the simulation cell
        scale = ANGSTROM_PER_BOHR if unit == "angstrom" else 1
        system = system | {"cell": cells.as_text(scale * mole.lattice_vectors())}
        spin = system["molecule"].spin or None if spin is None else spin
    elif spin is None and charge in (None, own_charge) and system["molecule"].spin is not None:
        spin = mole.nelec[0] - mole.nelec[1]
    charge = own_charge if charge is None else charge
    # PySCF's default unit is no more a statement than nnvmc's.
    stated = unit if "unit" in vars(system["molecule"]) else system.get("unit")
    return system | {"molecule": "; ".join(atoms), "unit": stated, "charge": charge, "spin": spin}


def _check_nuclei(given: "Mole", rebuilt: "Mole") -> None:
    is_current = given._atom == rebuilt._atom and given._ecp.keys() == rebuilt._ecp.keys()
    if rebuilt.nucmod or (is_current and any(given.atom_charges() != rebuilt.atom_charges())):
        raise InputError(
            "The Mole in system.molecule has finite nuclei or nuclear charges of its own, and "
            "nnvmc has the elements' point charges only. Build it without them."
        )


def _ecp_keys(mole: "Mole", system: dict[str, object]) -> dict[str, str]:
    names = list(mole.ecp.values()) if isinstance(mole.ecp, dict) else [mole.ecp]
    if mole.pseudo or not all(isinstance(x, str) and x == names[0] for x in names):
        raise InputError(
            "The Mole in system.molecule has several pseudopotentials, or one without a name. "
            'Build it with one, as in ecp="ccecp" or ecp={"Cl": "ccecp"}.'
        )
    covered = set(mole._ecpbas[:, 0])  # the atoms' numbers
    elements = sorted({mole.atom_pure_symbol(i) for i in covered if mole.atom_charge(i)})
    for i in sorted(set(range(mole.natm)) - covered):
        if (symbol := mole.atom_pure_symbol(i)) in elements:
            raise InputError(
                f"The Mole in system.molecule has a pseudopotential on some {symbol} atoms, but "
                f"not on atom {i + 1}. nnvmc gives it to all atoms of an element or to none: "
                f'build the Mole with ecp={{"{symbol}": "{names[0]}"}}, or without.'
            )
    if system.get("ecp") or system.get("ecp_elements"):
        raise InputError("This Mole has its own pseudopotential. Unset system.ecp.")
    return {"ecp": names[0], "ecp_elements": ",".join(elements)}
