"""Anti-aliased annotations on a colour copy of a greyscale image."""

import math
from pathlib import Path

import cv2

from gazed.fileio.atomic_write import write_atomically
from gazed.numeric.arrays import GreyImage

Colour = tuple[int, int, int]  # blue, green, red

DEFAULT_MIN_SIDE_PX = 800
SUBPIXEL_BITS = 4
GREEN = (0, 255, 0)
RED = (0, 0, 255)
YELLOW = (0, 255, 255)
BLUE = (255, 160, 0)


class ImageOverlay:
    """Draws on `image`, a BGR copy of the source image. Coordinates are in source pixels.

    The copy is upscaled by the integer factor `zoom` until its longer side reaches `min_side_px`, so that the
    annotations occlude little of a small image.
    """

    def __init__(self, image: GreyImage, min_side_px: int = DEFAULT_MIN_SIDE_PX) -> None:
        self.zoom = max(1, math.ceil(min_side_px / max(image.shape)))
        upscaled_image = cv2.resize(image, None, fx=self.zoom, fy=self.zoom, interpolation=cv2.INTER_NEAREST)
        self.image = cv2.cvtColor(upscaled_image, cv2.COLOR_GRAY2BGR)

    def draw_point(self, x: float, y: float, radius_px: float, colour: Colour) -> None:
        """Draw a filled circle. `radius_px` is in output pixels, so it does not depend on `zoom`."""
        radius = round(radius_px * 2**SUBPIXEL_BITS)
        cv2.circle(self.image, self._convert_point(x, y), radius, colour, cv2.FILLED, cv2.LINE_AA, SUBPIXEL_BITS)

    def draw_line(self, start: tuple[float, float], end_point: tuple[float, float], colour: Colour) -> None:
        endpoints = self._convert_point(*start), self._convert_point(*end_point)
        cv2.line(self.image, *endpoints, colour, 2, cv2.LINE_AA, SUBPIXEL_BITS)

    def draw_ellipse(
        self, x: float, y: float, major_px: float, minor_px: float, angle_deg: float, colour: Colour
    ) -> None:
        """Draw the outline of an ellipse with the full axis lengths `major_px` and `minor_px`."""
        radii = self._convert_length(major_px / 2), self._convert_length(minor_px / 2)
        centre = self._convert_point(x, y)
        cv2.ellipse(self.image, centre, radii, angle_deg, 0, 360, colour, 1, cv2.LINE_AA, SUBPIXEL_BITS)

    def draw_caption(self, text: str) -> None:
        cv2.putText(self.image, text, (8, 28), cv2.FONT_HERSHEY_SIMPLEX, 0.8, YELLOW, 1, cv2.LINE_AA)

    def save_png(self, path: Path) -> None:
        # An upscaled image has repeated rows, which the Up filter compresses twice as fast as the default filter.
        _, png_buffer = cv2.imencode(".png", self.image, [cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_UP])
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(png_buffer.tobytes())

    def _convert_point(self, x: float, y: float) -> tuple[int, int]:
        centre_offset_px = 0.5 - 0.5 / self.zoom
        return self._convert_length(x + centre_offset_px), self._convert_length(y + centre_offset_px)

    def _convert_length(self, length_px: float) -> int:
        """Convert source pixels to OpenCV's fixed-point output pixels."""
        return round(length_px * self.zoom * 2**SUBPIXEL_BITS)
