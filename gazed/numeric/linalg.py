"""Linear algebra on small matrices for compiled code, in which `np.linalg` would require SciPy's LAPACK."""

from gazed.numeric.arrays import FloatArray
from gazed.numeric.jit import jit_compile


@jit_compile
def invert_in_place(matrix: FloatArray) -> None:
    """Invert a positive-definite matrix in place, by Gauss-Jordan elimination."""
    row_count = len(matrix)
    for pivot_index in range(row_count):
        reciprocal = 1 / matrix[pivot_index, pivot_index]
        matrix[pivot_index, pivot_index] = 1.0
        for column in range(row_count):
            matrix[pivot_index, column] *= reciprocal
        for row in range(row_count):
            if row != pivot_index:
                elimination_factor = matrix[row, pivot_index]
                matrix[row, pivot_index] = 0.0
                for column in range(row_count):
                    matrix[row, column] -= elimination_factor * matrix[pivot_index, column]


@jit_compile
def accumulate_product(accumulator: FloatArray, matrix: FloatArray, vector: FloatArray) -> None:
    """Add `matrix @ vector` to `accumulator` in place."""
    for row in range(len(matrix)):
        for column in range(len(vector)):
            accumulator[row] += matrix[row, column] * vector[column]
