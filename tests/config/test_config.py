import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ml_collections import ConfigDict

from nnvmc import InputError
from nnvmc.cli.arguments import split_overrides
from nnvmc.config import default_config, load_config
from nnvmc.config.files import shipped_configs
from nnvmc.config.overrides import apply_overrides
from nnvmc.config.schema import known_options, resolve
from nnvmc.scan.run import dry_run as dry_scan
from nnvmc.train import dry_run


def settings_from(*flags, config=None):
    config = load_config("experiments/lih_ferminet.py") if config is None else config
    apply_overrides(config, split_overrides(flags)[1])
    return resolve(config)


@pytest.mark.parametrize("spec", [*shipped_configs(), "lih_ferminet:paper"])
def test_shipped_configs_trace_from_any_directory(spec, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = load_config(spec)
    assert config.workdir == "runs/" + spec.replace(":", "_")
    runs = dry_scan(config)["systems"] if config.scan.coefficients else [dry_run(config)]
    assert min(run["n_params"] for run in runs) > 0
    assert not list(tmp_path.iterdir())


def test_another_name_brings_its_own_defaults_whatever_the_order_of_flags():
    settings = settings_from(
        "--config.ansatz.heads=2",
        "--config.ansatz.name=psiformer",
        "--config.optimizer.name=adam",
        "--config.sampler.name=mala",
    )
    assert (settings.ansatz.heads, settings.ansatz.layers) == (2, 4)
    assert "pair_width" not in settings.config["ansatz"]
    assert settings.optimizer.learning_rate == 1e-3
    assert (settings.sampler.target_acceptance, settings.sampler.walkers) == (0.57, 256)


def test_the_same_name_keeps_the_files_options():
    assert settings_from("--config.ansatz.name=ferminet").ansatz.width == 64


def test_renaming_in_python_works_on_locked_copies_and_says_what_it_drops(caplog):
    config = copy.deepcopy(load_config("lih_ferminet")).lock()
    config.ansatz.name = "psiformer"
    assert config.ansatz.heads == 4
    assert "determinants=4" in caplog.text


def test_a_plain_config_dict_needs_only_the_keys_it_changes():
    config = ConfigDict({"system": {"molecule": "He"}, "ansatz": {"width": 8}})
    assert resolve(config).ansatz.width == 8
    renamed = settings_from(
        "--config.ansatz.name=psiformer", "--config.train.steps=3", config=config
    )
    assert (renamed.ansatz.heads, renamed.train.steps) == (4, 3)


def test_flag_spellings():
    settings = settings_from(
        *("--config.ansatz.name", "psiformer", "--config.ansatz.layer_norm"),
        *("--noconfig.xla.cache", "--config.system.charge", "-1", "--config.train.clip=3"),
        "--config.workdir=123",
    )
    assert (settings.ansatz.layer_norm, settings.xla.cache) == (True, False)
    assert (settings.system.charge, settings.train.clip, settings.run.workdir) == (-1, 3.0, "123")


def test_a_users_class_gets_its_options_and_survives_json():
    settings = settings_from(
        "--config.ansatz.name=user_models:Stock", "--config.ansatz.widths=[4,5]"
    )
    assert settings.config["ansatz"] == {"name": "user_models:Stock", "widths": (4, 5)}
    assert resolve(json.loads(json.dumps(settings.config))).ansatz == settings.ansatz


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("sampler.wakers=8", "Did you mean 'sampler.walkers'"),
        ("ansatz.heads=2", "ansatz.heads is not a config key"),
        ("ansatz=psiformer", "Did you mean 'ansatz.name'"),
        ("ansatz.name=psiformr", "Did you mean 'psiformer'"),
        ("ansatz.name=nowhere:Net", "importing nowhere failed"),
        ("ansatz.name=user_models:Stok", "Did you mean 'Stock'"),
        ("ansatz.name=pathlib:Path", "subclass of flax.linen.Module"),
        ("sampler.name=pathlib:Path", "is no sampler"),
        ("sampler.walkers=0", "at least 1"),
        ("train.steps=-1", "at least 0"),
        ("train.steps=1.5", "an integer"),
        ("train.steps=True", "an integer"),
        ("optimizer.damping=nan", "a finite number"),
        ("optimizer.curvature_decay=1", "between 0 and 1"),
        ("xla.cache=maybe", "true or false"),
        ("precision=float16", "Choose from: auto, float64, float32, mixed"),
    ],
)
def test_bad_values_are_refused_by_name(flag, message):
    with pytest.raises(InputError, match=message):
        settings_from(f"--config.{flag}")


def test_a_misspelt_key_in_python_is_refused():
    config = default_config()
    config.train.stpes = 5
    with pytest.raises(InputError, match=r"Did you mean 'train\.steps'"):
        resolve(config)


@pytest.mark.parametrize(
    ("source", "argument", "message"),
    [
        ("x = 1", "", "defines no get_config"),
        ("def get_config():\n  return 1 / 0", "", "line 2: ZeroDivisionError"),
        ("def get_config(): return 3", "", "must return"),
        ("def get_config(): pass", ":big", "takes no argument"),
    ],
)
def test_bad_config_files(tmp_path, source, argument, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=message):
        load_config(f"{tmp_path}/mine.py{argument}")


def test_a_missing_file_is_not_replaced_by_a_shipped_one_of_the_same_name(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        load_config(tmp_path / "lih_ferminet.py")


@given(st.sampled_from(list(known_options({}))), st.text("01.-e[](),None'x ", max_size=6))
def test_any_override_resolves_to_json_or_is_refused_by_name(key, text):
    try:
        config = settings_from(f"--config.{key}={text}", config=default_config()).config
    except InputError as error:
        assert key in str(error)
    else:
        assert resolve(json.loads(json.dumps(config, allow_nan=False))).config == config
