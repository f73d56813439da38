"""`--config.KEY=VALUE` flags."""

import ast
from collections.abc import Mapping

from absl import flags
from ml_collections import ConfigDict

from nnvmc.config import components
from nnvmc.config.options import Option, unknown_key
from nnvmc.config.schema import known_options


def apply_overrides(config: ConfigDict, overrides: Mapping[str, str]) -> None:
    """Set each dotted key from its text. Names go first, as they decide which options exist."""
    names = {f"{kind}.name": kind for kind in components.BUILTIN}
    with config.unlocked():
        for key in (key for key in overrides if key in names):
            _rename(config, names[key], overrides[key])
        known = known_options(config)
        for key in (key for key in overrides if key not in names):
            if key not in known:
                raise unknown_key(key, list(known))
            section, _, name = key.rpartition(".")
            if section and section not in config:
                config[section] = ConfigDict()
            with config.ignore_type():
                (config[section] if section else config)[name] = _parse(known[key], overrides[key])


def _rename(config: ConfigDict, kind: str, name: str) -> None:
    section = config.get(kind, {})
    if not isinstance(section, components.ComponentConfig):  # the file built a plain section
        plain, section = section, components.component_config(kind, section.get("name"))
        section.update(plain)
        with config.ignore_type():
            config[kind] = section
    section.name = name


def _parse(option: Option, text: str) -> object:
    """The value that `text` spells. Text that spells none stays text, for `resolve` to refuse."""
    try:
        if option.is_switch:
            return flags.BooleanParser().parse(text)
        return text if option.is_text else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return text
