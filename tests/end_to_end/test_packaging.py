"""The package as a user installs it, away from the checkout."""

import json
import shutil
import subprocess

import pytest
from support import ROOT, python, slow, tiny_keys


@pytest.fixture
def source(tmp_path):
    """A copy, since building writes into the tree."""
    folder = tmp_path / "source"
    for name in ("nnvmc", "experiments"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    return folder


def pip(*arguments):
    done = python("-m", "pip", *arguments, "--no-deps", "--no-build-isolation", "--no-index")
    assert done.returncode == 0, done.stderr


def as_wheel(source):
    pip("wheel", source, "--wheel-dir", source.parent)
    (wheel,) = source.parent.glob("nnvmc-*.whl")
    return wheel


def as_git_url(source):
    author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "All"]):
        subprocess.run(["git", *command], cwd=source, check=True, capture_output=True)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("packaged", [as_wheel, slow(as_git_url)])
def test_the_installed_package_runs_the_lih_job(packaged, source, tmp_path, monkeypatch):
    monkeypatch.delenv("XLA_FLAGS", raising=False)  # compile as a user does
    site, home = tmp_path / "site", tmp_path / "home"
    pip("install", packaged(source), "--target", site, "--no-compile")
    shutil.rmtree(source)
    home.mkdir()
    keys = tiny_keys("runs/lih", system__molecule="LiH", evaluate__steps=0)
    flags = [f"--config.{key}={value}" for key, value in keys.items()]
    command = site / "bin" / "nnvmc", "train", "--config=experiments/lih_ferminet.py", *flags
    done = python(*command, cwd=home, PYTHONPATH=str(site))
    assert done.returncode == 0, done.stderr
    result = json.loads((home / "runs" / "lih" / "result.json").read_text())
    assert (result["name"], result["steps"]) == ("LiH", 8) and result["energy"] < 0

    # An editable install of the checkout must not have filled in for anything.
    installed = {path.relative_to(site).as_posix() for path in site.glob("nnvmc/**/*.*")}
    for folder, place in {"nnvmc": "nnvmc", "experiments": "nnvmc/experiments"}.items():
        files = (x for x in (ROOT / folder).rglob("*") if x.suffix in (".py", ".json"))
        assert {f"{place}/{x.relative_to(ROOT / folder)}" for x in files} <= installed
    done = python("-c", "import nnvmc; print(nnvmc.__file__)", cwd=home, PYTHONPATH=str(site))
    assert done.stdout.startswith(str(site))
