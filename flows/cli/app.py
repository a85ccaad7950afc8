"""The command that serves the page on which one drops a photo."""

from argparse import Namespace

from shapehd.flows.cli.command import WORKSPACE, command, option
from shapehd.flows.cli.model_choice import add_model_options, chosen_model


@command(
    "serve a page that turns a dropped photo into a shape",
    WORKSPACE,
    option("--port", type=int, default=8765, help="on 127.0.0.1; 0 picks one (default: 8765)"),
    add_model_options,
)
def app(arguments: Namespace) -> None:
    from shapehd.app.server import listening, serve

    with listening(arguments.port) as listener:
        serve(chosen_model(arguments), listener)
