"""Image files to tensors and back. The only place that knows file formats."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
import torch
from PIL import Image, ImageOps, PngImagePlugin, UnidentifiedImageError
from torch import Tensor
lazy from PIL import ImageCms

from unperturb.errors import UnperturbError
from unperturb.files import write_bytes
from unperturb.pixels import to_bytes

MAX_PIXELS = 100_000_000
# Pillow's other readers include one that runs Ghostscript.
FORMATS = ("PNG", "JPEG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "PPM", "JPEG2000")
# HEIC can't be read, but is listed so that such photos are named rather than passed over.
HEIC = (".heic", ".heif")
HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftypmif1")
SUFFIXES = frozenset(
    (".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".avif", ".gif", ".bmp", ".tif",
     ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", *HEIC)
)  # fmt: skip
SOFTWARE = "unperturb"


@dataclass(frozen=True)
class Picture:
    """An upright image, in the 8 or 16 bits of its file so that waiting in a queue is cheap."""

    samples: Tensor
    """C×H×W: grey or RGB, followed by alpha if there is any transparency."""
    profile: bytes | None = None

    @classmethod
    def of(cls, colour: Tensor, alpha: Tensor | None = None, profile: bytes | None = None) -> Self:
        """From C×H×W floats in [0, 1], rounded to 8 bits."""
        planes = [colour] if alpha is None else [colour, alpha]
        return cls(torch.cat([to_bytes(plane) for plane in planes]).cpu(), profile)

    @property
    def colour(self) -> Tensor:
        return self._floats(self.samples[: 1 if len(self.samples) < 3 else 3])

    @property
    def alpha(self) -> Tensor | None:
        return None if len(self.samples) % 2 else self._floats(self.samples[-1:])

    def on_white(self) -> Tensor:
        colour, alpha = self.colour, self.alpha
        return colour if alpha is None else colour.sub_(1).mul_(alpha).add_(1)

    @staticmethod
    def _floats(samples: Tensor) -> Tensor:
        floats = samples.to(torch.float32, memory_format=torch.contiguous_format)
        return floats.div_(torch.iinfo(samples.dtype).max)


class TooLarge(UnperturbError):
    """An image over a limit on its size."""


def read_picture(source: Path | bytes, most_pixels: int = MAX_PIXELS) -> Picture:
    """Decode a file's first frame. Any failure is an `UnperturbError` that names the cause."""
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    try:
        with Image.open(file, formats=FORMATS) as image:
            if image.width * image.height > most_pixels:
                raise Image.DecompressionBombError
            return _decode(image)
    except Image.DecompressionBombError:
        raise TooLarge(f"it is over the limit of {most_pixels // 10**6} megapixels") from None
    except UnidentifiedImageError:
        raise UnperturbError(_why_unreadable(file)) from None
    except UnperturbError:
        raise
    except Exception as error:  # Pillow's decoders report damage with many types.
        reason = getattr(error, "strerror", None) or f"the image is damaged or cut off ({error})"
        raise UnperturbError(reason) from error


def _why_unreadable(source: Path | io.BytesIO) -> str:
    with source.open("rb") if isinstance(source, Path) else source as file:
        file.seek(0)
        start = file.read(12)
    if not start:
        return "the file is empty"
    if start[4:] in HEIC_BRANDS or getattr(source, "suffix", "").lower() in HEIC:
        return "HEIC can't be read; export the photo as JPEG or PNG"
    return f"it is not an image, or its header is damaged (formats: {', '.join(FORMATS)})"


def _decode(image: Image.Image) -> Picture:
    _scale_colour_key(image)
    ImageOps.exif_transpose(image, in_place=True)
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        return Picture(_deep_grey(image), profile)
    if image.mode in ("CMYK", "LAB"):
        if image.mode == "CMYK" and profile:
            srgb = ImageCms.createProfile("sRGB")
            image = (
                ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")
                or image
            )
        profile = None
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    mode += "A" if image.has_transparency_data else ""
    samples = from_pil(image if image.mode == mode else image.convert(mode))
    opaque = mode.endswith("A") and bool(samples[-1].min() == 255)
    return Picture(samples[:-1] if opaque else samples, profile)


def _scale_colour_key(image: Image.Image) -> None:
    """Pillow brings a PNG's samples to 8 bits, but leaves its transparent colour as stored."""
    key = image.info.get("transparency")
    if isinstance(image, PngImagePlugin.PngImageFile) and key is not None:
        match image.tile[0].args:
            case "L;2" if key < 4:
                image.info["transparency"] = key * 85
            case "L;4" if key < 16:
                image.info["transparency"] = key * 17
            case "RGB;16B":
                image.info["transparency"] = tuple(value >> 8 for value in key)


def _deep_grey(image: Image.Image) -> Tensor:
    values = np.asarray(image)
    top = 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= top:
        raise UnperturbError(
            f"its values run from {values.min()} to {values.max()}, so white is unknown; "
            f"scale them to [0, {top}]"
        )
    planes = [np.rint(values * (65535 / top))]
    if (key := image.info.get("transparency")) is not None:
        planes.append((values != key) * 65535)
    return torch.from_numpy(np.stack(planes).astype(np.uint16))


def from_pil(image: Image.Image) -> Tensor:
    """An 8-bit image as C×H×W bytes."""
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)


def to_pil(samples: Tensor) -> Image.Image:
    """C×H×W bytes as a grey or RGB image, with or without alpha."""
    planes = [Image.fromarray(plane) for plane in samples.cpu().contiguous().numpy()]
    return Image.merge(("L", "LA", "RGB", "RGBA")[len(planes) - 1], planes)


def encode(samples: Tensor, format: str, **options: Any) -> IO[bytes]:
    """C×H×W bytes as a file in memory."""
    buffer = io.BytesIO()
    to_pil(samples).save(buffer, format, **options)
    buffer.seek(0)
    return buffer


def png(picture: Picture) -> bytes:
    """An 8-bit picture as a PNG that is marked as ours."""
    mark = PngImagePlugin.PngInfo()
    mark.add_text("Software", SOFTWARE)
    options = {"pnginfo": mark, "icc_profile": picture.profile, "compress_level": 2}
    return encode(picture.samples, "PNG", **options).read()


def write_png(path: Path, picture: Picture) -> None:
    write_bytes(path, png(picture))


def refuse_foreign(path: Path) -> None:
    """Refuse to go on if writing `path` would replace anything but a PNG that we wrote."""
    if not path.exists():
        return
    try:
        with Image.open(path, formats=["PNG"]) as image:
            ours = image.info.get("Software") == SOFTWARE
    except OSError, Image.DecompressionBombError:
        ours = False
    if not ours:
        raise UnperturbError(
            f"{path} exists and unperturb didn't write it, so it won't be replaced. "
            "Move it, or write somewhere else."
        )
