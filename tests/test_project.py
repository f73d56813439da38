"""The manual and the packaging against the code."""

import configparser
import re

import pytest
from support import ROOT, tiny_config

from nnvmc.config import load_config
from nnvmc.config.components import BUILTIN
from nnvmc.config.files import SHIPPED_CHECKSUMS, checksum, shipped_configs
from nnvmc.config.schema import known_options, resolve
from nnvmc.runtime.xla import PRESETS
from nnvmc.systems.builtin import builtins
from nnvmc.train import train


def page(name):
    return (ROOT / "docs" / name).read_text()


def first_python_block(name):
    return re.search(r"```python\n(.*?)```", page(name), re.DOTALL)[1]


def test_the_config_reference_lists_every_key_with_its_default():
    expected = set()
    for kind, names in BUILTIN.items():
        for name in names:
            options = known_options({kind: {"name": name}})
            expected |= {(key, str(option.default)) for key, option in options.items()}
    rows = re.findall(r"^\| `([a-z_.]+)` \| (?:`([^` ]*)` )?\| .*\|$", page("config.md"), re.M)
    assert {row for row in rows if row[0] not in PRESETS} == expected
    for preset in PRESETS.values():
        assert " ".join(preset.flags) in page("config.md")


def test_the_manual_names_every_builtin_molecule():
    assert set(builtins()) <= set(re.findall(r"[\w+]+", page("molecules.md")))


def test_every_shipped_config_is_in_the_table_of_experiments():
    assert set(shipped_configs()) == set(re.findall(r"^\| `(\w+)", page("experiments.md"), re.M))


def test_the_checksums_are_those_of_the_shipped_configs():
    """Otherwise a changed config would count as edited by its user, and alter stored runs."""
    lines = "".join(f"{checksum(path)} {path.name}\n" for path in shipped_configs().values())
    assert SHIPPED_CHECKSUMS.read_text() == lines, f"Put this in {SHIPPED_CHECKSUMS}:\n{lines}"


def test_the_example_config_is_valid(tmp_path):
    (tmp_path / "mine.py").write_text(first_python_block("config.md"))
    assert resolve(load_config(tmp_path / "mine.py")).ansatz.determinants == 4


@pytest.mark.slow
def test_the_example_ansatz_trains_with_the_forward_laplacian(tmp_path, monkeypatch):
    (tmp_path / "my_net.py").write_text(first_python_block("extending.md"))
    monkeypatch.syspath_prepend(tmp_path)
    sizes = {"pretrain__steps": 200, "pretrain__learning_rate": 0.01}
    sizes |= {"train__steps": 400, "evaluate__steps": 200}
    result = train(tiny_config(tmp_path / "run", ansatz__name="my_net:MyNet", **sizes))
    assert result.energy == pytest.approx(-7.478, abs=0.3)
    assert not any("MyNet" in warning for warning in result.warnings)


def test_links_in_the_manual_lead_somewhere():
    for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\(([^)#:]+)[)#]", path.read_text()):
            assert (path.parent / target).exists(), f"{path.name}: {target}"


def test_setup_cfg_lists_every_package():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {".".join(p.parent.relative_to(ROOT).parts) for p in ROOT.glob("nnvmc/**/__init__.py")}
    assert set(setup["options"]["packages"].split()) == found | {"nnvmc.experiments"}


def test_private_names_of_libraries_stay_in_compat():
    users = [path.name for path in ROOT.glob("nnvmc/**/*.py") if "._src" in path.read_text()]
    assert users == ["compat.py"]
