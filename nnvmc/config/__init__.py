"""Configs: ml-collections dictionaries of JSON values, checked before anything compiles."""

from nnvmc.config.files import load_config
from nnvmc.config.schema import default_config

__all__ = ["default_config", "load_config"]
