"""The typed description of an experiment, and how it is read from YAML and overrides."""

from playground.config.loading import dump_config, load_config
from playground.config.schema import Config

__all__ = ["Config", "dump_config", "load_config"]
