"""`python -m shapehd.models.train` trains with no server, and under `torchrun` on several GPUs."""

import argparse
import sys
from contextlib import nullcontext

from shapehd import DEFAULT_WORKSPACE
from shapehd.config import STAGES
from shapehd.errors import ShapeHDError
from shapehd.models.device import select_device
from shapehd.models.storage.catalogue import weights_folder
from shapehd.models.training import distributed, warm_start
from shapehd.models.training.trainer import Trainer, check_trainable
from shapehd.settings.arguments import add_settings_options, add_training_options, given_settings
from shapehd.settings.resolution import resolve
from shapehd.store.dataset import Dataset
from shapehd.workspace import Workspace


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a workspace's model, with no server.")
    parser.add_argument("stage", nargs="?", choices=STAGES, help="default: all, in order")
    parser.add_argument("-w", "--workspace", type=Workspace, default=str(DEFAULT_WORKSPACE))
    add_training_options(parser)
    add_settings_options(parser)
    try:
        _train(parser.parse_args())
    except (ShapeHDError, OSError) as error:
        sys.exit(f"shapehd: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _train(arguments: argparse.Namespace) -> None:
    workspace: Workspace = arguments.workspace
    resolved, data = resolve(workspace, given_settings(arguments)), Dataset(workspace.dataset)
    with distributed.process_group(
        select_device(resolved.config.device), resolved.config.host_timeout
    ):
        is_first = distributed.is_rank_zero()
        with workspace.locked("models") if is_first else nullcontext():
            if source := resolved.config.warm_start.model:
                folder = weights_folder(source, workspace)
                resolved = warm_start.with_network_of(folder, resolved)
                resolved = warm_start.starting_from(folder, workspace, resolved, data)
            check_trainable(resolved.config)
            if is_first:
                resolved.announce(*resolved.TRAINING)
            trainer = Trainer(workspace, resolved.config, data)
            distributed.barrier()  # One host may have had weights to fetch.
            config, stage = trainer.config, arguments.stage
            for name in config.stages_named(stage) if stage else config.stages:
                trainer.train(name)
            if is_first and trainer.is_finished():
                print(f"Model {trainer.model_folder.name} is in {trainer.model_folder}")


if __name__ == "__main__":
    main()
