"""Runs the rows, one process after another. This process never touches the device."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nnvmc.benchmark.cases import CPU_ROWS, GPU_ROWS, PEERS_ENGINE, chain_config, row_config
from nnvmc.benchmark.convolution import time_ideas, time_lists
from nnvmc.benchmark.epoch import count_largest_exchange, time_epoch
from nnvmc.benchmark.non_local_cost import time_non_local
from nnvmc.benchmark.worker import count_exchange, time_step
from nnvmc.config.schema import resolve
from nnvmc.errors import InputError, RunError
from nnvmc.harness import isolation
from nnvmc.storage.files import write_json

_FIGURES = ("precision", "step_ms", "peak_bytes", "compile_s", "start_s", "device")
_HEADING = f"{'row':<18}{'step ms':>9}{'peak GB':>9}{'compile s':>11}{'start s':>9}"


def run_benchmark(
    rows: str | None, overrides: dict[str, str], n_steps: int, peers: bool, path: Path | None
) -> None:
    """Print each row as it comes, and keep `path` up to date. A failed row does not end the run."""
    _check_writable(path)
    names = rows.split(",") if rows else CPU_ROWS if _backend() == "cpu" else GPU_ROWS
    configs = [row_config(name, overrides) for name in names]
    peer_configs = [row_config(name, overrides | PEERS_ENGINE) if peers else None for name in names]

    print(_HEADING + (f"{'peers ms':>10}{'ratio':>7}" if peers else ""), flush=True)
    table: list[dict[str, Any]] = []
    for name, config, peer_config in zip(names, configs, peer_configs, strict=True):
        row: dict[str, Any] = _identity(name, config) | dict.fromkeys(_FIGURES)
        row |= _measure(config, n_steps)
        if peer_config:
            row["peers"] = _measure(peer_config, n_steps)
            if "error" not in row and "error" not in row["peers"]:
                row["speedup"] = row["peers"]["step_ms"] / row["step_ms"]
        table.append(row)
        print(f"{name:<18}{_format(row)}", flush=True)
        if path:
            write_json(path, table)
    if any("error" in row or "error" in row.get("peers", {}) for row in table):
        raise RunError("Some rows failed; the table says why.")
    print(f"{table[0]['device']}, {table[0]['precision']}, preset {table[0]['preset']}")


def run_exchange(
    rows: str | None, overrides: dict[str, str], n_devices: int, path: Path | None, joint: Any
) -> None:
    """Print what each row's step exchanges between `n_devices`, which the CPU stands in for.

    A `joint` config takes the place of the rows.
    """
    _check_writable(path)
    names = ["joint"] if joint else rows.split(",") if rows else GPU_ROWS
    configs = [resolve(joint).config if joint else row_config(name, overrides) for name in names]
    count = count_largest_exchange if joint else count_exchange
    simulated = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(n_devices)}
    print(f"{'row':<18}{'summed MB':>11}{'gathered MB':>13}{'collectives':>13}", flush=True)
    table = []
    for name, config in zip(names, configs, strict=True):
        row = _in_fresh_process(count, {"config": config}, simulated)
        table.append(_identity(name, config) | {"devices": n_devices} | row)
        sizes = f"{row['summed_bytes'] / 1e6:11.3f}{row['gathered_bytes'] / 1e6:13.3f}"
        print(f"{name:<18}{sizes}{row['collectives']:13d}", flush=True)
        if path:
            write_json(path, table)


def run_packing(joint: Any, n_epochs: int, path: Path | None) -> None:
    """Print the time of an epoch of the `joint` config as it is packed, and with one shape."""
    _check_writable(path)
    packed = resolve(joint).config
    packed["xla"] = packed["xla"] | {"cache": False}
    isolation.check_importable(packed)
    heading = f"{'shapes':>6}{'steps':>7}{'padding':>9}{'epoch ms':>10}{'peak GB':>9}"
    table: list[dict[str, Any]] = []
    for config in packed, packed | {"train": packed["train"] | {"shapes": 1}}:
        row = _in_fresh_process(time_epoch, {"config": config, "n_epochs": n_epochs})
        if not table:
            print(f"{heading}{'compile s':>11}")
        table.append(row)
        layout = "{shapes:6d}{steps:7d}{padding:9.1%}{epoch_ms:10.1f}".format_map(row)
        print(f"{layout}{row['peak_bytes'] / 1e9:9.2f}{row['compile_s']:11.1f}", flush=True)
        if path:
            write_json(path, table)
    gain = table[1]["epoch_ms"] / table[0]["epoch_ms"]
    print(f"One shape takes {gain:.2f} times as long; {row['device']}, {row['precision']}")


def run_non_local(config: Any, n_steps: int, path: Path | None) -> None:
    """Print the step time of a trained run with and without its non-local potential."""
    _check_writable(path)
    config = resolve(config).config
    isolation.check_importable(config)
    row = _in_fresh_process(time_non_local, {"config": config, "n_steps": n_steps})
    wording = (
        "{step_ms:.1f} ms a step, and {local_ms:.1f} ms without the non-local part; "
        "{close_pairs:.2f} electrons of a walker are in a core; {device}, {precision}"
    )
    print(wording.format_map(row))
    if path:
        write_json(path, [row])


def run_convolution(
    rows: str | None,
    chains: Sequence[int],
    overrides: dict[str, str],
    n_steps: int,
    path: Path | None,
) -> None:
    """Print the convolution's time on `chains` of so many atoms, or else idea by idea on `rows`."""
    _check_writable(path)
    if chains:
        configs = {f"paulinet:H{n}_chain": chain_config(n, overrides) for n in chains}
    else:
        rows = rows or ("paulinet:LiH" if _backend() == "cpu" else "paulinet:C4H4")
        configs = {name: row_config(name, overrides) for name in rows.split(",")}
    if any(config["ansatz"]["name"] != "paulinet" for config in configs.values()):
        raise InputError("Only PauliNet has a convolution. Use rows such as paulinet:C4H4.")
    print(f"{'row':<22}{'pass':<8}{'way':<30}{'ms':>9}{'temporary MB':>14}", flush=True)
    table = []
    for name, config in configs.items():
        arguments = {"config": config, "n_steps": n_steps}
        for row in _in_fresh_process(time_lists if chains else time_ideas, arguments):
            table.append({"row": name, "walkers": config["sampler"]["walkers"]} | row)
            figures = f"{row['ms']:9.3f}{row['temporary_bytes'] / 1e6:14.1f}"
            print(f"{name:<22}{row['pass']:<8}{row['way']:<30}{figures}", flush=True)
        if path:
            write_json(path, table)
    print("{device}, {precision}, {kernels} kernels, {walkers} walkers".format_map(table[0]))


def _in_fresh_process(*call: Any) -> Any:
    try:
        return isolation.call(*call)
    except isolation.WorkerError as error:
        raise InputError(str(error)) if error.status == "refused" else error from None


def _check_writable(path: Path | None) -> None:
    if path and (path.is_dir() or not os.access(path.parent, os.W_OK)):
        raise InputError(f"Cannot write {path}. Give --json a file in an existing directory.")


def _identity(name: str, config: dict[str, Any]) -> dict[str, Any]:
    components = {kind: config[kind]["name"] for kind in ("ansatz", "laplacian", "optimizer")}
    return components | {
        "row": name,
        "molecule": config["system"]["molecule"],
        "walkers": config["sampler"]["walkers"],
        "preset": config["xla"]["preset"],
    }


def _backend() -> str:
    code = "import jax; print(jax.default_backend())"
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    ).stdout.strip()


def _measure(config: dict[str, Any], n_steps: int) -> dict[str, Any]:
    try:
        return isolation.call(
            time_step, {"config": config, "n_steps": n_steps, "launched": time.time()}
        )
    except isolation.WorkerError as error:
        return {"error": str(error)}


def _format(row: dict[str, Any]) -> str:
    if "error" in row:
        return f"failed: {row['error']}"
    text = f"{row['step_ms']:9.1f}{row['peak_bytes'] / 1e9:9.2f}"
    text += f"{row['compile_s']:11.1f}{row['start_s']:9.1f}"
    if "speedup" in row:
        return f"{text}{row['peers']['step_ms']:10.1f}{row['speedup']:6.1f}x"
    return f"{text}  peers failed: {row['peers']['error']}" if "peers" in row else text
