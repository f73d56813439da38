"""`contract`: optimise a state in its work directory, and export its leading determinants."""

import dataclasses
import logging
import math
import os
import time
from collections.abc import Callable

from ml_collections import ConfigDict

from nnvmc.chemistry.hartree_fock import basis_name
from nnvmc.config.schema import resolve
from nnvmc.engine import memory
from nnvmc.errors import RunError, Warnings, warn
from nnvmc.report.messages import reporting
from nnvmc.report.result import package_versions
from nnvmc.run.opening import open_ensemble
from nnvmc.run.stage import Stage
from nnvmc.runtime import parallel
from nnvmc.storage import claims
from nnvmc.storage.determinants import write_determinants
from nnvmc.storage.files import write_json
from nnvmc.systems.builtin import display_name
from nnvmc.tensornet import determinants
from nnvmc.tensornet.chain import expectation
from nnvmc.tensornet.paths import Path
from nnvmc.tensornet.record import Record
from nnvmc.tensornet.result import SolverResult
from nnvmc.tensornet.solver import Solver, State
from nnvmc.tensornet.task import Task, activated, most_steps

_log = logging.getLogger(__name__)

_SECONDS_BETWEEN_CHECKPOINTS = 10


def contract(cfg: ConfigDict) -> SolverResult:
    """Solve the active space of `cfg.contract` in `cfg.workdir`, resuming whatever is there.

    Raises `nnvmc.InputError` for a request that is invalid or cannot fit, before the first step.
    """
    started = time.monotonic()
    with reporting() as warnings:
        opened = open_ensemble(resolve(cfg), claims.SOLVER, lambda x: [x.system.read_one()])
        task = Task.of(problem := opened.problem)
        with activated(problem), problem.workdir.claim(claims.SOLVER):
            record = Record.find(problem) or Record(problem, task.orbitals())
            solver = task.solver(record.orbitals)
            _log.info(
                "%s, %d electrons in %d %s orbitals: %s, operator bond %d, on %s, in %s",
                *(display_name(problem.molecule), task.active_electrons, task.n_active),
                *(task.settings.orbitals, task.settings.state or "mps", max(map(len, solver.mpo))),
                *(parallel.device_name(), problem.workdir.root),
            )
            started -= record.costs.get("seconds", 0)
            run = _Solving(task, record, solver, task.paths(solver), started)
            result = run.conclude(run.optimise(), warnings)
        _log.info("\n%s", result)
    return result


class _Solving(Stage[State, float]):
    name = "contract"

    def __init__(
        self, task: Task, record: Record, solver: Solver[State], paths: list[Path], started: float
    ) -> None:
        """`started` is on the monotonic clock, as if earlier attempts had just ended."""
        super().__init__(self._step, len(record.energies), most_steps(task.settings), every=1)
        self.task, self.stored, self.solver, self.paths = task, record, solver, paths
        self.started = self._saved = started

    def optimise(self) -> State:
        state, problem = self.solver.initial(), self.task.problem
        if archive := self.stored.archive:
            _log.info("Resuming from %s.", archive.path)
            state = archive.restore("state", state)
        if self.is_done():
            return state
        _log.info("Compiling the contractions.")
        self._programs = self.task.compile(self.solver, self.paths)
        problem.workdir.retire_result()
        self.save(state, is_last=True)  # which marks the directory as the solver's
        problem.workdir.write_config(problem.settings.config)
        return self.advance(state)

    def _step(
        self, state: State, _: int, consume: Callable[[list[float]], None], should_stop: object
    ) -> State:
        state, energy = self.solver.step(self._programs, state, self.done)
        if not math.isfinite(energy):
            raise RunError("The energy is not finite. Try another seed in a new workdir.")
        consume([energy])
        return state

    def record(self, outputs: list[float]) -> None:
        self.stored.energies += outputs

    def describe(self) -> str:
        return f"{self.stored.energies[-1]:.6f} Ha"

    def is_done(self) -> bool:
        return self._has_converged or super().is_done()

    def conclude(self, state: State, warnings: Warnings) -> SolverResult:
        task, record, mpo = self.task, self.stored, self.solver.mpo
        molecule, workdir = task.problem.molecule, task.problem.workdir
        chain = self.solver.as_chain(state)
        leading = determinants.leading_configurations(chain, task.settings.determinants)
        baseline = determinants.as_baseline(molecule, task.mole, record.orbitals, *leading)
        write_determinants(workdir.determinants, molecule, baseline)
        self._warn()
        energy, bare = record.energies[-1], mpo
        if task.spin_penalty:  # which is no part of an energy
            bare = task.operator(record.orbitals)
            energy = float(expectation(chain, bare))
        result = SolverResult(
            energy=energy,
            hartree_fock=float(record.orbitals.hartree_fock),
            spin_squared=task.spin_squared(chain),
            name=display_name(molecule),
            **molecule.summary(),
            state=task.settings.state or "mps",
            basis=basis_name(molecule, task.settings.basis),
            active_electrons=task.active_electrons,
            active_orbitals=task.n_active,
            operator_bond=max(map(len, mpo)),
            steps=len(record.energies),
            converged=self._has_converged,
            determinants=len(baseline.weights),
            kept_weight=float(baseline.weights @ baseline.weights),
            expansion_energy=determinants.expansion_energy(*leading, bare),
            warnings=warnings.sentences,
            **record.costs,
        )
        workdir.write_config(task.problem.settings.config)
        write_json(workdir.result, dataclasses.asdict(result))
        return result

    def _warn(self) -> None:
        if not self._has_converged:
            warn("The energy had not settled when the steps ran out. Raise contract.steps.")
        if self.stored.energies[-1] > self.stored.orbitals.hartree_fock + 1e-4:
            warn(
                "The energy is above Hartree-Fock's, so this state is too small for these "
                "orbitals. Raise contract.bond or contract.layers, or change contract.orbitals."
            )

    def save(self, state: State, is_last: bool) -> None:
        is_due = time.monotonic() - self._saved > _SECONDS_BETWEEN_CHECKPOINTS
        if not (is_last or is_due) and self.done % self.task.problem.settings.checkpoint.every:
            return
        self.stored.costs = {
            "paths": [path.summary() for path in self.paths],
            "seconds": time.monotonic() - self.started,
            "peak_bytes": max(self.stored.costs.get("peak_bytes", 0), memory.peak_bytes()),
            "device": parallel.device_name(),
            "xla_flags": os.environ.get("XLA_FLAGS", ""),
            "versions": package_versions(),
        }
        self.stored.save(state)
        self._saved = time.monotonic()

    @property
    def _has_converged(self) -> bool:
        count = self.solver.steps_to_settle + 1
        recent = self.stored.energies[-count:]
        return len(recent) == count and max(recent) - min(recent) < self.task.settings.convergence
