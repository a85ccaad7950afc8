"""The commands that set up deployments."""

import re
from argparse import ArgumentTypeError, Namespace

from shapehd.errors import ShapeHDError
from shapehd.flows.cli.command import WORKSPACE, command, flag, option, setting
from shapehd.settings.arguments import add_device_option, add_settings_options, given_settings


def _prefect_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w-]*", name):
        raise ArgumentTypeError("it may hold letters, digits, - and _")
    return name


@command(
    "run Prefect's server, the deployments and MLflow's UI",
    WORKSPACE,
    option("--port", type=int, metavar="N", help="Prefect's (default: 4200)"),
    option("--mlflow-port", type=int, metavar="N", help="default: 5000, or any that is free"),
    setting("--meshes", "meshes", "DIR", "the deployments' default"),
    option("--schedule", metavar="CRON", help="when to rerun the dataset, in UTC: '0 3 * * *'"),
    flag("--retrain", "then, if the dataset changed, train on from the champion and evaluate"),
    option(
        "--name", type=_prefect_name, default="local", help="of the deployments (default: local)"
    ),
    option("--notify", metavar="URL", help="a webhook or Apprise URL, for failures and verdicts"),
    add_device_option,
    add_settings_options,
)
def serve(arguments: Namespace) -> None:
    from shapehd.flows.orchestration.serve import Serving, deployment_defaults, serve
    from shapehd.workspace import Workspace

    if arguments.retrain and not arguments.schedule:
        raise ShapeHDError("--retrain goes with --schedule")
    workspace = Workspace(arguments.workspace)
    defaults = deployment_defaults(workspace, given_settings(arguments), bool(arguments.schedule))
    plan = Serving(
        str(workspace.root), arguments.name, defaults, arguments.schedule, arguments.retrain
    )
    serve(plan, arguments.port, arguments.mlflow_port, arguments.notify)


@command(
    "deploy the flows to a CPU work pool, and training to a GPU pool",
    WORKSPACE,
    option("--cpu-pool", type=_prefect_name, default="cpu", metavar="NAME", help="default: cpu"),
    option("--gpu-pool", type=_prefect_name, default="gpu", metavar="NAME", help="default: gpu"),
    flag("--no-gpu", "let the GPU pool's workers train without one"),
    add_settings_options,
)
def deploy(arguments: Namespace) -> None:
    from shapehd.flows.orchestration.serve import deploy
    from shapehd.workspace import Workspace

    pools, given = (arguments.cpu_pool, arguments.gpu_pool), given_settings(arguments)
    deploy(Workspace(arguments.workspace), given, *pools, needs_gpu=not arguments.no_gpu)
