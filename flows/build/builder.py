"""From mesh files to shards."""

import posixpath
from collections.abc import Callable, Iterator

import numpy as np

from shapehd.flows.build.jobs import Job, Setup, work_key
from shapehd.meshes.mesh import Mesh, load_mesh
from shapehd.meshes.reader import Reader, Seen
from shapehd.meshes.tree import Tree
from shapehd.render.scenery import Scenery
from shapehd.render.shots import plan_shots
from shapehd.render.surface import textures_of
from shapehd.render.views import render_views, use_variant
from shapehd.seeds import random_for
from shapehd.store.shards import PARTS, Part, Record, Row, grid_row, view_row, write_shard
from shapehd.voxelize.solid import voxelize

_VIEWS_AT_A_TIME = 32


class Builder:
    """Builds shapes on one thread, and holds them until they are stored."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._tree = setup, Tree(setup.root)
        self._built: dict[Part, list[tuple[Record, list[Row]]]] = {part: [] for part in PARTS}
        self.remarks: list[str] = []
        # Compiling takes seconds and may fail, and no mesh is to be blamed for either.
        corners = np.eye(3, dtype=np.float32)[[[0, 1, 2], [0, 2, 1]]] / 50
        probe = Mesh(corners, np.zeros((2, 2, 3, 2), np.float32), np.zeros((2, 2), int), (None,))
        voxelize(probe.triangles)
        if setup.variant:
            use_variant(setup.variant, threads=1)
            self._scenery = Scenery(setup.config.render, self.remarks.append)
            next(self._view_rows("", probe))

    def add(self, job: Job, on_file: Callable[[str, Seen], object] = lambda *_: None) -> None:
        """Read a mesh once, and build the parts that the job asks for."""
        source, inputs = job.source, dict[str, Seen]()

        def note(name: str, seen: Seen) -> None:
            inputs[name] = seen
            on_file(name, seen)

        reader = Reader(self._tree, source.path, note)
        mesh = load_mesh(reader, source.up, source.front, materials="views" in job.parts)
        signature, built = mesh.signature(), dict[Part, tuple[Record, list[Row]]]()
        for part in job.parts:
            key = work_key(self._setup.recipes[part], source)
            record = Record(
                source.shape_id, key, {}, triangles=len(mesh.triangles), signature=signature
            )
            if part == "views":
                record.inputs, record.missing = inputs, sorted(reader.missing)
                built[part] = record, list(self._view_rows(source.shape_id, mesh))
            else:
                name = posixpath.basename(source.path)
                record.inputs = {name: inputs[name]}  # A new texture changes no grid.
                built[part] = record, [grid_row(voxelize(mesh.triangles))]
        for part, shape in built.items():
            self._built[part].append(shape)

    def store(self) -> None:
        for part, shapes in self._built.items():
            if shapes:
                write_shard(self._setup.folder, part, shapes)
                shapes.clear()

    def _view_rows(self, shape_id: str, mesh: Mesh) -> Iterator[Row]:
        config = self._setup.config
        textures = textures_of(mesh, random_for(config.render.seed, shape_id, "material"))
        for start in range(0, config.render.views, _VIEWS_AT_A_TIME):
            numbers = range(config.render.views)[start : start + _VIEWS_AT_A_TIME]
            shots = plan_shots(shape_id, numbers, config.render.seed, self._scenery)
            views = render_views(mesh, textures, shots, config.render)
            for number, shot, view in zip(numbers, shots, views, strict=True):
                angles = {"azimuth": shot.azimuth, "elevation": shot.elevation}
                yield view_row(view, shot.background) | {"view": number} | angles
