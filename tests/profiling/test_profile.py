import gzip
import json
import re

import jax
import jax.numpy as jnp
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.experimental import pallas as pl
from support import tiny_arguments

from nnvmc import RunError
from nnvmc.cli import main
from nnvmc.profiling import costs, hlo, nsight, trace
from nnvmc.profiling.kernels import kernel_table
from nnvmc.profiling.page import render_page
from nnvmc.profiling.pallas import cost_estimates, declared_flops
from nnvmc.profiling.summary import summarise
from nnvmc.runtime import xla
from nnvmc.runtime.labels import Part, Phase, locate

shares_profile = pytest.mark.xdist_group("profile")
WALKERS, MOVES, ELECTRONS, WIDTH, PAIR_WIDTH, DETERMINANTS = 32, 3, 4, 24, 8, 2


def nothing_declared(instruction):
    return None


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("profile")
    sizes = {"ansatz__width": WIDTH, "ansatz__pair_width": PAIR_WIDTH, "ansatz__layers": 2}
    assert main(["profile", *tiny_arguments(folder, system__molecule="LiH", **sizes)]) == 0
    return folder


@pytest.fixture
def report(workdir):
    return json.loads((workdir / "profile.json").read_text())


@shares_profile
def test_a_profile_covers_every_stage_and_counts_each_kernel_once(report):
    assert len(report["stages"]) == 8
    assert all(stage["ms"] > 0 < stage["bytes"] for stage in report["stages"].values())
    for grouping in ("stages", "phases", "families"):
        for figure in ("ms", "flops", "bytes", "launches"):
            total = sum(group[figure] for group in report[grouping].values())
            assert total == pytest.approx(sum(kernel[figure] for kernel in report["kernels"]))
    assert all(kernel["counted"] for kernel in report["kernels"])
    assert not any(kernel["source"].startswith("outside") for kernel in report["kernels"])
    turns = sorted(turn for kernel in report["kernels"] for turn in kernel["turns"])
    assert turns == list(range(report["total"]["launches"]))
    assert report["memory"]["estimate_bytes"] > report["memory"]["temporary_bytes"] > 0


@shares_profile
@pytest.mark.skipif("jax.default_backend() != 'cpu'", reason="cuBLAS takes over additions too")
def test_matrix_products_have_their_closed_form(report):
    n, w, p = ELECTRONS, WIDTH, PAIR_WIDTH

    def products(stage):
        own = [k for k in report["kernels"] if (k["stage"], k["family"]) == (stage, "GEMM")]
        return sum(kernel["flops"] for kernel in own) / (2 * WALKERS)

    # Two nuclei give 8 features and a pair 4; each mean is taken over two spins.
    first, second, pairs = n * (8 + 8) * w + 16 * w, n * (w + 2 * p) * w + 2 * w * w, n * n * 4 * p
    head = n * w * DETERMINANTS * n
    # Besides the moves, a jump and the refreshing of psi.
    assert products("sampling") == (MOVES + 2) * (first + second + pairs + head)
    assert products("C_orbitals") == (3 * n + 2) * head  # a value, 3N tangents, a Laplacian
    sent = [x for x in report["flows"] if (x["from"], *x["to"]) == ("B_interaction", "C_orbitals")]
    assert [x["bytes"] for x in sent] == [4 * WALKERS * (3 * n + 2) * n * w]


@shares_profile
def test_the_page_is_self_contained_and_keeps_text_as_text(workdir, report):
    page = (workdir / "profile.html").read_text()
    assert re.findall(r'(?:src|href)="(\w+)', page) == ["data"] * 3
    report["molecule"] = report["kernels"][0]["source"] = report["config"]["workdir"] = "<script>"
    assert "<script" not in render_page(report | {"warnings": ["<script>"]})
    with gzip.open(workdir / "profile.trace.json.gz") as file:
        assert "nnvmc step" in {event.get("name") for event in json.load(file)["traceEvents"]}


def test_a_traced_loop_has_its_closed_form(tmp_path):
    m, n, trips = 200, 128, 7

    def step(x, w):
        with Phase.SAMPLING.scope():
            x = jax.lax.fori_loop(0, trips, lambda _, x: jnp.sin(x @ w), x)
        with Phase.LOCAL_ENERGY.scope(), Part.ORBITALS.scope():
            x = jax.lax.optimization_barrier(x)
            return jnp.exp(x[: m // 2]) * x[: m // 2]

    x, w = jnp.ones((m, n)), jnp.ones((n, n))
    program = jax.jit(step, compiler_options=xla.compiler_options()).lower(x, w).compile()
    raw, _ = trace.record(lambda: program(x, w).block_until_ready(), 3, tmp_path)
    table = kernel_table([hlo.parse(program.as_text())], trace.typical_step(raw), nothing_declared)
    summary = summarise(table)
    assert summary["stages"]["sampling"]["flops"] == trips * (2 * m * n * n + m * n)
    assert summary["families"]["GEMM"]["bytes"] == trips * 4 * (2 * m * n + n * n)
    (product,) = (kernel for kernel in table if kernel.family == "GEMM")
    assert product.source == f"test_profile.py:{step.__code__.co_firstlineno + 2} dot_general"
    orbitals = summary["stages"]["C_orbitals"]
    assert (orbitals["flops"], orbitals["bytes"], orbitals["launches"]) == (m * n, 4 * m * n, 1)


# As a GPU's compiler writes it, shortened.
LIBRARY_CALLS = """HloModule jit_step, is_scheduled=true

ENTRY %main (a: f32[5,8,6], b: f32[5,6,3], c: f32[5,6,6]) -> f32[5,8] {
  %a = f32[5,8,6]{2,1,0} parameter(0)
  %b = f32[5,6,3]{2,1,0} parameter(1)
  %c = f32[5,6,6]{1,2,0:S(5)} parameter(2)
  %gemm = (f32[5,8,3]{2,1,0}, /*index=1*/s8[4096]{0}) custom-call(%a, %b), custom_call_target=\
"__cublas$lt$matmul", backend_config={"dot_dimension_numbers":{"lhs_contracting_dimensions":["2"]}}
  %lu = (f32[5,6,6]{1,2,0}, s32[5,6]{1,0}) custom-call(%c), custom_call_target="cusolver_getrf_ffi"
  %solve = (f32[5,6,3]{1,2,0}, s8[80]{0}) custom-call(%c, %b), custom_call_target=\
"__cublas$triangularSolve"
  ROOT %mine = f32[5,8]{1,0} custom-call(%a), custom_call_target="__gpu$xla.gpu.triton", metadata=\
{op_name="jit(step)/nnvmc_local_energy/vmap(row_sums)/pallas_call"}
}
"""


def test_library_calls_and_pallas_kernels_are_counted():
    calls = {i.name: i for i in hlo.parse(LIBRARY_CALLS).entry.instructions[3:]}
    row_sums = pl.pallas_call(
        lambda x, out: out.set(x[...].sum(1)),
        jax.ShapeDtypeStruct((8,), jnp.float32),
        name="row_sums",
        cost_estimate=pl.CostEstimate(flops=48, transcendentals=0, bytes_accessed=0),
    )
    jaxpr = jax.make_jaxpr(jax.jit(jax.vmap(row_sums)))(jnp.ones((5, 8, 6)))
    declared = declared_flops(json.loads(json.dumps(cost_estimates(jaxpr))))  # as from a worker
    assert {k: (costs.flops(i, declared), costs.family(i, "")) for k, i in calls.items()} == {
        "gemm": (5 * 2 * 8 * 6 * 3, "GEMM"),
        "lu": (pytest.approx(5 * 2 * 6**3 / 3), "linear algebra"),
        "solve": (5 * 6 * 6 * 3, "linear algebra"),
        "mine": (5 * 48, "custom"),
    }
    assert costs.bytes_moved(calls["gemm"]) == 4 * 5 * (8 * 6 + 6 * 3 + 8 * 3)
    assert [k for k, i in calls.items() if costs.is_uncounted(i, nothing_declared)] == ["mine"]


def test_a_fused_kernels_two_counts_reach_the_table():
    text = """HloModule jit_step, is_scheduled=true

ENTRY %main (a: f32[4]) -> f32[4] {
  %a = f32[4]{0} parameter(0)
  ROOT %ours = f32[4]{0} custom-call(%a), custom_call_target="__gpu$xla.gpu.ptx", backend_config=\
{flops = 70 : i64, kernel_data = "ret;", vector_flops = 9 : i64}
}
"""
    launches = [trace.Launch("jit_step", "ours", "k", "", start, start + 1) for start in (0, 2)]
    (kernel,) = kernel_table([hlo.parse(text)], launches, nothing_declared)
    assert (kernel.flops, kernel.vector_flops, kernel.counted) == (70, 9, True)
    (idle,) = kernel_table([hlo.parse(text.replace("70", "0"))], launches, nothing_declared)
    assert (idle.flops, idle.counted) == (0, True)


@given(st.lists(st.tuples(st.sampled_from(["gemm", "lu", "solve"]), *[st.integers(0, 40)] * 2)))
def test_overlapping_kernels_share_the_time_that_the_device_was_busy(spans):
    launches = [trace.Launch("jit_step", op, "k", "", start, start + n) for op, start, n in spans]
    table = kernel_table([hlo.parse(LIBRARY_CALLS)], launches, nothing_declared)
    busy = {t for launch in launches for t in range(launch.start, launch.end)}
    assert 1e6 * sum(kernel.ms for kernel in table) == pytest.approx(len(busy))
    assert sum(kernel.launches for kernel in table) == len(launches)


@pytest.mark.parametrize(
    ("scopes", "place"),
    [
        ("nnvmc_sampling/vmap(nnvmc_interaction)/Net/orbitals/add", ("sampling", "interaction")),
        ("nnvmc_optimizer/nnvmc_gradient/transpose(jvp(nnvmc_orbitals))", ("gradient", "orbitals")),
        ("nnvmc_interaction/nnvmc_determinants/nnvmc_features/sqrt", (None, "determinants")),
        ("nnvmc_local_energy/nnvmc_other/jvp(nnvmc_interaction)", ("local_energy", "other")),
    ],
)
def test_scopes_nest(scopes, place):
    assert locate(f"jit(step)/{scopes}") == place


def test_kernels_that_the_program_does_not_name_are_refused():
    launches = [trace.Launch("jit_step", "command_buffer_1", "k", "", 0, 5)]
    with pytest.raises(RunError, match="stages are unknown"):
        kernel_table([hlo.parse(LIBRARY_CALLS)], launches, nothing_declared)


def test_each_hot_kernel_gets_the_counters_of_its_own_launch():
    gemm = "void gemm_128x64<float>(T1)"
    launches = [("loop_add_1", 4, "900"), (gemm, 9, "1,000"), ("loop_add_12", 4, "2,000")]
    lines = ["==PROF== Connected", '"ID","Kernel Name","Grid Size","Metric Name","Metric Value"']
    for i, (name, grid, ns) in enumerate([*launches, (gemm, 9, "8,000")]):
        metrics = dict.fromkeys(nsight.COUNTERS.values(), f"{i}.5") | {"gpu__time_duration.sum": ns}
        lines += [f'"{i}","{name}","({grid}, 1, 1)","{k}","{x}"' for k, x in metrics.items()]
    traced = [(gemm.replace("T1", "Params"), 9, 7000), ("loop_add_12", 4, 9), ("loop_add_1", 5, 9)]
    traced.append((gemm, 9, 50_000))  # launched like the others, but with more to do
    kernels = [
        {"longest": {"device_kernel": name, "grid": f"{grid},1,1", "ns": ns}}
        for name, grid, ns in traced
    ]
    nsight.match_counters(kernels, "\n".join(lines))
    assert [kernel.get("l2_hit_percent") for kernel in kernels] == [3.5, 2.5, None, None]
