"""The relative tolerances below which a value is rounding error. None depends on units."""

# The error of a column after a few operations or a factorization, relative to its norm.
ARITHMETIC_ROUNDING = 1e-13
# A difference below this fraction of its terms is 0 but for cancellation error.
CANCELLATION_TOLERANCE = 1e-12
# An eigenvalue below this fraction of its matrix's scale is due to an exact linear dependence.
EIGENVALUE_TOLERANCE = 1e-10
# Two results that differ by less than this are tied. It covers a sequential sum over many rows.
TIE_TOLERANCE = 1e-9
# Below this value, 1 - leverage has too few correct digits if it is computed by subtraction.
MIN_ONE_MINUS_LEVERAGE = 1e-5
