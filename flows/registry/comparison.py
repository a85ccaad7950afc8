"""Loading the models of an evaluation or a study, with the shapes that are a fair test of all."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from shapehd.config import EvaluateConfig
from shapehd.flows.registry.versions import model_folder
from shapehd.meshes.categories import canonical_name
from shapehd.models.model import Model
from shapehd.models.networks.plugins import import_named
from shapehd.models.storage.catalogue import describe
from shapehd.models.storage.provenance import without_leaks
from shapehd.progress import say
from shapehd.settings.resolution import ResolvedSettings
from shapehd.store.dataset import Dataset
from shapehd.workspace import Workspace


@dataclass(frozen=True)
class Comparison:
    models: dict[str, Model]
    folders: dict[str, Path]
    titles: dict[str, str]
    """These three are by method name. A title says which model that is."""
    config: EvaluateConfig
    whole: Dataset
    """The dataset, without the training shapes of the categories that the first model never saw."""
    data: Dataset
    """The same, also without the shapes that would flatter a model that was trained on them."""
    notes: list[str]


@contextmanager
def open_comparison(
    workspace: Workspace,
    sources: Mapping[str, str | None],
    resolved: ResolvedSettings,
    splits: Sequence[str],
    state: str | None = None,
) -> Iterator[Comparison]:
    """Load models, to be scored on `splits`. A source of None is the workspace's newest model."""
    import_named(resolved.config)
    with ExitStack() as stack:
        folders, models, titles = {}, {}, {}
        for name, source in sources.items():
            folders[name] = stack.enter_context(model_folder(source or workspace.root, workspace))
            models[name] = Model.load(folders[name], resolved.config.device)
            titles[name] = describe(models[name].origin["id"], source, workspace)
            say(f"`{name}` is {titles[name]}")
        first, whole = next(iter(models.values())), Dataset(workspace.dataset, state)
        present = set(map(canonical_name, whole.shapes.category.unique()))
        whole = whole.holding_out(sorted(present.intersection(first.held_out)))
        data, notes = without_leaks(whole, folders, splits)
        for note in notes:
            say(note)
        config = resolved.evaluate_config(first.origin["preset"])
        yield Comparison(models, folders, titles, config, whole, data, notes)
