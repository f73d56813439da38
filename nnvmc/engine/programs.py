"""Compiled programs, which problems with the same components and shapes share."""

import functools
from collections.abc import Callable
from typing import TypeVar, cast

import jax
from jax.sharding import Sharding

from nnvmc.config.effects import Effect, part_of
from nnvmc.engine.loop import Step, Stepper
from nnvmc.engine.problem import Problem
from nnvmc.storage.digest import digest
from nnvmc.types import State

T = TypeVar("T")

# Problems that share their programs may differ in these, and in how long each stage is to go on.
_COMPILED_IN = Effect.PRETRAINING, Effect.TRAINING, Effect.SAMPLING


def once_per_shape(problem: Problem, name: str, build: Callable[[], T], *arguments: object) -> T:
    """What `build` gave the first problem with these shapes that asked under `name`."""
    leaves, structure = jax.tree.flatten((problem.system, arguments))
    settings = digest(part_of(problem.settings.config, *_COMPILED_IN), problem.observables)
    key = name, settings, problem.vmc.list_slots, structure, *((x.shape, x.dtype) for x in leaves)
    if key not in problem.programs:
        problem.programs[key] = build()
    return cast(T, problem.programs[key])


def jitted(
    problem: Problem, name: str, function: Callable, shardings: Sharding | None = None
) -> jax.stages.Wrapped:
    return once_per_shape(problem, name, lambda: jax.jit(function, out_shardings=shardings))


def stepper(problem: Problem, step: Step, state: State, *constants: object) -> Stepper:
    """A loop over `step(state, system, *constants)`."""
    return ahead(problem, step, state, *constants).ready().on(problem.system, *constants)


def ahead(problem: Problem, step: Step, state: State, *constants: object) -> Stepper:
    """Start to compile what `stepper` will ask for. The shapes of `state` are enough."""
    build = functools.partial(Stepper, step, state, problem.system, *constants)
    return once_per_shape(problem, step.__qualname__, build, state, constants)
