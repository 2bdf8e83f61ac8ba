"""The two printed ChArUco boards: the sheet, for the lens and the screen, and the tag, for the mirror."""

from dataclasses import dataclass

import cv2
import numpy as np

from gazed.numeric.arrays import FloatArray, GreyImage

CELLS_PER_SQUARE = 8
CELLS_PER_MARKER = 6
SHEET_SQUARE_MM = 25.0
TAG_SQUARE_MM = 18.0
PAGE_SIZE_MM = (279, 210)  # fits both A4 and Letter

MIN_CORNER_COUNT = 8
REFINEMENT_WINDOW_FRACTION = 0.2  # half-width relative to a square; a wider window would include the markers
REFINEMENT_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 40, 1e-3)


@dataclass(frozen=True)
class BoardDetection:
    points_mm: FloatArray  # (n, 3), from the board's top left corner: right, down, and into the paper
    points_px: FloatArray  # (n, 2)


@dataclass(frozen=True)
class CalibrationBoard:
    name: str
    square_counts: tuple[int, int]  # columns and rows
    square_mm: float
    first_marker_id: int

    def render_cells(self) -> GreyImage:
        """Return the pattern with one pixel per cell."""
        column_count, row_count = self.square_counts
        size_px = (column_count * CELLS_PER_SQUARE, row_count * CELLS_PER_SQUARE)
        return np.asarray(self._create_charuco_board().generateImage(size_px))

    def render_svg(self) -> str:
        """Return a printable page with the pattern at its centre."""
        width_mm, height_mm = PAGE_SIZE_MM
        left_mm = (width_mm - self.square_counts[0] * self.square_mm) / 2
        top_mm = (height_mm - self.square_counts[1] * self.square_mm) / 2
        cell_size_mm = self.square_mm / CELLS_PER_SQUARE
        path_data = "".join(f"M{x} {y}h1v1h-1z" for y, x in np.argwhere(self.render_cells() == 0))
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width_mm}mm" height="{height_mm}mm" '
            f'viewBox="0 0 {width_mm} {height_mm}">'
            f'<rect width="{width_mm}" height="{height_mm}" fill="white"/>'
            f'<path transform="translate({left_mm} {top_mm}) scale({cell_size_mm})" d="{path_data}"/>'
            f'<text x="{left_mm}" y="{top_mm - 6}" font-size="4" font-family="sans-serif">'
            f"Top left. gazed {self.name}: print at 100%, for squares of {self.square_mm:g} mm.</text></svg>\n"
        )

    def detect_corners(self, image: GreyImage, mirrored: bool = False) -> BoardDetection | None:
        """Return the corners detected in `image`, or None if too few are visible.

        With `mirrored`, detect the board's reflection.
        """
        oriented_image = np.ascontiguousarray(image[:, ::-1]) if mirrored else image
        charuco_board = self._create_charuco_board()
        corners_px, corner_ids, _, _ = cv2.aruco.CharucoDetector(charuco_board).detectBoard(oriented_image)
        if (
            corner_ids is None
            or len(corner_ids) < MIN_CORNER_COUNT
            or charuco_board.checkCharucoCornersCollinear(corner_ids)
        ):
            return None
        points_mm = np.asarray(charuco_board.getChessboardCorners(), float)[corner_ids.ravel().astype(int)]
        corners_px = np.asarray(corners_px, np.float32).reshape(-1, 2)
        square_size_px = self.square_mm * corners_px.std(axis=0).sum() / points_mm.std(axis=0).sum()
        half_width_px = max(2, round(REFINEMENT_WINDOW_FRACTION * square_size_px))
        window_half_size_px = (half_width_px, half_width_px)
        points_px = cv2.cornerSubPix(
            oriented_image, corners_px, window_half_size_px, (-1, -1), REFINEMENT_CRITERIA
        ).astype(float)
        if mirrored:
            points_px[:, 0] = image.shape[1] - 1 - points_px[:, 0]
        return BoardDetection(points_mm, points_px)

    def _create_charuco_board(self) -> cv2.aruco.CharucoBoard:
        marker_ids = self.first_marker_id + np.arange(self.square_counts[0] * self.square_counts[1] // 2)
        marker_size_mm = self.square_mm * CELLS_PER_MARKER / CELLS_PER_SQUARE
        aruco_dictionary = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_100)
        return cv2.aruco.CharucoBoard(self.square_counts, self.square_mm, marker_size_mm, aruco_dictionary, marker_ids)


def make_boards(sheet_square_mm: float = SHEET_SQUARE_MM) -> tuple[CalibrationBoard, CalibrationBoard]:
    """Return the sheet and the tag. `sheet_square_mm` is the size as printed; the tag is assumed to scale with it."""
    tag_square_mm = TAG_SQUARE_MM * sheet_square_mm / SHEET_SQUARE_MM
    return (
        CalibrationBoard("sheet", (10, 7), sheet_square_mm, first_marker_id=0),
        CalibrationBoard("tag", (8, 4), tag_square_mm, first_marker_id=50),
    )
