"""Building shards from mesh files."""

import posixpath
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial

import numpy as np

from shapehd.flows.build.jobs import Job, Setup, work_key
from shapehd.meshes.mesh import Mesh, load_mesh
from shapehd.meshes.reader import Reader, Seen
from shapehd.meshes.tree import Tree
from shapehd.render.backgrounds import Backgrounds
from shapehd.render.rooms.views import RoomRenderer
from shapehd.render.sampling import sample_specs
from shapehd.render.tracing import resolve_textures
from shapehd.render.views import render_views, use_variant
from shapehd.seeds import random_for
from shapehd.store.shards import PARTS, Part, Record, Row, grid_row, view_row, write_shard
from shapehd.voxelize.solid import voxelize

_VIEWS_AT_A_TIME = 32


class Builder:
    """A builder renders and voxelizes shapes on one thread, and buffers them until `store`."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._tree = setup, Tree(setup.root)
        self._built: dict[Part, list[tuple[Record, list[Row]]]] = {part: [] for part in PARTS}
        self.remarks: list[str] = []
        # Compile on a dummy mesh, so that neither the time nor a failure counts against a real one.
        corners = np.eye(3, dtype=np.float32)[[[0, 1, 2], [0, 2, 1]]] / 50
        probe = Mesh(corners, np.zeros((2, 2, 3, 2), np.float32), np.zeros((2, 2), int), (None,))
        voxelize(probe.triangles)
        if setup.variant:
            use_variant(setup.variant, threads=1)
            self._backgrounds = Backgrounds(setup.config.render, self.remarks.append)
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
        textures = resolve_textures(mesh, random_for(config.render.seed, shape_id, "material"))
        render = (
            RoomRenderer(mesh).render
            if config.render.rooms
            else partial(render_views, mesh, textures)
        )
        for start in range(0, config.render.views, _VIEWS_AT_A_TIME):
            numbers = range(config.render.views)[start : start + _VIEWS_AT_A_TIME]
            specs = sample_specs(shape_id, numbers, config.render, self._backgrounds)
            views = render(specs, config.render)
            for number, spec, view in zip(numbers, specs, views, strict=True):
                yield view_row(view, spec.background) | {"view": number} | asdict(spec.camera)
