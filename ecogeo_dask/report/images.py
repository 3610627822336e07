"""Pictures as bytes. Each inside the page has an allowance, which is what bounds the size of the report."""

import base64
import io
import struct
from dataclasses import dataclass

import numpy as np
from isal import isal_zlib
from PIL import Image

from ecogeo_dask.raster.cog import EFFORT


@dataclass(frozen=True)
class Embedded:
    uri: str
    width: int
    height: int


def as_png(image: Image.Image, dots_per_inch: float) -> bytes:
    """Of an RGB image. Figures have flat colours, so unfiltered rows pack smaller than Pillow's, and 3 times faster."""
    rows = np.pad(np.asarray(image).reshape(image.height, -1), ((0, 0), (1, 0)))  # each opens with its filter, 0
    per_metre = round(dots_per_inch / 0.0254)
    chunks = [
        b"IHDR" + struct.pack(">II5B", *image.size, 8, 2, 0, 0, 0),
        b"pHYs" + struct.pack(">IIB", per_metre, per_metre, 1),
        b"IDAT" + isal_zlib.compress(rows.data, EFFORT),
        b"IEND",
    ]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", isal_zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def embedded(image: Image.Image, allowance: int, exact: bool = False) -> Embedded:
    """An image as a data URI, made smaller until it fits. An `exact` one keeps every colour as it is."""
    format, options = ("png", {"compress_level": 4}) if exact else ("webp", {"quality": 72, "method": 0})
    scaled, size = image, 1.0
    while True:
        scaled.save(buffer := io.BytesIO(), format, **options)
        if buffer.tell() <= allowance or max(scaled.size) <= 64:
            return Embedded(f"data:image/{format};base64,{base64.b64encode(buffer.getvalue()).decode()}", *scaled.size)
        size *= 0.95 * (allowance / buffer.tell()) ** 0.5
        shape = max(1, round(image.width * size)), max(1, round(image.height * size))
        scaled = image.resize(shape, Image.Resampling.NEAREST if exact else Image.Resampling.HAMMING)
