"""The replicas' steps as a stage: lists that grow, the trajectory, and checkpoints."""

import dataclasses
import logging
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from nnvmc.config.schema import Settings
from nnvmc.dynamics.integrator import BLOCK, FEMTOSECOND, KELVIN, Block, Integrator, Motion
from nnvmc.dynamics.record import Record
from nnvmc.dynamics.result import Series
from nnvmc.potential.forces import ForceField
from nnvmc.potential.lists import slots_for
from nnvmc.report.frames import EV, as_extxyz, frame
from nnvmc.run.stage import Stage
from nnvmc.runtime import xla
from nnvmc.storage import claims
from nnvmc.storage.appended import Appended
from nnvmc.storage.archive import Archive, below, write_archive
from nnvmc.storage.workdir import Workdir
from nnvmc.systems.molecule import Molecule
from nnvmc.systems.motions import masses_of

_log = logging.getLogger(__name__)

_WATCHED_ATOMS = 1024  # of all the replicas whose velocities give the spectrum


def integrator_for(field: ForceField, molecule: Molecule, settings: Settings) -> Integrator:
    """Use it with float64 switched on."""
    md, potential, n_atoms = settings.md, field.potential, len(molecule.symbols)
    species, cutoff = jnp.asarray(potential.species(molecule.symbols)), potential.network.cutoff
    integrator = Integrator(
        lambda coords, lists: field(species, coords, lists),
        lambda coords: potential.domain.excess(species, coords, cutoff).max() > 0,
        masses_of(molecule.symbols),
        md.time_step * FEMTOSECOND,
        md.temperature * KELVIN,
        md.friction / (1000 * FEMTOSECOND) * (md.ensemble == "nvt"),
        cutoff,
        slots=0,
        watched=min(md.replicas, max(1, _WATCHED_ATOMS // n_atoms)),
    )
    longest = int(integrator.longest_list(jnp.array([molecule.coords])))
    return dataclasses.replace(integrator, slots=slots_for(longest, n_atoms))


class Moving(Stage[Motion, None]):
    name, look_every = "md", BLOCK

    def __init__(
        self, field: ForceField, molecule: Molecule, settings: Settings, subject: str
    ) -> None:
        """`subject` tells this potential and start from others."""
        every = -(-settings.checkpoint.every // BLOCK) * BLOCK
        super().__init__(self._block, 0, settings.md.steps, every)
        self._potential, self._molecule, self._settings = field.potential, molecule, settings
        self._species, self._subject = field.potential.species(molecule.symbols), subject
        self._integrator = integrator_for(field, molecule, settings)
        self._program: jax.stages.Compiled | None = None
        self._workdir = Workdir(str(settings.run.workdir))
        self._trajectory = Appended(self._workdir, self._workdir.trajectory)
        self._keys = jax.random.split(jax.random.key(settings.run.seed))
        self._record = Record.empty(
            settings.md.replicas, self._integrator.watched, len(self._species)
        )
        self._constant = float(field.potential.constants[self._species].sum())
        self._freedom = self._integrator.degrees_of_freedom(np.array(molecule.coords))
        self.seconds = 0.0  # in the compiled steps, over all commands
        self.stopped: str | None = None

    def begin(self, stored: Archive | None) -> Motion:
        if not stored:
            coords, replicas = np.array(self._molecule.coords), self._settings.md.replicas
            motion = self._integrator.first_motion(self._keys[0], coords, replicas)
            self.save(motion, is_last=False)
            return motion
        own = stored.manifest
        self.done, self.seconds, self.stopped = own["step"], own["seconds"], own["stopped"]
        self._integrator = dataclasses.replace(self._integrator, slots=own["slots"])
        self._record = Record(**below(stored.arrays, "record"))
        self._trajectory.cut_back(own["trajectory"])
        return Motion(**jax.device_put(below(stored.arrays, "motion")))

    @property
    def rate(self) -> float:
        return self.done / self.seconds

    def is_done(self) -> bool:
        return super().is_done() or bool(self.stopped)

    def series(self) -> Series:
        return Series.of(self._record, self.done, self._settings.md, self._constant, self._freedom)

    def advance(self, state: Motion) -> Motion:
        if not self.is_done():
            self._compiled(state)  # so that no step's time includes that
        return super().advance(state)

    def _compiled(self, motion: Motion) -> jax.stages.Compiled:
        if not self._program:
            step = jax.jit(self._integrator.run, compiler_options=xla.compiler_options())
            self._program = step.lower(motion, self._keys[1], np.int32(0), np.int32(0)).compile()
        return self._program

    def _block(self, motion: Motion, n_steps: int, consume: Callable, _: object) -> Motion:
        arguments = motion, self._keys[1], np.int32(self.done), np.int32(n_steps)
        while True:
            program, began = self._compiled(motion), time.perf_counter()
            moved, block = jax.device_get(program(*arguments))
            if block.longest_list <= self._integrator.slots:
                break
            slots = slots_for(int(block.longest_list), len(self._species))
            _log.info("The neighbour lists grow to %d, and the last steps are taken again.", slots)
            self._integrator = dataclasses.replace(self._integrator, slots=slots)
            self._program = None
        self.seconds += time.perf_counter() - began
        self._record.add(self.done, block, self._integrator.masses)
        step = self.done + int(block.steps)
        if block.is_outside.any():
            self.stopped = self._why_outside(step, moved, block)
        if step % BLOCK == 0 or step == self.n_steps or self.stopped:
            self._append_frames(step, moved, block)
        consume([None] * int(block.steps))
        return moved

    def record(self, outputs: list[None]) -> None:
        """`_block` has done so."""

    def describe(self) -> str:
        return f"{self.series().temperatures[-1].mean():.0f} K"

    def save(self, state: Motion, is_last: bool) -> None:
        config = self._settings.config
        own = {"config": config, "subject": self._subject, "slots": self._integrator.slots}
        own |= {"step": self.done, "seconds": self.seconds, "stopped": self.stopped}
        own |= {"trajectory": self._trajectory.mark()}
        arrays = {"motion": state, "record": vars(self._record)}
        write_archive(self._workdir.record(claims.DYNAMICS), own, arrays)
        self._workdir.write_config(config)

    def _why_outside(self, step: int, motion: Motion, block: Block) -> str:
        replica = int(block.is_outside.argmax())
        where, coords = f"At step {step:,}, replica {replica}", np.asarray(motion.coords[replica])
        if not np.isfinite([*coords.ravel(), block.potential[replica]]).all():
            return f"{where} has no finite energy. Lower md.time_step, in a new workdir."
        return (
            f"{where} has left what the fit has seen: "
            f"{self._potential.objection(self._species, coords) or 'it is on the edge'}. Label "
            f"geometries like its last frame in {self._workdir.trajectory} and fit again, or lower "
            "the temperature or md.time_step."
        )

    def _append_frames(self, step: int, motion: Motion, block: Block) -> None:
        when = {"step": step, "time_fs": step * self._settings.md.time_step}
        frames = [
            frame(
                self._molecule.symbols, coords, replica=i, **when, energy=EV * (x + self._constant)
            )
            for i, (coords, x) in enumerate(zip(motion.coords, block.potential, strict=True))
        ]
        self._trajectory.append(as_extxyz(frames))
