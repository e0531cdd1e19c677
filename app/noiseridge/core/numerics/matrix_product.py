"""A matrix that is kept as two factors, because applying them costs less than multiplying them."""

from dataclasses import dataclass
from functools import cached_property

from noiseridge.core.numerics.arrays import Matrix, Vector
from noiseridge.core.numerics.linalg import multiply_matrices


@dataclass(frozen=True)
class MatrixProduct:
    """The matrix `left` @ `right`, or `left` itself if `right` is None."""

    left: Matrix
    right: Matrix | None = None

    @cached_property
    def dense(self) -> Matrix:
        """The product as one array."""
        return self.left if self.right is None else multiply_matrices(self.left, self.right)

    def apply_to(self, columns: Matrix) -> Matrix:
        """Return the product @ `columns`."""
        return multiply_matrices(self.left, columns if self.right is None else self.right @ columns)

    def project_rows(self, rows: Matrix) -> Matrix:
        """Return `rows` @ the product."""
        projected = multiply_matrices(rows, self.left)
        return projected if self.right is None else projected @ self.right

    def divide_by(self, row_divisors: Vector, column_divisors: Vector) -> MatrixProduct:
        """Return the product with each element divided by its row's and its column's divisor."""
        left = self.left if (row_divisors == 1).all() else self.left / row_divisors[:, None]
        if self.right is None:
            return MatrixProduct(left / column_divisors)
        return MatrixProduct(left, self.right / column_divisors)
