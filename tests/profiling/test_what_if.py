"""The what-if model on kernel tables whose answers are known in closed form."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnvmc import InputError
from nnvmc.profiling import hlo, trace, what_if
from nnvmc.profiling.flows import flows
from nnvmc.profiling.kernels import kernel_table
from nnvmc.runtime.labels import STAGES

# In a millisecond: 100 operations in a product, 10 elsewhere, or one byte.
CEILINGS = {"flops_per_s": 1e5, "vector_flops_per_s": 1e4, "bytes_per_s": 1e3}
CEILINGS |= {"launch_s": 0.0, "product_launch_s": 0.0}


def kernel(ms, flops=0, size=0, turns=(0,), stage="sampling", work="GEMM", family=None):
    figures = {"ms": ms, "flops": flops, "bytes": size, "launches": len(turns), "turns": turns}
    return figures | {"stage": stage, "work": work, "family": family or work}


def report(kernels, flows=(), **ceilings):
    tables = {"kernels": kernels, "flows": flows, "ceilings": CEILINGS | ceilings, "config": {}}
    return tables | {"step_ms": sum(k["ms"] for k in kernels)}


def projection(name, *arguments, **assumptions):
    return what_if(report(*arguments), **assumptions)["projections"][name]


@pytest.mark.parametrize(("overlap", "busy"), [(0, 7 + 4 + 9), (1, 4 + 3 + 6), (0.5, 16.5)])
def test_the_prediction_owes_nothing_to_the_measured_times(overlap, busy):
    for ms in (1, 50):
        kernels = [
            kernel(ms, 400, 3, turns=(0, 1)),
            kernel(ms, 10, 3, turns=(2,), work="reduction", family="attention"),
            kernel(ms, 300, 6, turns=(3,), work="custom", family="attention"),
        ]
        found = what_if(report(kernels, launch_s=1e-3, product_launch_s=3e-3), overlap=overlap)
        assert found["predicted_ms"] == pytest.approx(3 * 3 + 1 + busy)
        assert found["prediction_error"] == pytest.approx((10 + busy) / (3 * ms) - 1)


def test_a_fused_kernels_elementwise_work_runs_at_the_lower_ceiling():
    fused = kernel(1, 300, 6, work="custom", family="convolution") | {"vector_flops": 50}
    assert what_if(report([fused]))["predicted_ms"] == pytest.approx(3 + 5 + 6)


def test_pim_and_free_attention_follow_amdahls_law():
    # The copy runs at a third of the roof, and keeps that share on other hardware.
    kernels = [kernel(6, 0, 2, work="data movement"), kernel(4, 300, 1, family="attention")]
    pim = projection("pim", kernels, pim_bandwidth=3)
    assert pim == pytest.approx({"step_ms": 6, "speedup": 1 / (0.4 + 0.6 / 3), "share_moved": 0.6})
    assert projection("free_attention", kernels)["speedup"] == pytest.approx(1 / 0.6)


@pytest.mark.parametrize(
    ("assumptions", "ms"),
    [({}, 10 / 4 + 10 / 2), ({"pim_intensity": 0.9}, 11), ({"pim_compute": 0.1}, 11)],
)
def test_pim_takes_a_kernel_only_if_it_is_light_and_gains(assumptions, ms):
    kernels = [kernel(11, 10, 10, work="fused elementwise")]
    assert projection("pim", kernels, **assumptions)["step_ms"] == pytest.approx(ms)


@pytest.mark.parametrize(
    ("link", "moved", "sent", "ms"),
    [
        (1.0, ["A_features", "D_determinants"], 3, 2 + 1 + 1 + 3),
        (0.5, ["A_features"], 1, 2 + 1 + 4 + 2),
        (0.1, [], 0, 8 + 1 + 4),
    ],
)
def test_stages_move_only_if_their_transfers_pay(link, moved, sent, ms):
    kernels = [
        kernel(8, 0, 8, stage="A_features"),
        kernel(1, 100, 0, stage="B_interaction"),
        kernel(4, 0, 4, stage="D_determinants"),
    ]
    crossing = [
        {"from": "A_features", "to": ["B_interaction", "D_determinants"], "bytes": 1},
        {"from": "B_interaction", "to": ["D_determinants"], "bytes": 2},
    ]
    found = projection("gpu_and_pim", kernels, crossing, link_bandwidth=link)
    assert (found["stages_on_pim"], found["transferred_bytes"]) == (moved, sent)
    assert found["step_ms"] == pytest.approx(ms)


@pytest.mark.parametrize(
    ("products", "copies", "switch_ms", "ms"),
    [
        ((0, 1), (2, 3), 0.25, 2 + 2 * 0.25),  # there and back, for the next step
        ((0, 2), (1, 3), 0.25, 2 + 4 * 0.25),
        ((0, 2), (1, 3), 0.75, 4),
    ],
)
def test_reconfiguring_pays_for_each_switch(products, copies, switch_ms, ms):
    kernels = [kernel(2, 200, 0, products), kernel(2, 0, 2, copies)]
    found = projection("reconfigurable", kernels, switch_us=1e3 * switch_ms)
    assert found["step_ms"] == pytest.approx(ms)


sizes = st.lists(
    st.tuples(*[st.integers(1, 9)] * 2, st.sampled_from(STAGES)), min_size=1, max_size=5
)


@given(sizes, st.integers(0, 6))
def test_the_schedule_is_the_best_of_all_and_no_projection_is_a_loss(sizes, switch):
    kernels = [kernel(c + m, 100 * c, m, (i,), stage) for i, (c, m, stage) in enumerate(sizes)]

    def ms(gains):
        switches = sum(a != b for a, b in zip(gains, gains[1:] + gains[:1], strict=True))
        return switch * switches + sum(
            c / g + m * g for (c, m, _), g in zip(sizes, gains, strict=True)
        )

    found = what_if(report(kernels), switch_us=1e3 * switch)["projections"]
    best = min(map(ms, itertools.product((0.5, 1, 2), repeat=len(sizes))))
    assert found["reconfigurable"]["step_ms"] == pytest.approx(best)
    assert all(x["speedup"] > 1 - 1e-12 for x in found.values())


@pytest.mark.parametrize("assumption", [{"pim_bandwith": 2}, {"overlap": 2}, {"mode_gain": 0.5}])
def test_a_bad_assumption_is_refused(assumption):
    with pytest.raises(InputError, match=f"what_if.{next(iter(assumption))}"):
        what_if(report([kernel(1, 1, 1)]), **assumption)


# Each of three trips makes `b` from the fixed `a`, and `c` from `b`. `d` reads the last `c`.
LOOP = """HloModule jit_step, is_scheduled=true

%body (state: (f32[100], f32[7])) -> (f32[100], f32[7]) {
  %state = (f32[100]{0}, f32[7]{0}) parameter(0)
  %fixed = f32[100]{0} get-tuple-element(%state), index=0
  %view = f32[10,10]{1,0} bitcast(%fixed)
  %b = f32[10]{0} reduce(%view), metadata={op_name="nnvmc_local_energy/nnvmc_interaction/sum"}
  %c = f32[7]{0} slice(%b), metadata={op_name="nnvmc_local_energy/nnvmc_orbitals/slice"}
  ROOT %next = (f32[100]{0}, f32[7]{0}) tuple(%fixed, %c)
}

ENTRY %main (x: f32[100], zeros: f32[7]) -> f32[7] {
  %x = f32[100]{0} parameter(0)
  %zeros = f32[7]{0} parameter(1)
  %a = f32[100]{0} negate(%x), metadata={op_name="nnvmc_sampling/neg"}
  %first = (f32[100]{0}, f32[7]{0}) tuple(%a, %zeros)
  %loop = (f32[100]{0}, f32[7]{0}) while(%first), body=%body, \
backend_config={"known_trip_count":{"n":"3"}}
  %last = f32[7]{0} get-tuple-element(%loop), index=1
  ROOT %d = f32[7]{0} custom-call(%last, %a), metadata={op_name="nnvmc_gradient/mine"}
}
"""


def test_arrays_are_followed_from_stage_to_stage_through_a_loop():
    launches = [trace.Launch("jit_step", x, x, "", i, i + 1) for i, x in enumerate("abcbcbcd")]
    modules = [hlo.parse(LOOP)]
    table = kernel_table(modules, launches, lambda _: 0)
    assert {k.name: k.turns for k in table}["b"] == (1, 3, 5)
    assert {(x["from"], *x["to"]): x["bytes"] for x in flows(modules, table)} == {
        ("optimizer", "sampling"): 400,
        ("sampling", "B_interaction", "gradient"): 400,
        ("B_interaction", "C_orbitals"): 3 * 40,
        ("C_orbitals", "gradient"): 28,
    }
