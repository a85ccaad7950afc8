"""Flattening a glTF scene into triangles, in the default pose of its skins and morph targets."""

import struct
from functools import cache

import numpy as np
from jaxtyping import Float, Int

from shapehd.errors import ShapeHDError
from shapehd.meshes.formats.cutouts import cut_out
from shapehd.meshes.formats.gltf.compression import decode_draco
from shapehd.meshes.formats.gltf.document import Document, Json, extension
from shapehd.meshes.formats.gltf.materials import Attribute, Materials
from shapehd.meshes.formats.soup import Soup, join
from shapehd.meshes.limits import check_triangles
from shapehd.meshes.reader import Reader

Matrices = Float[np.ndarray, "n 4 4"]

_TRIANGLES, _STRIP, _FAN = 4, 5, 6


def read_gltf(reader: Reader, materials: bool) -> Soup:
    reader.needs_revision(1)
    try:
        return cut_out(_Scene(Document(reader), materials).soup())
    except (LookupError, TypeError, ValueError, AttributeError, struct.error) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ShapeHDError(f"it is no valid glTF file: {reason}") from error


class _Scene:
    def __init__(self, document: Document, materials: bool) -> None:
        self._document, self._materials = document, Materials(document, materials)
        self._nodes: list[Json] = document.json.get("nodes", [])
        children = {child for node in self._nodes for child in node.get("children", [])}
        self._roots = [index for index in range(len(self._nodes)) if index not in children]
        self._world = self._descend(self._roots, visible_only=False)

    def soup(self) -> Soup:
        document, roots = self._document, self._roots
        if document.json.get("scenes"):
            roots = document.item("scenes", document.json.get("scene", 0)).get("nodes", [])
        placed = [
            (index, number, self._instances(index))
            for index in self._descend(roots, visible_only=True)
            if "mesh" in self._nodes[index]
            for number, primitive in enumerate(self._primitives(self._nodes[index]["mesh"]))
            if primitive.get("mode", _TRIANGLES) >= _TRIANGLES
            and "POSITION" in primitive["attributes"]
        ]
        # The JSON alone gives the count, so that nothing is decompressed for a mesh past the limit.
        check_triangles(sum(self._face_count(*place[:2]) * len(place[2]) for place in placed))
        posed, parts, total = cache(self._posed), list[Soup](), 0
        for index, number, matrices in placed:
            node = self._nodes[index]
            part = posed(node["mesh"], number, tuple(node.get("weights", ())), node.get("skin"))
            check_triangles(total := total + len(part.triangles) * len(matrices))
            if len(part.triangles):
                parts += map(part.transformed, matrices)
        return join(parts)

    def _primitives(self, mesh: int) -> list[Json]:
        return self._document.item("meshes", mesh)["primitives"]

    def _face_count(self, node: int, number: int) -> int:
        primitive = self._primitives(self._nodes[node]["mesh"])[number]
        accessor = primitive.get("indices", primitive["attributes"]["POSITION"])
        count = self._document.item("accessors", accessor)["count"]
        return count // 3 if primitive.get("mode", _TRIANGLES) == _TRIANGLES else max(count - 2, 0)

    def _descend(self, roots: list[int], visible_only: bool) -> dict[int, np.ndarray]:
        """Return the world transform of each node under `roots`, in depth-first order."""
        found = dict[int, np.ndarray]()
        waiting = [(index, np.eye(4)) for index in reversed(dict.fromkeys(roots))]
        while waiting:
            index, parent = waiting.pop()
            node = self._document.item("nodes", index)
            if index in found:
                raise ShapeHDError(f"its node {index} has two parents, or is its own ancestor")
            if visible_only and not extension(node, "KHR_node_visibility").get("visible", True):
                continue
            if "matrix" in node:
                found[index] = parent @ np.reshape(node["matrix"], (4, 4)).T
            else:
                own = (node.get(name) for name in ("translation", "rotation", "scale"))
                found[index] = parent @ _matrices(*own)[0]
            waiting += [(child, found[index]) for child in reversed(node.get("children", []))]
        return found

    def _instances(self, index: int) -> Matrices:
        """Return the transforms of a node's mesh. A skinned one follows its joints alone."""
        node = self._nodes[index]
        world = np.eye(4) if self._is_skinned(node) else self._world[index]
        if not (given := extension(node, "EXT_mesh_gpu_instancing").get("attributes")):
            return world[None]
        check_triangles(max(self._document.item("accessors", a)["count"] for a in given.values()))
        names = ("TRANSLATION", "ROTATION", "SCALE")
        own = (self._document.accessor(given[name]) if name in given else None for name in names)
        return world @ _matrices(*own)

    def _is_skinned(self, node: Json) -> bool:
        primitives = self._primitives(node["mesh"])
        return "skin" in node and any("JOINTS_0" in p["attributes"] for p in primitives)

    def _posed(self, mesh: int, number: int, weights: tuple[float, ...], skin: int | None) -> Soup:
        document, primitive = self._document, self._primitives(mesh)[number]
        faces, attribute = self._decode(primitive)
        positions = np.array(attribute("POSITION"), float)
        morphs = weights or document.item("meshes", mesh).get("weights", ())
        for weight, target in zip(morphs, primitive.get("targets", ()), strict=False):
            if weight and "POSITION" in target:
                positions += weight * document.accessor(target["POSITION"])
        if skin is not None and "JOINTS_0" in primitive["attributes"]:
            positions = self._skinned(positions, attribute, document.item("skins", skin))
        if len(faces) and faces.max() >= len(positions):
            raise ShapeHDError("a face names a vertex that the file does not have")
        return self._materials.apply(primitive.get("material"), positions[faces], faces, attribute)

    def _decode(self, primitive: Json) -> tuple[Int[np.ndarray, "n 3"], Attribute]:
        """Return a primitive's faces, and a function that reads its vertex attributes."""
        document, accessors = self._document, primitive["attributes"]
        decoded = dict[str, np.ndarray]()

        def attribute(name: str) -> np.ndarray | None:
            if name in decoded:
                return document.dequantized(accessors[name], decoded[name])
            return document.accessor(accessors[name]) if name in accessors else None

        if draco := extension(primitive, "KHR_draco_mesh_compression"):
            content = bytes(document.view(draco["bufferView"]))
            faces, decoded = decode_draco(content, draco["attributes"])
            return faces, attribute
        if "indices" in primitive:
            indices = document.accessor(primitive["indices"])[:, 0].astype(int)
        else:
            indices = np.arange(document.item("accessors", accessors["POSITION"])["count"])
        if (mode := primitive.get("mode", _TRIANGLES)) == _TRIANGLES:
            return indices[: len(indices) // 3 * 3].reshape(-1, 3), attribute
        at = np.arange(len(indices) - 2)
        corners = {_STRIP: [at, at + 1 + at % 2, at + 2 - at % 2], _FAN: [at + 1, at + 2, 0 * at]}
        return indices[np.stack(corners[mode], axis=1)], attribute

    def _skinned(
        self, positions: Float[np.ndarray, "v 3"], attribute: Attribute, skin: Json
    ) -> Float[np.ndarray, "v 3"]:
        """Apply linear blend skinning."""
        joints = np.array([self._world[joint] for joint in skin["joints"]])
        if "inverseBindMatrices" in skin:
            inverse_binds = self._document.accessor(skin["inverseBindMatrices"])
            joints = joints @ inverse_binds[: len(joints)].reshape(-1, 4, 4).transpose(0, 2, 1)
        points = np.c_[positions, np.ones(len(positions))]
        blended, number = np.zeros_like(points), 0
        while (indices := attribute(f"JOINTS_{number}")) is not None:
            weights = np.array(attribute(f"WEIGHTS_{number}"), float)
            for joint, weight in zip(indices.T, weights.T, strict=True):
                matrices = joints[np.where(weight > 0, joint, 0).astype(int)]
                blended += weight[:, None] * np.einsum("vij,vj->vi", matrices, points)
            number += 1
        # The last coordinate is the sum of the weights.
        return np.divide(blended[:, :3], blended[:, 3:], out=positions, where=blended[:, 3:] > 0)


def _matrices(translation: object, rotation: object, scale: object) -> Matrices:
    """Compose transforms. Each part is one vector, a row for each transform, or None."""
    shift, quaternion, stretch = (
        np.array(default if given is None else given, float, ndmin=2)
        for given, default in [(translation, [0] * 3), (rotation, [0, 0, 0, 1]), (scale, [1] * 3)]
    )
    quaternion /= np.maximum(np.linalg.norm(quaternion, axis=1, keepdims=True), 1e-12)
    skew = np.cross(np.eye(3), quaternion[:, None, :3])
    turn = np.eye(3) + 2 * quaternion[:, 3, None, None] * skew + 2 * skew @ skew
    matrices = np.tile(np.eye(4), (max(map(len, (shift, quaternion, stretch))), 1, 1))
    matrices[:, :3, :3], matrices[:, :3, 3] = turn * stretch[:, None], shift
    return matrices
