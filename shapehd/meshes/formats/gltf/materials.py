"""Reducing glTF's materials to a diffuse texture that repeats, and a mask of where it is opaque."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
from jaxtyping import Float, Int, UInt8

from shapehd.images.color import mean_color, to_linear, to_srgb
from shapehd.meshes.formats.gltf.document import Document, Json, extension
from shapehd.meshes.formats.soup import Soup, colored
from shapehd.meshes.reader import MAX_TEXTURE_SIDE

Attribute = Callable[[str], np.ndarray | None]
"""This returns a primitive's vertex attribute of a given name, if it has one."""
Rgba = UInt8[np.ndarray, "h w 4"]

_INVISIBLE = 0.1
"""A blended surface is left out where its alpha is lower than this. Glass has more."""
_DARK = 0.02
"""A material whose base colour is darker than this shows what it emits, if anything."""
_MOST_TINTS = 16
"""Vertex colours tint a texture through at most this many copies of it."""
_CLAMP, _MIRROR = 33071, 33648


class Materials:
    def __init__(self, document: Document, with_colors: bool) -> None:
        """Without colours, only the textures that may cut holes are decoded."""
        self._document, self._with_colors = document, with_colors
        self._image = cache(self._read_image)
        self._tinted = dict[tuple[int, bytes], tuple[Rgba, np.ndarray]]()

    def apply(
        self,
        index: int | None,
        triangles: Float[np.ndarray, "n 3 3"],
        faces: Int[np.ndarray, "n 3"],
        attribute: Attribute,
    ) -> Soup:
        """Return a primitive's visible triangles, with their colours."""
        material = {} if index is None else self._document.item("materials", index)
        factor, reference = _base_color(material)
        cutoffs = {"MASK": material.get("alphaCutoff", 0.5), "BLEND": _INVISIBLE}
        cutoff = cutoffs.get(material.get("alphaMode", "OPAQUE"), 0)
        tints, painted = np.tile(factor, (len(faces), 1)), attribute("COLOR_0")
        if painted is not None:
            scale = 1 if painted.dtype.kind == "f" else np.iinfo(painted.dtype).max
            tints[:, : painted.shape[1]] *= painted[faces].mean(axis=1) / scale
        visible = ~(tints[:, 3] < cutoff)
        soup, faces, tints = Soup.plain(triangles[visible]), faces[visible], tints[visible]
        if not len(faces) or not (self._with_colors or cutoff):
            return soup

        image, uv = self._texture(reference, faces, attribute, with_alpha=cutoff > 0)
        if image is None or uv is None:
            if image is not None:
                tints[:, :3] *= to_linear(mean_color(image[..., :3]))[0]
            if painted is not None:
                return colored(soup.triangles, to_srgb(tints[:, :3]))
            return soup if index is None else replace(soup, textures=[to_srgb(tints[None, :1, :3])])
        groups, means = _quantize(tints[:, :3])
        opaque = image[..., 3] * factor[3] >= 255 * cutoff if cutoff else np.ones((1, 1), bool)
        if material.get("alphaMode") == "BLEND" and _is_shadow(image, opaque):
            opaque[:] = False
        masks = {} if opaque.all() else dict.fromkeys(range(len(means)), opaque)
        textures = [self._tint(image, mean) if self._with_colors else None for mean in means]
        return Soup(soup.triangles, uv, groups, textures, masks)

    def _texture(
        self, reference: Json, faces: Int[np.ndarray, "n 3"], attribute: Attribute, with_alpha: bool
    ) -> tuple[Rgba | None, Float[np.ndarray, "n 3 2"] | None]:
        """Return a texture and its corners' UVs, with its transform and wrap modes applied."""
        if not reference:
            return None, None
        texture = self._document.item("textures", reference["index"])
        # The core image comes first. An extension's, such as WebP, may be the only one.
        sources = [texture, *texture.get("extensions", {}).values()]
        index = next((source["source"] for source in sources if "source" in source), None)
        image = None if index is None else self._image(index, with_alpha)
        transform = extension(reference, "KHR_texture_transform")
        uv = attribute(f"TEXCOORD_{transform.get('texCoord', reference.get('texCoord', 0))}")
        if image is None or uv is None:
            return image, None
        cos, sin = np.cos(angle := transform.get("rotation", 0)), np.sin(angle)
        uv = np.nan_to_num(uv[faces].astype(float), posinf=0, neginf=0) * transform.get("scale", 1)
        uv = uv @ [[cos, -sin], [sin, cos]] + transform.get("offset", 0)
        if "sampler" in texture:
            sampler = self._document.item("samplers", texture["sampler"])
            image, uv[..., 0] = _as_repeating(image, 1, uv[..., 0], sampler.get("wrapS"))
            image, uv[..., 1] = _as_repeating(image, 0, uv[..., 1], sampler.get("wrapT"))
        return image, uv

    def _read_image(self, index: int, with_alpha: bool) -> Rgba | None:
        document, image = self._document, self._document.item("images", index)
        uri = image.get("uri", "data:")
        content = document.file(uri) if "uri" in image else document.view(image["bufferView"])
        name = f"image {index} {image.get('mimeType', '')}" if uri.startswith("data:") else uri
        if content is None:
            return None
        return document.reader.texture(bytes(content), name.strip(), with_alpha)

    def _tint(self, image: Rgba, tint: Float[np.ndarray, "3"]) -> UInt8[np.ndarray, "h w 3"]:
        """Primitives with the same image and tint share the result."""
        if (key := (id(image), tint.astype(np.float16).tobytes())) not in self._tinted:
            self._document.reader.count_bytes(image.size)
            rgb = np.ascontiguousarray(image[..., :3])
            # The image is kept too, so that no other can get its id.
            self._tinted[key] = image, rgb if (tint == 1).all() else to_srgb(to_linear(rgb) * tint)
        return self._tinted[key][1]


def _base_color(material: Json) -> tuple[Float[np.ndarray, "4"], Json]:
    """Return a material's linear RGBA factor, and the reference to its texture."""
    if older := extension(material, "KHR_materials_pbrSpecularGlossiness"):
        factor, texture = older.get("diffuseFactor"), older.get("diffuseTexture", {})
    else:
        base = material.get("pbrMetallicRoughness", {})
        factor, texture = base.get("baseColorFactor"), base.get("baseColorTexture", {})
    factor = np.array([*(factor or [1] * 3), 1][:4], float)
    if factor[:3].max() < _DARK and any(emitted := material.get("emissiveFactor", ())):
        return np.array([*emitted, factor[3]]), material.get("emissiveTexture", {})
    return factor, texture


def _is_shadow(image: Rgba, visible: np.ndarray) -> bool:
    """Recognise a baked shadow or glow, which fades out, and is faint or black all over."""
    peak = image[..., 3].max() / 255
    is_black = image[visible, :3].max(initial=0) < 32
    return not visible.all() and (peak < 0.5 or (is_black and peak < 0.95))


def _quantize(tints: Float[np.ndarray, "n 3"]) -> tuple[Int[np.ndarray, "n"], list[np.ndarray]]:
    """Return the group of each face's tint, and each group's mean."""
    for step in (1, 8, 32, 64, 128):
        keys = (to_srgb(tints) // step).astype(int) @ [1 << 16, 1 << 8, 1]
        distinct, groups = np.unique(keys, return_inverse=True)
        if len(distinct) <= _MOST_TINTS:
            break
    return groups, [tints[groups == group].mean(axis=0) for group in range(len(distinct))]


def _as_repeating(
    image: Rgba, axis: int, coordinates: np.ndarray, mode: int | None
) -> tuple[Rgba, np.ndarray]:
    """Extend an image along one axis, so that repeating it looks like clamping or mirroring."""
    low, high, size = coordinates.min(), coordinates.max(), image.shape[axis]
    if mode not in (_CLAMP, _MIRROR) or (low > -1e-3 and high < 1 + 1e-3):
        return image, coordinates
    if mode == _MIRROR:
        return np.concatenate([image, np.flip(image, axis)], axis), coordinates / 2
    first, last = np.floor(low * size) - 1, np.ceil(high * size) + 1
    count = int(min(last - first, 4 * MAX_TEXTURE_SIDE))
    texels = (first + (np.arange(count) + 0.5) * (last - first) / count).clip(0, size - 1)
    return image.take(texels.astype(int), axis), (coordinates * size - first) / (last - first)
