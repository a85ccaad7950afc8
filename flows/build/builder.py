"""Building shards from mesh files, or from imported views."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial

import numpy as np

from shapehd.flows.build.jobs import Job, Setup, work_key
from shapehd.geometry.cameras import Camera
from shapehd.meshes.mesh import Mesh, load_mesh
from shapehd.meshes.reader import REVISION, Reader, Seen
from shapehd.meshes.tree import Tree
from shapehd.render.backgrounds import Backgrounds
from shapehd.render.rooms.views import RoomRenderer
from shapehd.render.sampling import sample_specs
from shapehd.render.tracing import resolve_textures
from shapehd.render.views import render_views, use_variant
from shapehd.seeds import random_for
from shapehd.store.shards import Record, Row, Work, grid_row, probe_row, view_row, write_shard
from shapehd.store.view import Background, View
from shapehd.voxelize.alignment.descriptors import describe
from shapehd.voxelize.solid import voxelize

_VIEWS_AT_A_TIME = 32


class Builder:
    """A builder renders and voxelizes shapes on one thread, and buffers them until `store`."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._tree = setup, Tree(setup.root)
        self._built = defaultdict[Work, list[tuple[Record, list[Row]]]](list)
        self.remarks: list[str] = []
        # Compile on a dummy mesh, so that neither the time nor a failure counts against a real one.
        corners = np.eye(3, dtype=np.float32)[[[0, 1, 2], [0, 2, 1]]] / 50
        dummy = Mesh.plain(corners)
        voxelize(dummy.triangles)
        if setup.variant:
            use_variant(setup.variant, threads=1)
            self._backgrounds = Backgrounds(setup.config.render, self.remarks.append)
            next(self._render("", dummy))

    def add(self, job: Job, on_file: Callable[[str, Seen], object] = lambda *_: None) -> None:
        """Read a mesh once, and build the parts that the job asks for."""
        source, inputs = job.source, dict[str, Seen]()

        def note(name: str, seen: Seen) -> None:
            inputs[name] = seen
            on_file(name, seen)

        reader = Reader(self._tree, source.path, note)
        importer = None
        if source.views != "rendered":
            from shapehd.flows.build.importing.importer import Importer  # It is slow to import.

            importer = Importer(reader, source)
            mesh = importer.solid.mesh
        else:
            materials, declared_axes = job.parts != ("grids",), not source.has_own_axes
            mesh = load_mesh(
                reader, source.up, source.front, materials, declared_axes=declared_axes, repair=True
            )
        # Only glTF's geometry depends on other files. Elsewhere a new texture changes no grid.
        is_gltf = source.path.lower().endswith((".glb", ".gltf"))
        grid_inputs = dict(list(inputs.items())[: None if is_gltf else 1])
        signature, built = mesh.signature(), dict[Work, tuple[Record, list[Row]]]()
        for part in job.parts:
            record = Record(
                source.shape_id,
                work_key(self._setup.recipes[part], source),
                grid_inputs if part == "grids" else inputs,
                triangles=len(mesh.triangles),
                signature=signature,
                axes=",".join((source.up, source.front) if importer else mesh.axes),
                repairs=mesh.repairs and f"removed {mesh.repairs}",
                revision=reader.revision if part == "probes" else REVISION,
            )
            if part == "views":
                views = importer.views() if importer else self._render(source.shape_id, mesh)
                rows = [
                    view_row(view, background) | {"view": number} | asdict(camera)
                    for number, (camera, view, background) in enumerate(views)
                ]
                record.missing = sorted(reader.missing)
                record.repairs += "\n".join(importer.left_out if importer else ())
            else:
                grid = importer.solid.grid if importer else voxelize(mesh.triangles)
                rows = [grid_row(grid) if part == "grids" else probe_row(describe(grid).tobytes())]
            built[part] = record, rows
        for part, shape in built.items():
            self._built[part].append(shape)

    def store(self) -> None:
        for part, shapes in self._built.items():
            if shapes:
                write_shard(self._setup.folder, part, shapes)
                shapes.clear()

    def _render(self, shape_id: str, mesh: Mesh) -> Iterator[tuple[Camera, View, Background]]:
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
            for spec, view in zip(specs, render(specs, config.render), strict=True):
                yield spec.camera, view, spec.background
