"""The commands that train and evaluate."""

import json
from argparse import Namespace
from typing import TYPE_CHECKING

from shapehd.flows.cli.building import SOURCE, VIEWS
from shapehd.flows.cli.command import (
    MODEL_HELP,
    WORKSPACE,
    add_benchmark_options,
    benchmark_paths,
    comma_list,
    command,
    flag,
    option,
    setting,
)
from shapehd.flows.cli.printing import shell_command, short
from shapehd.settings.arguments import add_device_option, add_settings_options, add_training_options

if TYPE_CHECKING:
    from shapehd.flows.evaluate import Evaluation

_JSON = flag("--json", "print the summary rows as JSON")
_REFINE = flag("--refine", "also score refined shapes")


def seed_list(text: str) -> list[int]:
    return list(map(int, comma_list(text)))


@command(
    "every flow in order; with no MESHES, on built-in sample shapes",
    WORKSPACE,
    *SOURCE,
    *VIEWS,
    setting("--seed", "seed,render.seed", "N", "of the views and of the training (default: 0)"),
    add_training_options,
    _REFINE,
    _JSON,
    add_settings_options,
)
def run(arguments: Namespace) -> None:
    from shapehd.flows.cli.launch import resolved_settings, run_flow

    resolved = resolved_settings(arguments, (), builds=["views", "grids"])
    parameters = {"refine": arguments.refine, "resolved": resolved}
    _print_evaluation(run_flow("pipeline", arguments, "models", **parameters), arguments)


@command(
    "train one stage, or all in order",
    WORKSPACE,
    option(
        "stage",
        nargs="?",
        choices=("recognition", "sketch", "shape", "prior", "finetune", "denoiser"),
        help="default: all",
    ),
    setting("--seed", "seed", "N", "of the training (default: 0)"),
    option(
        "--seeds",
        type=seed_list,
        metavar="LIST",
        help="train and score a model with each, such as 0,1,2, and print their mean and spread",
    ),
    add_training_options,
    add_settings_options,
)
def train(arguments: Namespace) -> None:
    from shapehd.errors import ShapeHDError
    from shapehd.flows.cli.launch import ResolvedSettings, resolved_settings, run_flow

    if arguments.seeds and arguments.stage:
        raise ShapeHDError("--seeds trains whole models, so it takes no stage")
    resolved = resolved_settings(arguments, ResolvedSettings.TRAINING)
    if arguments.seeds:
        results = run_flow("seeds", arguments, "models", values=arguments.seeds, resolved=resolved)
        print(f"\n{results.table}\nAfter ± is the standard deviation over the seeds.\n")
        for seed, model in results.models.items():
            print(f"Seed {seed}:   {model}")
        print(f"Tables:   {short(results.report)}")
    elif folder := run_flow("train", arguments, "models", stage=arguments.stage, resolved=resolved):
        name = f" ({resolved.config.name})" if resolved.config.name else ""
        print(f"Model {folder.name}{name} is in {short(folder)}")
        print(f"Next: {shell_command(arguments.workspace, 'evaluate')}")
    else:
        print(f"The weights are in {short(arguments.workspace / 'checkpoints')}.")


@command(
    "score the newest model, report on it and register it",
    WORKSPACE,
    option("--model", metavar="MODEL", help=f"{MODEL_HELP} (default: the newest)"),
    option(
        "--against",
        action="append",
        default=[],
        metavar="[NAME=]MODEL",
        help="another model, to compare by paired differences",
    ),
    flag("--register", "register the model, even with --model or --against"),
    add_benchmark_options,
    _REFINE,
    _JSON,
    add_device_option,
    add_settings_options,
)
def evaluate(arguments: Namespace) -> None:
    from shapehd.flows.cli.launch import resolved_settings, run_flow

    evaluation = run_flow(
        "evaluate",
        arguments,
        "models",
        model=arguments.model,
        against=arguments.against,
        to_registry=arguments.register or None,
        refine=arguments.refine,
        resolved=resolved_settings(arguments, ["evaluate", "device"]),
        benchmarks=benchmark_paths(arguments),
        categories=arguments.categories,
    )
    _print_evaluation(evaluation, arguments)


@command(
    "train the newest model again without some parts, and compare",
    WORKSPACE,
    option("parts", nargs="+", choices=("naturalness", "sketches", "refinement")),
    add_benchmark_options,
    _JSON,
    add_device_option,
    add_settings_options,
)
def ablate(arguments: Namespace) -> None:
    from shapehd.flows.cli.launch import resolved_settings, run_flow

    resolved = resolved_settings(arguments, ["evaluate", "device"])
    parameters = {"parts": arguments.parts, "resolved": resolved}
    parameters |= {"benchmarks": benchmark_paths(arguments), "categories": arguments.categories}
    _print_evaluation(run_flow("ablate", arguments, "models", **parameters), arguments)


def _print_evaluation(evaluation: "Evaluation", arguments: Namespace) -> None:
    from shapehd.evaluation.report.page import EXAMPLE, PAGE
    from shapehd.evaluation.report.tables import text_tables
    from shapehd.flows.tracking.client import ui_address
    from shapehd.workspace import Workspace

    if arguments.json:
        print(json.dumps(evaluation.summary, indent=2))
        return
    workspace = arguments.workspace
    print(
        "\n".join(["", text_tables(evaluation.summary), *evaluation.notes, ""]),
        f"Model:    {evaluation.model}",
        f"Registry: {evaluation.standing if evaluation.version else 'unchanged by a comparison'}",
        f"Report:   {short(evaluation.report / PAGE)}",
        f"Runs:     {ui_address(Workspace(workspace)) or shell_command(workspace, 'serve')}",
        sep="\n",
    )
    if (example := evaluation.report / EXAMPLE).exists():
        model = ["--model", arguments.model] if getattr(arguments, "model", None) else []
        words = ["reconstruct", short(example), *model, "--out", "shape.glb"]
        print(f"Next:     {shell_command(workspace, *words)}")
