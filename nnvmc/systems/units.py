"""From atomic units to a chemist's."""

ANGSTROM_PER_BOHR = 0.52917721092  # CODATA 2010, as in PySCF

# CODATA 2018, in thermochemical calories.
PER_HARTREE = {"kcal/mol": 627.5094740631, "kJ/mol": 2625.4996394799, "eV": 27.211386245988}
WAVENUMBERS_PER_HARTREE = 219_474.6313632
