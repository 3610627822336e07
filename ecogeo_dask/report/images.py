"""Pictures inside the page. Each has an allowance of bytes, which is what bounds the size of the report."""

import base64
import io
from dataclasses import dataclass

from PIL import Image


@dataclass(frozen=True)
class Embedded:
    uri: str
    width: int
    height: int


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
