"""The solver's outcome, as `result.json` holds it."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class SolverResult:
    """Energies are in hartree, and belong to the basis and the active space."""

    energy: float
    hartree_fock: float
    spin_squared: float
    name: str
    formula: str
    n_up: int
    n_down: int
    nuclear_repulsion: float
    state: str
    basis: str
    active_electrons: int
    active_orbitals: int
    operator_bond: int
    steps: int
    converged: bool
    determinants: int  # that were exported
    kept_weight: float  # their share of the state's squared norm
    expansion_energy: float  # of those alone
    paths: list[dict[str, object]]
    seconds: float
    peak_bytes: int
    warnings: list[str]
    device: str
    xla_flags: str
    versions: dict[str, str]
    ecp: str | None = None
    ecp_elements: list[str] | None = None

    def __str__(self) -> str:
        gap = 1e3 * (self.energy - self.hartree_fock)
        lines = [
            f"{self.name}: E = {self.energy:.6f} Ha in the basis {self.basis}",
            f"{abs(gap):.2f} mHa {'above' if gap > 0 else 'below'} Hartree-Fock, after "
            f"{self.steps:,} steps, with <S²> = {abs(self.spin_squared):.3f}",
            f"determinants exported: {self.determinants:,}, with {self.kept_weight:.2%} of the "
            f"weight and E = {self.expansion_energy:.6f} Ha",
        ]
        return "\n  ".join(lines + [f"warning: {warning}" for warning in self.warnings])
