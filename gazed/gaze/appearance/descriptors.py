"""Descriptors of a normalized eye patch: 15 block intensities, histograms of oriented gradients, the iris outline."""

import math

import cv2
import numpy as np

from gazed.numeric.arrays import FloatArray, GreyImage
from gazed.numeric.jit import jit_compile

PATCH_SIZE_PX = 48
PATCH_SIZE_MM = 32.0
PX_PER_MM = PATCH_SIZE_PX / PATCH_SIZE_MM
PATCH_CENTRE_PX = (PATCH_SIZE_PX - 1) / 2

BLOCK_ROWS, BLOCK_COLUMNS = 3, 5
BLOCK_SIZE_PX = 8

CELL_ROWS, CELL_COLUMNS = 5, 7
CELL_SIZE_PX = 6
ORIENTATION_BIN_COUNT = 8

QUADTREE_ROOT_SIZE_PX = 33  # adjacent quadrants overlap by one pixel, so no transition falls between them
VERTEX_COUNT = 12
IRIS_RADIUS_MM = 5.9
IRIS_RADIUS_TOLERANCE_MM = 2.5
THRESHOLD_SAMPLE_OFFSET_MM = 1.5  # inside and outside the limbus

INTENSITY_LENGTH = BLOCK_ROWS * BLOCK_COLUMNS
GRADIENT_LENGTH = CELL_ROWS * CELL_COLUMNS * ORIENTATION_BIN_COUNT
OUTLINE_LENGTH = 2 * VERTEX_COUNT + 3

_LOG_LOOKUP_TABLE = np.log(np.arange(256, dtype=np.float32) + 12)


def compute_log_image(patch: GreyImage) -> FloatArray:
    """Return the log intensities of `patch`, whose differences do not depend on the exposure."""
    return np.asarray(cv2.LUT(patch, _LOG_LOOKUP_TABLE), np.float32)


def compute_block_intensities(patch: GreyImage) -> FloatArray:
    """Return Rabba's 15D feature: the mean intensity of each block, relative to the mean of all blocks."""
    top_px = (PATCH_SIZE_PX - BLOCK_ROWS * BLOCK_SIZE_PX) // 2
    left_px = (PATCH_SIZE_PX - BLOCK_COLUMNS * BLOCK_SIZE_PX) // 2
    region = patch[top_px:-top_px, left_px:-left_px].astype(np.float32)
    block_intensities = np.asarray(
        cv2.resize(region, (BLOCK_COLUMNS, BLOCK_ROWS), interpolation=cv2.INTER_AREA), np.float32
    )
    return block_intensities.ravel() * (INTENSITY_LENGTH / (float(block_intensities.sum()) + 0.01))


@jit_compile
def compute_gradient_histograms(log_image: FloatArray, output_array: FloatArray) -> None:
    """Write histograms of signed gradients to `output_array`.

    Bilinear voting into four cells makes them smooth in position.
    """
    cell_histograms = np.zeros((CELL_ROWS + 2, CELL_COLUMNS + 2, ORIENTATION_BIN_COUNT), np.float32)
    top_px = (PATCH_SIZE_PX - CELL_ROWS * CELL_SIZE_PX) // 2
    left_px = (PATCH_SIZE_PX - CELL_COLUMNS * CELL_SIZE_PX) // 2
    for y in range(top_px, PATCH_SIZE_PX - top_px):
        row, row_fraction = divmod((y - top_px + 0.5) / CELL_SIZE_PX + 0.5, 1.0)
        for x in range(left_px, PATCH_SIZE_PX - left_px):
            column_position = (x - left_px + 0.5) / CELL_SIZE_PX + 0.5
            column = int(column_position)
            column_fraction = column_position - column
            gradient_x = log_image[y, x + 1] - log_image[y, x - 1]
            gradient_y = log_image[y + 1, x] - log_image[y - 1, x]
            # The gradient is decomposed into components along the nearest axis and the nearest diagonal.
            is_horizontal = abs(gradient_x) > abs(gradient_y)
            axis_bin = (0 if gradient_x > 0 else 1) if is_horizontal else (2 if gradient_y > 0 else 3)
            diagonal_bin = 4 + (gradient_x > 0) + 2 * (gradient_y > 0)
            axis_magnitude = abs(abs(gradient_x) - abs(gradient_y))
            diagonal_magnitude = math.sqrt(2) * min(abs(gradient_x), abs(gradient_y))
            for row_offset in range(2):
                for column_offset in range(2):
                    row_weight = row_fraction if row_offset else 1 - row_fraction
                    weight = row_weight * (column_fraction if column_offset else 1 - column_fraction)
                    cell_histograms[int(row) + row_offset, column + column_offset, axis_bin] += weight * axis_magnitude
                    cell_histograms[int(row) + row_offset, column + column_offset, diagonal_bin] += (
                        weight * diagonal_magnitude
                    )
    histogram_sum = 1e-3
    for index in range(GRADIENT_LENGTH):
        cell_index = index // ORIENTATION_BIN_COUNT
        output_array[index] = cell_histograms[
            1 + cell_index // CELL_COLUMNS, 1 + cell_index % CELL_COLUMNS, index % ORIENTATION_BIN_COUNT
        ]
        histogram_sum += output_array[index]
    for index in range(GRADIENT_LENGTH):
        output_array[index] = math.sqrt(output_array[index] * GRADIENT_LENGTH / histogram_sum)


@jit_compile
def compute_iris_outline(log_image: FloatArray, initial_x: float, initial_y: float, output_array: FloatArray) -> None:
    """Write the quadtree descriptor to `output_array`: the iris polygon, its centre and its radius, in mm from the
    patch centre.

    The square around the initial iris centre is thresholded. Quadrants with both dark and light pixels are split
    recursively, and the mixed leaves are the transitions. Those near the limbus vote by their outward gradient.
    """
    max_offset = PATCH_SIZE_PX - QUADTREE_ROOT_SIZE_PX
    left_px = int(min(max(initial_x - QUADTREE_ROOT_SIZE_PX / 2 + 1, 0), max_offset))
    top_px = int(min(max(initial_y - QUADTREE_ROOT_SIZE_PX / 2 + 1, 0), max_offset))
    integral_image = _integrate_dark_pixels(
        log_image, left_px, top_px, _estimate_iris_threshold(log_image, initial_x, initial_y)
    )
    sector_sums = np.zeros((VERTEX_COUNT, 3))  # the weighted sums of x and y, and the sum of the weights
    stack = np.zeros((QUADTREE_ROOT_SIZE_PX, 3), np.int64)  # the left, top and size of each pending quadrant
    stack[0, 2] = QUADTREE_ROOT_SIZE_PX
    stack_size = 1
    while stack_size:
        stack_size -= 1
        x, y, size_px = stack[stack_size, 0], stack[stack_size, 1], stack[stack_size, 2]
        dark_count = (
            integral_image[y + size_px, x + size_px]
            - integral_image[y, x + size_px]
            - integral_image[y + size_px, x]
            + integral_image[y, x]
        )
        if not 0 < dark_count < size_px * size_px:
            continue
        if size_px > 2:
            for child_index in range(4):
                stack[stack_size, 0] = x + child_index % 2 * (size_px // 2)
                stack[stack_size, 1] = y + child_index // 2 * (size_px // 2)
                stack[stack_size, 2] = size_px // 2 + 1
                stack_size += 1
            continue
        x, y = left_px + x, top_px + y
        offset_x, offset_y = x + 0.5 - initial_x, y + 0.5 - initial_y
        diagonal_gradient = log_image[y + 1, x + 1] - log_image[y, x]  # the Roberts cross operator
        antidiagonal_gradient = log_image[y, x + 1] - log_image[y + 1, x]
        radial_gradient = (diagonal_gradient + antidiagonal_gradient) * offset_x + (
            diagonal_gradient - antidiagonal_gradient
        ) * offset_y
        max_radius_px = (IRIS_RADIUS_MM + IRIS_RADIUS_TOLERANCE_MM) * PX_PER_MM
        if radial_gradient > 0 and math.hypot(offset_x, offset_y) < max_radius_px:
            sector_index = int((math.atan2(offset_y, offset_x) / (2 * math.pi) + 1) * VERTEX_COUNT + 0.5) % VERTEX_COUNT
            sector_sums[sector_index, 0] += radial_gradient * offset_x
            sector_sums[sector_index, 1] += radial_gradient * offset_y
            sector_sums[sector_index, 2] += radial_gradient
    _write_polygon(
        sector_sums, (initial_x - PATCH_CENTRE_PX) / PX_PER_MM, (initial_y - PATCH_CENTRE_PX) / PX_PER_MM, output_array
    )


@jit_compile
def _estimate_iris_threshold(log_image: FloatArray, x: float, y: float) -> float:
    """Return the mean of samples that alternate between the inside and the outside of the expected limbus."""
    log_intensity_sum = 0.0
    for index in range(2 * VERTEX_COUNT):
        offset_mm = THRESHOLD_SAMPLE_OFFSET_MM if index % 2 else -THRESHOLD_SAMPLE_OFFSET_MM
        radius_px = (IRIS_RADIUS_MM + offset_mm) * PX_PER_MM
        angle_rad = math.pi * index / VERTEX_COUNT
        row, column = int(y + radius_px * math.sin(angle_rad) + 0.5), int(x + radius_px * math.cos(angle_rad) + 0.5)
        log_intensity_sum += log_image[min(max(row, 0), PATCH_SIZE_PX - 1), min(max(column, 0), PATCH_SIZE_PX - 1)]
    return log_intensity_sum / (2 * VERTEX_COUNT)


@jit_compile
def _integrate_dark_pixels(log_image: FloatArray, left_px: int, top_px: int, threshold: float) -> FloatArray:
    """Return the integral image of the pixels below `threshold` in the quadtree's root square."""
    integral_image = np.zeros((QUADTREE_ROOT_SIZE_PX + 1, QUADTREE_ROOT_SIZE_PX + 1), np.float32)
    for y in range(QUADTREE_ROOT_SIZE_PX):
        row_sum = 0
        for x in range(QUADTREE_ROOT_SIZE_PX):
            row_sum += log_image[top_px + y, left_px + x] < threshold
            integral_image[y + 1, x + 1] = integral_image[y, x + 1] + row_sum
    return integral_image


@jit_compile
def _write_polygon(sector_sums: FloatArray, x_mm: float, y_mm: float, output_array: FloatArray) -> None:
    """Write each sector's centroid as a vertex. A sector without transitions uses the nominal iris radius."""
    sum_x = sum_y = sum_radius = 0.0
    for vertex_index in range(VERTEX_COUNT):
        angle_rad = 2 * math.pi * vertex_index / VERTEX_COUNT
        x, y = IRIS_RADIUS_MM * math.cos(angle_rad), IRIS_RADIUS_MM * math.sin(angle_rad)
        weight = sector_sums[vertex_index, 2] * PX_PER_MM
        if weight > 0:
            x, y = sector_sums[vertex_index, 0] / weight, sector_sums[vertex_index, 1] / weight
        output_array[2 * vertex_index], output_array[2 * vertex_index + 1] = x_mm + x, y_mm + y
        sum_x += x
        sum_y += y
        sum_radius += math.hypot(x, y)
    output_array[OUTLINE_LENGTH - 3], output_array[OUTLINE_LENGTH - 2] = (
        x_mm + sum_x / VERTEX_COUNT,
        y_mm + sum_y / VERTEX_COUNT,
    )
    output_array[OUTLINE_LENGTH - 1] = sum_radius / VERTEX_COUNT
