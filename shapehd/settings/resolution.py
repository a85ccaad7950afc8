"""Resolving a command's settings, once, from its flags and from what it inherits.

In rising order of priority, the layers are the preset, the workspace's `settings.toml`, what
describes the source of the meshes, a deployment's defaults, and the command's own flags. No flag
outlives its command, unless it describes the source.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel

from shapehd.config import Config, EvaluateConfig, make_config
from shapehd.errors import ShapeHDError
from shapehd.machine import has_gpu
from shapehd.progress import say
from shapehd.seeds import fingerprint
from shapehd.settings.nested import Key, Settings, flatten, merge, nest, read_settings
from shapehd.settings.sources import Build, SourceRecord, SourceRecords
from shapehd.workspace import Workspace

Flat = dict[Key, Any]

_OF_THE_FILES = {
    ("source", name) for name in ("up", "front", "axes", "align", "reference", "split")
}
"""These are facts about one source's files, and never apply to another source."""
_BACKGROUNDS = {("render", "hdri"), ("render", "photos")}


class ResolvedSettings(BaseModel):
    """A command's settings. Its flows pass this down, and none reads the workspace's again."""

    BUILDING: ClassVar = ("preset", "source", "render", "workers", "cluster")
    TRAINING: ClassVar = tuple(set(Config.model_fields) - {*BUILDING[1:], "evaluate"})
    """The settings that matter to each kind of command."""

    config: Config
    given: Settings = {}
    """What the command itself was given."""
    inherited: dict[str, Settings] = {}
    """What else differs from the preset, by where it came from."""
    source: SourceRecord = SourceRecord()
    """What a build with these settings leaves on record for its source."""

    def announce(self, *sections: str) -> None:
        """Print what was inherited, in the named sections or else in all."""
        for origin, settings in self.inherited.items():
            if shown := [
                f"{'.'.join(key)}={value if isinstance(value, str) else _compact(value)}"
                for key, value in flatten(settings).items()
                if not sections or key[0] in sections
            ]:
                say(f"From {origin}: {' '.join(shown)}")

    def rebased(self, settings: Settings) -> Config:
        """Return the config that has `settings` over what was inherited, and under the flags."""
        meshes = {"meshes": self.config.meshes}
        return make_config(merge(*self.inherited.values(), settings, self.given, meshes))

    def evaluate_config(self, preset: str) -> EvaluateConfig:
        """Return the `evaluate` settings, with the defaults of the scored model's preset."""
        settings = merge({"preset": preset}, *self.inherited.values(), self.given)
        return make_config(
            {k: v for k, v in settings.items() if k in ("preset", "evaluate")}
        ).evaluate

    def with_config(self, changes: Settings) -> "ResolvedSettings":
        return self.model_copy(update={"config": self.config.changed(changes)})


def resolve(
    workspace: Workspace,
    given: Settings,
    *,
    defaults: Settings | None = None,
    builds: Sequence[str] = (),
) -> ResolvedSettings:
    """Resolve the settings of a command. Nothing is written.

    One that `builds` views or grids may name a source. Any other is about the dataset as it stands.
    """
    path, records = workspace.settings_file, SourceRecords.read(workspace.dataset)
    in_file = flatten(read_settings(path) if path.exists() else {})
    deployed, flags = flatten(defaults or {}), flatten(merge(given))
    meshes = _source(workspace, records, in_file, (deployed | flags).get(("meshes",)), bool(builds))
    # A dataset that is older than its records was rendered before.
    is_older = records.last is None and (workspace.dataset / "dataset.json").exists()
    record = records.sources.get(meshes, SourceRecord(is_rendered=is_older))

    from_file, deployed = _applicable(in_file, meshes), _applicable(deployed, meshes)
    at_last_build = flatten(record.settings_file)
    remembered = {
        key: value
        for key, value in flatten(record.settings).items()
        if key not in from_file or from_file[key] == at_last_build.get(key)
    }
    settings = from_file | remembered | deployed | flags | {("meshes",): meshes or None}
    # An empty folder name goes back to the built-in backgrounds.
    settings = {k: value for k, value in settings.items() if k not in _BACKGROUNDS or value != ""}
    if ("preset",) not in settings:
        on_gpu = bool(meshes) and settings.get(("device",)) != "cpu" and has_gpu()
        settings["preset",] = "gpu" if on_gpu else "cpu" if meshes else "demo"
    config = make_config(nest(settings))

    is_first = "views" in builds and not record.is_rendered and ("source", "limit") not in flags

    def describes_source(key: Key) -> bool:
        is_of_views = key[0] == "render" and key != ("render", "device") and key not in from_file
        is_flag_that_stays = key in flags and (key in _BACKGROUNDS or (is_first and is_of_views))
        return key[:2] in _OF_THE_FILES or is_flag_that_stays

    checked = flatten(config.model_dump(mode="json"))  # In this form, paths are absolute.
    staying = {key: value for key, value in remembered.items() if key in settings}
    staying |= {k: checked.get(k, value) for k, value in settings.items() if describes_source(k)}
    layers = {path.name: from_file, f"earlier builds of {meshes or 'the samples'}": remembered}
    inherited, overridden = {}, set(flags)
    for origin, layer in reversed((layers | {"the deployment": deployed}).items()):
        inherited[origin] = nest({k: value for k, value in layer.items() if k not in overridden})
        overridden |= set(layer)
    source = SourceRecord(
        settings=nest(staying),
        settings_file=nest(in_file),
        is_rendered=record.is_rendered or is_first,
    )
    return ResolvedSettings(config=config, given=nest(flags), inherited=inherited, source=source)


def record_build(
    workspace: Workspace, resolved: ResolvedSettings, state: str, recipes: dict[str, str]
) -> None:
    """Remember a build that has succeeded: its source, what describes that, and its state."""
    records, config = SourceRecords.read(workspace.dataset), resolved.config
    meshes = str(config.meshes or "")
    builds = records.sources[meshes].builds if meshes in records.sources else {}
    if records.last is None:  # It is not known what the states from before the records left out.
        older = workspace.dataset.glob("states/*")
        builds = {path.name: Build(state=path.name, selection="") for path in older}
    selection = fingerprint(config.source.categories, config.source.limit)
    if not {"source", "render"} & set(resolved.given):
        # With no flag to leave anything out, this build replaces those that it covers.
        is_whole = config.source.categories == ("all",) and not config.source.limit
        builds = {
            k: old for k, old in builds.items() if not is_whole and old.selection != selection
        }
    variant = fingerprint(config.model_dump(include={"source", "render"}))
    builds[variant] = Build(state=state, selection=selection)
    records.sources[meshes] = resolved.source.model_copy(update={"builds": builds})
    records.last, records.recipes = meshes, recipes
    records.write(workspace.dataset)


def _applicable(layer: Flat, meshes: str) -> Flat:
    """Where a layer names its own meshes, what it says of their files is about no others."""
    is_theirs = _absolute(layer.get(("meshes",), meshes)) == meshes
    return {
        key: value
        for key, value in layer.items()
        if key != ("meshes",) and (is_theirs or key[:2] not in _OF_THE_FILES)
    }


def _source(
    workspace: Workspace, records: SourceRecords, in_file: Flat, named: object, builds: bool
) -> str:
    """Return the absolute path of the meshes, or the empty string for the built-in samples."""
    if named and builds:
        return _absolute(named)
    written = in_file.get(("meshes",))
    if records.last is not None:
        is_edited = written != records.sources[records.last].settings_file.get("meshes")
        return _absolute(written) if builds and written and is_edited else records.last
    if builds and not written and _was_built_from_meshes(workspace):
        raise ShapeHDError(
            f"{workspace.root} has no record of where its meshes are: name them, as in "
            "`shapehd dataset MESHES`, with any --up, --front or --split that they need"
        )
    return _absolute(written or "")


def _was_built_from_meshes(workspace: Workspace) -> bool:
    """Say whether a dataset with no record of its source holds anything but built-in samples."""
    from shapehd.store.dataset import Dataset

    return Dataset.exists(workspace.dataset) and not all(
        (workspace.samples / name).is_file() for name in Dataset(workspace.dataset).shapes.source
    )


def _absolute(meshes: object) -> str:
    return str(Path(str(meshes)).expanduser().resolve()) if meshes else ""


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), default=str)
