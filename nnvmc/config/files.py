"""Config files: Python modules with a `get_config` function, as in ml-collections."""

import inspect
import re
import runpy
import shlex
import traceback
import zlib
from pathlib import Path

from ml_collections import ConfigDict

from nnvmc.config.statements import assigned_by
from nnvmc.errors import InputError, suggestion
from nnvmc.systems.builtin import builtins
from nnvmc.systems.formats.files import is_molecule_file

SHIPPED_CHECKSUMS = Path(__file__).with_name("shipped.txt")


def load_config(spec: str | Path) -> ConfigDict:
    """Run `FILE` or `FILE:ARG` and return `get_config()` or `get_config(ARG)`.

    `experiments/NAME.py` and `NAME` also find a shipped config outside a checkout. An unset
    `workdir` becomes `runs/NAME` or `runs/NAME_ARG`.
    """
    name, _, argument = str(spec).partition(":")
    path = _find(name)
    try:
        with assigned_by("shipped" if _is_as_shipped(path) else "user"):
            config = _run(path, argument)
    except InputError:
        raise
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        where = f"{path}, line {frames[-1].lineno}" if frames else path
        raise InputError(f"{where}: {type(error).__name__}: {error}. Correct the file.") from error

    if not isinstance(config, ConfigDict):
        raise InputError(f"get_config() in {path} must return an ml_collections.ConfigDict.")
    if config.get("workdir") is None:
        run_name = re.sub(r"[^\w.+-]", "_", f"{path.stem}_{argument}" if argument else path.stem)
        with config.unlocked(), assigned_by("default"):
            config.workdir = f"runs/{run_name}"
    return config


def shipped_configs() -> dict[str, Path]:
    package = Path(__file__).resolve().parents[1]
    installed = package / "experiments"
    folder = installed if installed.is_dir() else package.parent / "experiments"
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def checksum(path: Path) -> str:
    return f"{zlib.crc32(path.read_bytes()):08x}"


def _is_as_shipped(path: Path) -> bool:
    """Once a user has copied or edited a shipped config, its values are that user's."""
    is_ours = path.resolve() in shipped_configs().values()
    return is_ours and checksum(path) in SHIPPED_CHECKSUMS.read_text().split()


def _run(path: Path, argument: str) -> object:
    get_config = runpy.run_path(str(path)).get("get_config")
    if not callable(get_config):
        raise InputError(f"{path} defines no get_config(). Add one that returns the config.")
    if argument and not inspect.signature(get_config).parameters:
        raise InputError(f"{path} takes no argument. Remove ':{argument}'.")
    return get_config(argument) if argument else get_config()


def _find(name: str) -> Path:
    path, shipped = Path(name).expanduser(), shipped_configs()
    if name not in shipped and (is_molecule_file(path) or name in builtins()):
        raise InputError(
            f"--config takes a Python file of settings, and {name} is a molecule. Give it as "
            f"system.molecule: --config=lih_ferminet --config.system.molecule={shlex.quote(name)}"
        )
    if path.is_file():
        return path
    if path.parent in (Path(), Path("experiments")) and path.stem in shipped:
        return shipped[path.stem]
    raise InputError(
        f"The config file {name!r} does not exist, and no shipped config has that name. "
        + suggestion(path.stem, shipped)
    )
