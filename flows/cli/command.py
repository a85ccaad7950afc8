"""Declaring a subcommand: one function, with its options above it."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shapehd import DEFAULT_WORKSPACE
from shapehd.evaluation.benchmarks.catalog import photo_benchmarks
from shapehd.settings.arguments import add_setting

Option = Callable[[ArgumentParser], object]
"""Adds one option, or a group of them, to a parser."""

MODEL_HELP = "a model's name or id, a workspace, a weights folder or a models:/ address"


@dataclass(frozen=True)
class Command:
    function: Callable[[Namespace], None]
    purpose: str
    options: Sequence[Option]

    def add_to(self, subparsers: Any) -> None:
        name = self.function.__name__
        parser = subparsers.add_parser(name, help=self.purpose, description=self.purpose)
        parser.set_defaults(function=self.function)
        for add in self.options:
            add(parser)


def command(purpose: str, *options: Option) -> Callable[[Callable[[Namespace], None]], Command]:
    return lambda function: Command(function, purpose, options)


def option(*names: str, **keywords: Any) -> Option:
    return lambda parser: parser.add_argument(*names, **keywords)


def flag(name: str, purpose: str) -> Option:
    return option(name, action="store_true", help=purpose)


def setting(name: str, settings: str, metavar: str, purpose: str, **keywords: Any) -> Option:
    """Declare an option that gives the value of a setting, or of several."""
    keywords |= {"metavar": metavar, "help": purpose}
    return lambda parser: add_setting(parser, name, settings, **keywords)


def comma_list(text: str) -> list[str]:
    return [name.strip() for name in re.split("[,;]", text) if name.strip()]


WORKSPACE = option(
    "-w",
    "--workspace",
    type=Path,
    default=DEFAULT_WORKSPACE,
    metavar="DIR",
    help="the folder for all that a project writes (default: %(default)s)",
)
OVERWRITE = flag("--overwrite", "replace files that shapehd did not write")


def add_benchmark_options(parser: ArgumentParser) -> None:
    """Add an option for each file in `evaluation/benchmarks`, and one for a user's own reader."""
    for name, purpose in photo_benchmarks().items():
        parser.add_argument(f"--{name}", type=Path, metavar="PATH", help=purpose.replace("%", "%%"))
    add, purpose = parser.add_argument, "test on a photo benchmark that your own function reads"
    add("--benchmark", nargs=2, metavar=("MODULE:FUNCTION", "PATH"), help=purpose)
    add("--categories", type=comma_list, default=[], metavar="LIST", help="test on these alone")


def benchmark_paths(arguments: Namespace) -> dict[str, Path]:
    paths = {name: getattr(arguments, name) for name in photo_benchmarks()}
    paths |= dict([arguments.benchmark] if arguments.benchmark else [])
    return {name: Path(path) for name, path in paths.items() if path}
