"""3-vector arithmetic for compiled code. Results are tuples, which need no heap allocation."""

import math

from gazed.numeric.angles import Vector
from gazed.numeric.arrays import FloatArray
from gazed.numeric.jit import jit_compile

VectorLike = Vector | FloatArray


@jit_compile
def add_vectors(a: VectorLike, b: VectorLike) -> Vector:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@jit_compile
def subtract_vectors(a: VectorLike, b: VectorLike) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@jit_compile
def scale_vector(vector: VectorLike, factor: float) -> Vector:
    return vector[0] * factor, vector[1] * factor, vector[2] * factor


@jit_compile
def add_scaled(base_vector: VectorLike, vector: VectorLike, factor: float) -> Vector:
    """Return `base_vector + factor * vector`."""
    return base_vector[0] + vector[0] * factor, base_vector[1] + vector[1] * factor, base_vector[2] + vector[2] * factor


@jit_compile
def dot(a: VectorLike, b: VectorLike) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@jit_compile
def cross(a: VectorLike, b: VectorLike) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@jit_compile
def norm(vector: VectorLike) -> float:
    return math.sqrt(dot(vector, vector))


@jit_compile
def normalize_vector(vector: VectorLike) -> Vector:
    return scale_vector(vector, 1.0 / norm(vector))


@jit_compile
def get_row(matrix: FloatArray, index: int) -> Vector:
    return matrix[index, 0], matrix[index, 1], matrix[index, 2]


@jit_compile
def multiply_matrix_vector(matrix: FloatArray, vector: VectorLike) -> Vector:
    """Return the product of a 3x3 `matrix` and `vector`."""
    return dot(get_row(matrix, 0), vector), dot(get_row(matrix, 1), vector), dot(get_row(matrix, 2), vector)
