"""The `shapehd` command. A subcommand imports what it needs as it runs, so `--help` is instant."""

import argparse
import os
import sys
from collections.abc import Sequence

from shapehd.errors import ShapeHDError
from shapehd.flows.cli import app, building, reconstruct, registry, score, serve, study, training
from shapehd.flows.orchestration.telemetry import disable_telemetry

COMMANDS = (
    training.run,
    building.dataset, building.render, building.voxelize, building.check, building.export,
    training.train, training.evaluate, training.ablate,
    reconstruct.reconstruct, app.app, score.score, study.study, study.tally,
    serve.serve, serve.deploy, registry.models, registry.promote, registry.prune,
)  # fmt: skip


def command_line() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="shapehd", description="One photo or depth map in, a detailed 3D shape out."
    )
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for command in COMMANDS:
        command.add_to(subparsers)
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    arguments = command_line().parse_args(argv)
    disable_telemetry()
    # The libraries' own chatter, and their tracebacks of errors that are reported below.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    try:
        arguments.function(arguments)
    except (ShapeHDError, OSError) as error:
        sys.exit(f"shapehd: {error}")
    except KeyboardInterrupt:
        print("\nshapehd: stopped. The same command goes on from here.", file=sys.stderr)
        sys.exit(130)
