"""The `dmc` command. It writes its own three files, and leaves the run's as they are."""

import dataclasses
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np

from nnvmc.diffusion.estimate import Fit, doubts
from nnvmc.diffusion.job import Job, resumed
from nnvmc.diffusion.result import DmcResult, save_plot
from nnvmc.diffusion.stage import Diffusing
from nnvmc.diffusion.step import Diffusion, Figures, Means
from nnvmc.engine.checks import check_same_programs
from nnvmc.engine.programs import ahead, stepper
from nnvmc.engine.states import on_devices, sampling_shapes
from nnvmc.errors import RunError, Warnings, warn
from nnvmc.report.messages import reporting
from nnvmc.report.result import package_versions
from nnvmc.run.stored import equilibrated_state
from nnvmc.runtime import cluster, parallel
from nnvmc.storage import claims
from nnvmc.storage.archive import Archive, write_archive
from nnvmc.storage.workdir import Workdir
from nnvmc.systems.builtin import display_name
from nnvmc.types import State

_log = logging.getLogger(__name__)


def dmc(opened: Callable[[], Job]) -> DmcResult:
    """The job is `opened` while warnings are collected, and on the clock."""
    started = time.monotonic()
    with reporting() as warnings:
        job = opened()
        root = Workdir(str(job.settings.run.workdir))
        with job.problem.activated(), root.claim(claims.DIFFUSION):
            cluster.from_leader(lambda: job.folder.check(claims.DIFFUSION))
            cluster.check_same({"the run": job.parameters, "dmc": job.settings.config["dmc"]})
            parallel.check_walkers_divide(job.problem.settings.sampler.walkers)
            check_same_programs(job.problem)
            stage = _diffused(job, started)
            result = _concluded(job, stage, warnings)
        _log.info("\n%s", result)
    return result


def dry_run(opened: Callable[[], Job]) -> dict[str, object]:
    with reporting():
        job = opened()
    plan = dict(zip(("time_steps", "equilibration_steps", "walkers"), job.subject, strict=False))
    return job.problem.molecule.summary() | plan


def _diffused(job: Job, started: float) -> Diffusing:
    problem, turns, limits = job.problem, job.turns, job.settings.dmc
    diffusion, n_walkers = Diffusion(problem.exact_vmc), problem.settings.sampler.walkers
    _log.info(
        "%s: fixed-node DMC with %d walkers, at the time steps %s, on %s, in %s",
        *(display_name(problem.molecule), n_walkers, ", ".join(f"{x:g}" for x in turns.taus)),
        *(parallel.device_name(), job.folder.root),
    )
    shapes = sampling_shapes(problem)
    walkers = jax.eval_shape(diffusion.started, shapes, problem.system)[0].walkers
    means = Means(shapes.walkers.step_size, shapes.walkers.step_size, shapes.step)
    shapes = parallel.placed(
        shapes._replace(walkers=walkers, opt_state=means), parallel.state_sharding()
    )
    ahead(problem, diffusion.step, shapes)

    stored, populations = cluster.from_leader(lambda: resumed(job)), range(len(turns.taus))
    if stored:
        archive = Archive(job.folder.diffusion_record, {}, stored["arrays"])
        params = job.checkpoint.archive.restore("params", problem.param_shapes)
        lean = archive.restore("states", [shapes._replace(params={})] * len(populations))
        states = [on_devices(x._replace(params=params)) for x in lean]
        series = [archive.arrays[f"series/{k}"] for k in populations]
        _log.info("Resuming at step %d.", sum(map(len, series)))
    else:
        states = list(_fresh(job, diffusion))
        series = [np.zeros((0, len(Figures._fields)))] * len(populations)
    spent = stored["minutes"] if stored else 0.0

    def write(states: Sequence[State], series: Sequence[np.ndarray]) -> None:
        trees = {
            "states": parallel.whole([x._replace(params={}) for x in states]),
            "series": series,
        }
        # Another evaluation's variance must not change the time steps of a series.
        own = job.settings.config["dmc"] | {"time_steps": turns.taus}
        config = {"dmc": own, "seed": job.settings.run.seed}
        minutes = spent + bool(limits.minutes) * (time.monotonic() - started) / 60
        manifest = {"parameters": job.parameters, "subject": job.subject, "minutes": minutes}
        if cluster.is_leader():
            job.folder.create()
            write_archive(job.folder.diffusion_record, manifest | {"config": config}, trees)

    deadline = started + 60 * ((limits.minutes or math.inf) - spent)
    loop, every = stepper(problem, diffusion.step, shapes), job.settings.checkpoint.every
    stage = Diffusing(loop, turns, series, limits, deadline, every, write)
    if stage.is_done():  # the settings may be new
        write(states, series)
    stage.advance(states)
    if stage.has_failed:
        raise RunError(
            "The population's energy is not finite. Check the wave function with `nnvmc evaluate`, "
            "or halve --time_steps."
        )
    return stage


def _fresh(job: Job, diffusion: Diffusion) -> Iterator[State]:
    """All populations start from one sample of |psi|^2, and have random numbers of their own."""
    problem, turns, seed = job.problem, job.turns, job.settings.run.seed
    state = equilibrated_state(problem, job.checkpoint, problem.settings.sampler.walkers, seed)
    start = stepper(problem, diffusion.started, state)
    state, energy = jax.device_get(parallel.whole(start(state)))
    for k, (tau, steps) in enumerate(zip(turns.taus, turns.settling, strict=True)):
        key = np.random.SeedSequence([seed, k]).generate_state(2)
        yield diffusion.population(state, energy, tau, steps, key)


def _concluded(job: Job, stage: Diffusing, warnings: Warnings) -> DmcResult:
    runs, molecule, goal = stage.runs(), job.problem.molecule, job.settings.dmc.error
    fit, known = Fit.of(runs), None if job.state else job.problem.reference
    vmc, vmc_error = (job.vmc.energy, job.vmc.error) if job.vmc else (math.nan, math.nan)
    gain, gain_error = vmc - fit.energy, math.hypot(vmc_error, fit.error)
    reasons = list(doubts(runs, fit))
    if fit.error > goal:
        reasons += [f"The error bar is above dmc.error={goal:g}. Raise the steps or the minutes."]
    if gain < -3 * gain_error:
        reasons += ["The energy lies above VMC's, which it cannot. Halve --time_steps."]
    if job.state:
        warn(
            "An excited state's fixed-node energy is no upper bound, unless it is the lowest of "
            "its symmetry."
        )
    result = DmcResult(
        energy=fit.energy,
        error=fit.error,
        runs=[*map(dataclasses.asdict, runs)],
        converged=not reasons,
        warnings=[*reasons, *warnings.sentences],
        slope=fit.slope,
        chi_squared=fit.chi_squared,
        vmc_energy=vmc,
        vmc_error=vmc_error,
        gain=gain,
        gain_error=gain_error,
        name=display_name(molecule),
        state=job.state,
        reference=dataclasses.asdict(known) if known else None,
        walkers=job.problem.settings.sampler.walkers,
        training_steps=job.checkpoint.header.training_steps,
        precision=job.problem.dtype.name,
        device=parallel.device_name(),
        versions=package_versions(),
        **molecule.shares(fit.energy, fit.error),
    )

    def write() -> None:
        save_plot(job.folder.diffusion_plot, result, stage.series)
        result.write(job.folder.diffusion)

    cluster.from_leader(write)
    return result
