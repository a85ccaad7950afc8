"""What the server answers to an upload. Each function may write in a scratch folder."""

import base64
import io
from pathlib import Path

import numpy as np
from PIL import Image
from starlette.responses import JSONResponse, Response

from shapehd.app.uploads import Options, Upload
from shapehd.images import Picture
from shapehd.models.inference.inputs import depth_readings, read_depth, read_photo
from shapehd.models.model import Model
from shapehd.models.shape import LOW_CONFIDENCE, Shape, format_suffix

_PICTURE_SIDE = 900
_MEDIA_TYPES = {".glb": "model/gltf-binary", ".png": "image/png"}


def shape_file(model: Model, upload: Upload, scratch: Path) -> Response:
    """Answer with the shape, or with its last variant, as a file."""
    options = upload.options
    suffix = format_suffix(options.format)
    shape = upload.shape(model).variants(options.variants, options.seed)[-1]
    headers = {
        "Content-Disposition": f'attachment; filename="shape{suffix}"',
        "X-Confidence": f"{shape.confidence:.3f}",
    }
    media_type = _MEDIA_TYPES.get(suffix, "application/octet-stream")
    return Response(_saved(shape, options, scratch / f"shape{suffix}"), 200, headers, media_type)


def preview(model: Model, upload: Upload, scratch: Path) -> Response:
    """Answer with all that the page shows of a shape."""
    shape, options = upload.shape(model), upload.options
    meshes = (
        _saved(variant, options, scratch / "shape.glb")
        for variant in shape.variants(options.variants, options.seed)
    )
    pictures = (
        {} if shape.sketch is None else {"overlay": shape.overlay(), **shape.sketch_pictures()}
    )
    return JSONResponse(
        {
            "meshes": [base64.b64encode(mesh).decode() for mesh in meshes],
            "pictures": {title: _data_url(picture) for title, picture in pictures.items()},
            "confidence": shape.confidence,
            "is_doubtful": shape.confidence < LOW_CONFIDENCE,
            "has_variants": shape.sample is not None,
        }
    )


def input_picture(_: Model, upload: Upload, scratch: Path) -> Response:
    """Answer with the first file as the model reads it. A browser shows no HEIC, EXR or depth."""
    if upload.images:
        pixels, _opaque = read_photo(upload.images[0])
    else:
        depth = depth_readings(read_depth(upload.depths[0]))
        near, far = np.quantile(depth[depth > 0], [0.01, 0.99]) if depth.any() else (0, 1)
        shade = 230 - 200 * ((depth - near) / (far - near or 1)).clip(0, 1)
        pixels = np.where(depth > 0, shade, 0).astype(np.uint8)
    height, width = pixels.shape[:2]
    return JSONResponse({"picture": _data_url(pixels), "width": width, "height": height})


def _saved(shape: Shape, options: Options, path: Path) -> bytes:
    shape.save(path, options.frame, options.height, options.faces)
    return path.read_bytes()


def _data_url(picture: Picture) -> str:
    image, file = Image.fromarray(picture), io.BytesIO()
    image.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    image.save(file, "JPEG", quality=92)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
