"""Config files: Python modules with a `get_config` function, as in ml-collections."""

import inspect
import re
import runpy
import traceback
from pathlib import Path

from ml_collections import ConfigDict

from nnvmc.errors import InputError, suggestion


def load_config(spec: str | Path) -> ConfigDict:
    """Run `FILE` or `FILE:ARG` and return `get_config()` or `get_config(ARG)`.

    `experiments/NAME.py` and `NAME` also find a shipped config outside a checkout. An unset
    `workdir` becomes `runs/NAME` or `runs/NAME_ARG`.
    """
    name, _, argument = str(spec).partition(":")
    path = _find(name)
    try:
        get_config = runpy.run_path(str(path)).get("get_config")
        if not callable(get_config):
            raise InputError(f"{path} defines no get_config(). Add one that returns the config.")
        if argument and not inspect.signature(get_config).parameters:
            raise InputError(f"{path} takes no argument. Remove ':{argument}'.")
        config = get_config(argument) if argument else get_config()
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
        with config.unlocked():
            config.workdir = f"runs/{run_name}"
    return config


def shipped_configs() -> dict[str, Path]:
    package = Path(__file__).resolve().parents[1]
    installed = package / "experiments"
    folder = installed if installed.is_dir() else package.parent / "experiments"
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def _find(name: str) -> Path:
    path, shipped = Path(name).expanduser(), shipped_configs()
    if path.is_file():
        return path
    if path.parent in (Path(), Path("experiments")) and path.stem in shipped:
        return shipped[path.stem]
    raise InputError(
        f"The config file {name!r} does not exist, and no shipped config has that name. "
        + suggestion(path.stem, shipped)
    )
