"""Reading PNG, JPEG and TIFF images, and converting them to a common size and number of channels."""

import statistics
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageStat

from scnn.data.lazy_array import check_memory_limit
from scnn.errors import DataError

SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")
MAX_PIXEL_COUNT = 80_000_000

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_BACKGROUND_SAMPLE_SIZE = 64


class ImageHeader(NamedTuple):
    """The properties of an image that are known without decoding it.

    Attributes:
        size: the height and width, as a viewer shows them.
        channel_count: the number of channels, without alpha.
        white: 255 or 65535 for unsigned 8-bit and 16-bit samples. Other samples keep their values, and it is 1.
    """

    size: tuple[int, int]
    channel_count: int
    white: int
    has_alpha: bool
    is_complex: bool = False


class _Source(NamedTuple):
    """An open file, and the library that decodes it without loss: `"pillow"`, `"imagecodecs"` or `"tifffile"`."""

    header: ImageHeader
    decoder: str
    file: Any


@contextmanager
def _open_image(path: Path) -> Iterator[_Source]:
    try:
        with path.open("rb") as file:
            signature = file.read(26)
        with _open_tiff(path) if signature.startswith(_TIFF_SIGNATURES) else _open_pillow(path, signature) as source:
            if source.header.size[0] * source.header.size[1] > MAX_PIXEL_COUNT:
                raise Image.DecompressionBombError
            yield source
    except Image.DecompressionBombError:
        raise DataError(f"{path} has more than {MAX_PIXEL_COUNT:,} pixels, which is the limit.") from None
    except DataError:
        raise
    except (OSError, SyntaxError, ValueError, IndexError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise DataError(f"Cannot read {path} as a TIFF, PNG or JPEG image: {cause}.") from error


@contextmanager
def _open_pillow(path: Path, signature: bytes = b"") -> Iterator[_Source]:
    with Image.open(path, formats=("PNG", "JPEG", "TIFF")) as image:
        # The EXIF data of a PNG file may follow its pixels. Pillow applies that of a TIFF file to `size` itself.
        is_transposed = image.format in ("JPEG", "MPO") and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
        size = (image.width, image.height) if is_transposed else (image.height, image.width)
        channel_count = 1 if Image.getmodebase(image.mode) == "L" else 3
        white, decoder = 255, "pillow"
        if image.format == "PNG" and signature[24] == 16:  # The bit depth is followed by the color type.
            white, channel_count = 65535, 3 if signature[25] & 2 else 1
            if signature[25] or image.has_transparency_data:  # Pillow would keep only the high bytes.
                decoder = "imagecodecs"
        yield _Source(ImageHeader(size, channel_count, white, image.has_transparency_data), decoder, image)


@contextmanager
def _open_tiff(path: Path) -> Iterator[_Source]:
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        series = tiff.series[0]
        page = series.keyframe
        is_jpeg_color = page.photometric == tifffile.PHOTOMETRIC.YCBCR and page.compression == tifffile.COMPRESSION.JPEG
        is_plain = page.photometric in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB) or is_jpeg_color
        if (not is_plain and page.bitspersample <= 8) or page.bitspersample < 8:  # bilevel, palette or CMYK
            with _open_pillow(path) as source:
                yield source
            return
        if not is_plain or series.ndim > 3:
            raise DataError(
                f"Expected one grayscale, RGB or multiband image in {path}. "
                f"Received: shape={series.shape}, photometric={page.photometric!r}."
            )
        check_memory_limit(series.nbytes, path)
        size = (page.imagelength, page.imagewidth)
        alpha_types = (tifffile.EXTRASAMPLE.UNASSALPHA, tifffile.EXTRASAMPLE.ASSOCALPHA)
        has_alpha = len(page.extrasamples) == 1 and page.extrasamples[0] in alpha_types
        header = ImageHeader(
            size[::-1] if page.tags.valueof("Orientation", 1) > 4 else size,
            series.size // (size[0] * size[1]) - has_alpha,
            {"u1": 255, "u2": 65535}.get(series.dtype.str[1:], 1),
            has_alpha,
            series.dtype.kind == "c",
        )
        yield _Source(header, "tifffile", series)


def read_header(path: Path) -> ImageHeader:
    with _open_image(path) as source:
        return source.header


def _apply_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Rotate and flip `(height, width, channels)` as an EXIF orientation from 1 to 8 specifies."""
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    return pixels[::-1] if orientation in (3, 4, 7, 8) else pixels


def _decode_image(path: Path) -> tuple[Image.Image | np.ndarray, ImageHeader]:
    """Return a Pillow image if it has 8 bits and a standard mode, and otherwise `(height, width, channels)`."""
    with _open_image(path) as (header, decoder, file):
        if decoder == "pillow":
            image = ImageOps.exif_transpose(file)
            return (image if header.white == 255 else np.atleast_3d(np.asarray(image))), header
        if decoder == "imagecodecs":
            import imagecodecs

            pixels = imagecodecs.png_decode(path.read_bytes())
            orientation = file.getexif().get(ExifTags.Base.Orientation, 1)
        else:
            pixels = np.moveaxis(file.asarray(), [file.axes.index("Y"), file.axes.index("X")], [0, 1])
            orientation = file.keyframe.tags.valueof("Orientation", 1)
    pixels = _apply_orientation(np.atleast_3d(pixels), orientation)
    if header.white == 255 and header.channel_count in (1, 3):
        return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), header
    return pixels, header


def _compute_foreground_level(image: Image.Image | np.ndarray, header: ImageHeader) -> float | None:
    """Return the mean gray level, from 0 to 1, of the visible pixels. It is `None` if all or none are visible."""
    if isinstance(image, np.ndarray):
        is_visible = image[..., -1] > 0
        is_mixed = is_visible.any() and image[..., -1].min() < header.white
        return float(image[is_visible][:, :-1].mean()) / header.white if is_mixed else None
    image = image.convert("RGBA")
    alpha = image.getchannel("A")
    min_alpha, max_alpha = alpha.getextrema()
    return ImageStat.Stat(image.convert("L"), alpha).mean[0] / 255 if max_alpha and min_alpha != 255 else None


def _select_contrasting_level(foreground_level: float | None) -> float:
    return 0.0 if foreground_level is not None and foreground_level > 127 / 255 else 1.0


def select_background(paths: Sequence[Path], headers: Sequence[ImageHeader]) -> float:
    """Return one gray level to show behind the transparent pixels of a data set, judged from a sample of it."""
    alpha_paths = [path for path, header in zip(paths, headers, strict=True) if header.has_alpha]
    step = 1 + len(alpha_paths) // _BACKGROUND_SAMPLE_SIZE
    levels = [_compute_foreground_level(*_decode_image(path)) for path in alpha_paths[::step]]
    foreground_levels = [level for level in levels if level is not None]
    if not foreground_levels:  # Later inputs may be transparent. They get the background of the training images.
        step = 1 + len(paths) // 8
        corners = [
            abs(read_image(path, header.channel_count, 1.0)[0, 0]).mean()
            for path, header in zip(paths[::step], headers[::step], strict=True)
        ]
        return float(statistics.median(corners) > 0.5)
    if min(foreground_levels) < 0.1 and max(foreground_levels) > 0.9:  # Black or white would hide some drawings.
        return 0.5
    return _select_contrasting_level(statistics.mean(foreground_levels))


def read_image(path: Path, channel_count: int, background: float | None = None) -> np.ndarray:
    """Return `(height, width, channel_count)`, divided by the image's `white`.

    Args:
        channel_count: with 2 or 4 channels, the last one of a grayscale or RGB image is alpha.
        background: the gray level behind transparent pixels. By default it is white, or black behind a light drawing.
    """
    image, header = _decode_image(path)
    is_convertible = header.channel_count in (1, 3) and channel_count in _MODES
    if not is_convertible and header.channel_count != channel_count:
        raise DataError(f"Expected an image with {channel_count} channels. Received: {header.channel_count} in {path}.")
    keeps_alpha = is_convertible and channel_count in (2, 4)
    if header.has_alpha and background is None:
        background = _select_contrasting_level(_compute_foreground_level(image, header))

    if isinstance(image, Image.Image):
        if background is not None and header.has_alpha and not keeps_alpha:
            level = round(255 * background)
            image = Image.alpha_composite(Image.new("RGBA", image.size, (level, level, level)), image.convert("RGBA"))
        return np.atleast_3d(np.asarray(image.convert(_MODES[channel_count]), np.float32) / 255)

    pixels = image.astype(np.complex64 if header.is_complex else np.float32) / header.white
    color = pixels[..., : header.channel_count]
    alpha = pixels[..., -1:] if pixels.shape[2] > header.channel_count else np.ones_like(pixels[..., :1])
    if background is not None and header.has_alpha and not keeps_alpha:
        color = color * alpha + background * (1 - alpha)
    color_count = channel_count - keeps_alpha
    if color.shape[2] != color_count:
        color = color.repeat(3, axis=2) if color_count == 3 else color @ _LUMA_WEIGHTS[:, None]
    return np.concatenate([color, alpha], axis=2) if keeps_alpha else color


def resize_image(x: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resample `(height, width, channels)` bilinearly, with antialiasing."""
    if x.shape[:2] == (height, width):
        return x
    if np.iscomplexobj(x):
        return np.asarray(resize_image(x.real, height, width) + 1j * resize_image(x.imag, height, width))
    bands = (Image.fromarray(band.astype(np.float32)) for band in np.moveaxis(x, -1, 0))
    return np.stack([np.asarray(band.resize((width, height), Image.Resampling.BILINEAR)) for band in bands], axis=-1)
