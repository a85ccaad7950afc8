"""The command-line options that give any setting. This module imports little, for `--help`."""

import tomllib
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

from shapehd.errors import ShapeHDError
from shapehd.settings.nested import Settings, merge, nest, read_settings

_PREFIX = "setting:"


def add_setting(parser: ArgumentParser, flag: str, names: str, **options: Any) -> None:
    """Add a flag that sets the settings in `names`, which are dotted and separated by commas."""
    parser.add_argument(*[flag] * flag.startswith("-"), dest=_PREFIX + names, **options)


def add_settings_options(parser: ArgumentParser) -> None:
    add_setting(
        parser,
        "--preset",
        "preset",
        metavar="NAME",
        help="demo (minutes), cpu (about an hour), gpu or paper; "
        "the default is demo on the samples, and on MESHES cpu, or gpu with a GPU",
    )
    parser.add_argument("--config", type=Path, metavar="FILE", help="a TOML file of settings")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="any one setting, such as shape.steps=5000; lasting ones go in settings.toml",
    )


def add_device_option(parser: ArgumentParser) -> None:
    purpose = "where the networks run: cpu, cuda or cuda:N (default: a GPU if there is one)"
    add_setting(parser, "--device", "device", metavar="DEVICE", help=purpose)


def add_training_options(parser: ArgumentParser) -> None:
    purpose = "categories to test on, but not to train on"
    add_setting(parser, "--hold-out", "hold_out", metavar="LIST", help=purpose)
    purpose = "start from a model's weights, and take a fifth of the steps"
    add_setting(parser, "--from", "warm_start.model", metavar="MODEL", help=purpose)
    purpose = "a name for the run and its model, which any command then takes for a MODEL"
    add_setting(parser, "--name", "name", metavar="NAME", help=purpose)
    add_device_option(parser)


def given_settings(arguments: Namespace) -> Settings:
    """Gather the settings given. A flag overrides `--set`, which overrides `--config`."""
    given = vars(arguments)
    layers = [read_settings(given["config"])] if given.get("config") else []
    for assignment in given.get("set", []):
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise ShapeHDError(f"--set takes NAME=VALUE, not {assignment!r}")
        layers.append(_dotted(name, _typed(text) if ".options." in name else text))
    for names, value in given.items():
        if names.startswith(_PREFIX):
            value = merge(*value) if isinstance(value, list) else value  # A repeated option.
            layers += [_dotted(name, value) for name in names.removeprefix(_PREFIX).split(",")]
    return merge(*layers)


def _dotted(name: str, value: object) -> Settings:
    return nest({tuple(name.split(".")): value})


def _typed(text: str) -> object:
    """Read a custom network's option as TOML would. The schema converts every other setting."""
    with suppress(ValueError):
        return tomllib.loads(f"value = {text}")["value"]
    return text
