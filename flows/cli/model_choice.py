"""The options with which a command picks its model."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from shapehd import load_model
from shapehd.flows.cli.command import MODEL_HELP
from shapehd.settings.arguments import add_device_option, given_settings

if TYPE_CHECKING:
    from shapehd.models.model import Model


def add_model_options(parser: ArgumentParser) -> None:
    purpose = f"{MODEL_HELP}, or pretrained (default: the newest, or else pretrained)"
    parser.add_argument("--model", metavar="MODEL", help=purpose)
    add_device_option(parser)


def chosen_model(arguments: Namespace) -> "Model":
    """Load the model, and say which it is."""
    from shapehd.models.storage.catalogue import default_model, describe, newest
    from shapehd.progress import say
    from shapehd.workspace import Workspace

    workspace, device = Workspace(arguments.workspace), given_settings(arguments).get("device")
    is_newest = not arguments.model and newest(workspace)
    source = arguments.model or default_model(workspace)
    model = load_model(source, workspace=workspace.root, device=device or "auto")
    hint = " (the champion is --model models:/shapehd@champion)" if is_newest else ""
    say(f"Using {describe(model.origin['id'], None if is_newest else source, workspace)}{hint}")
    return model
