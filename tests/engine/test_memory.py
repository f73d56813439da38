"""Offloading, the memory estimate, and checkpoints written in the background."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import slow, tiny_config

from nnvmc import RunError
from nnvmc.engine import memory
from nnvmc.engine.problem import Problem
from nnvmc.engine.states import fresh_state
from nnvmc.harness.rig import Rig
from nnvmc.storage.background import BackgroundWriter
from nnvmc.train import train

HYDROGEN = {"ansatz__name": "user_models:Hydrogenic", "system__molecule": "H"}


def three_steps(optimizer, offload):
    model = {"ansatz__name": "user_models:Stock", "laplacian__name": "jvp", "system__molecule": "H"}
    config = tiny_config("unused", **model, optimizer__name=optimizer, memory__offload=offload)
    problem = Problem.from_config(config)
    with problem.activated():
        rig = Rig.compile(problem)
        rig.start(fresh_state(problem))
        return [rig.step() for _ in range(3)], rig.state


@pytest.mark.parametrize("optimizer", ["kfac", slow("kfac_jax"), "spring", slow("adam")])
def test_offloading_moves_the_optimisers_state_and_changes_no_result(optimizer):
    plain, host, disk = (three_steps(optimizer, place) for place in ("none", "host", "disk"))
    assert {x.sharding.memory_kind for x in jax.tree.leaves(host[1].opt_state)} == {"pinned_host"}
    assert not any(isinstance(x, jax.Array) for x in jax.tree.leaves(disk[1].opt_state))
    assert any(np.any(x) for x in jax.tree.leaves(disk[1].opt_state))
    tolerance = 0 if jax.default_backend() == "cpu" else 1e-4  # a GPU's sums vary in order
    for other in (host, disk):
        for a, b in zip(jax.tree.leaves(other), jax.tree.leaves(plain), strict=True):
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def test_a_run_that_cannot_fit_stops_before_it_starts(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_allocator", lambda: {"bytes_limit": 100_000})
    with pytest.raises(RunError, match=r"may use 100 kB.*sampler\.walkers to about \d+"):
        train(tiny_config(tmp_path, **HYDROGEN, sampler__walkers=4096))
    assert not (tmp_path / "checkpoints").exists()


def test_a_write_sees_the_state_as_it_was_while_the_loop_goes_on():
    go_on, written = threading.Event(), []
    state = {"device": jnp.arange(4.0), "mapped": np.arange(4.0)}

    def write(copy):
        assert go_on.wait(60)
        written.append(jax.device_get(copy))

    with BackgroundWriter() as writer:
        writer.submit(write, state)
        jax.jit(jnp.negative, donate_argnums=0)(state["device"]).block_until_ready()
        state["mapped"][:] = -1
        assert state["device"].is_deleted() and not written
        go_on.set()
    np.testing.assert_array_equal(jax.tree.leaves(written), [np.arange(4.0)] * 2)
