"""A line through nodes' needs that a few wild nodes cannot bend.

An error is the logarithm of need over prediction: 10% off counts the same on any node, and a node that claims to be
huge pulls no harder than any other.
"""

import math
from collections.abc import Sequence
from operator import le, mul
from statistics import median

from msgspec import Struct

ROBUST_STEPS = 6
FINAL_STEPS = 2
FAR_OUT = 16
"""A node with this many times the median of a fact has no say until the others have drawn a line."""
EXACT = 0.01
WILD_DEVIATIONS = 4
LEAST_WILD = math.log(1.5)
UNKNOWN = math.log(100)
"""The error of a node about which the others say nothing."""
_DEVIATION_PER_MEDIAN = 1.4826
_TINY = 1e-9

Vector = Sequence[float]


class Line(Struct, frozen=True):
    coefficients: list[float]
    """One for each column, none negative."""
    errors: list[float]
    """Of each node, against the line through the others."""


def deviation(errors: Vector) -> float:
    """The standard deviation that the smaller half of the errors implies."""
    return _DEVIATION_PER_MEDIAN * median(map(abs, errors))


def wild_beyond(errors: Vector) -> float:
    return max(WILD_DEVIATIONS * deviation(errors), LEAST_WILD)


def fit_line(columns: Sequence[Vector], needs: Vector) -> Line:
    """Least absolute errors first, then least squares without the wild nodes. All values must be positive."""
    typical = median(needs) / len(columns)
    middles = [median(column) for column in columns]
    coefficients = [typical / middle for middle in middles]
    central = [all(map(le, row, (middle * FAR_OUT for middle in middles))) for row in zip(*columns, strict=True)]
    for step in range(ROBUST_STEPS + FINAL_STEPS):
        predicted = _predict(columns, coefficients)
        errors = [math.log(need / guess) for need, guess in zip(needs, predicted, strict=True)]
        if step < ROBUST_STEPS:
            near = max(deviation(errors) / 2, EXACT)
            weights = [near / abs(error) if abs(error) > near else 1 for error in errors]
            if step < ROBUST_STEPS / 2:
                weights = list(map(mul, weights, central))
        else:
            wild = wild_beyond(errors)
            weights = [float(abs(error) <= wild) for error in errors]
        # Gauss-Newton: near this line, the logarithm is linear in the columns over the prediction.
        scaled = [[value / guess for value, guess in zip(column, predicted, strict=True)] for column in columns]
        solution, inverse = _solve_non_negative(scaled, weights, [1 + max(error, -0.9) for error in errors])
        coefficients = solution if any(solution) else coefficients

    leverages = [0.0] * len(needs)
    for column, row in zip(scaled, inverse, strict=True):
        parts = zip(leverages, weights, column, _predict(scaled, row), strict=True)
        leverages = [leverage + weight * value * other for leverage, weight, value, other in parts]
    held_out = []
    for need, guess, leverage in zip(needs, _predict(columns, coefficients), leverages, strict=True):
        held_out.append(math.log(need / guess) / (1 - leverage) if leverage < 0.999 else UNKNOWN)
    return Line(coefficients, held_out)


def _predict(columns: Sequence[Vector], coefficients: Vector) -> list[float]:
    sums = [coefficients[0] * value for value in columns[0]]
    for coefficient, column in zip(coefficients[1:], columns[1:], strict=True):
        sums = [total + coefficient * value for total, value in zip(sums, column, strict=True)]
    return sums


def _solve_non_negative(
    columns: Sequence[Vector], weights: Vector, targets: Vector
) -> tuple[list[float], list[list[float]]]:
    """Weighted least squares, and the inverse of its normal matrix. A column that would count negatively is dropped."""
    weighted = [list(map(mul, weights, column)) for column in columns]
    normal = [[sum(map(mul, left, right)) for right in columns] for left in weighted]
    moments = [sum(map(mul, left, targets)) for left in weighted]
    used = list(range(len(columns)))
    while True:
        inverse = _invert(normal, used)
        solution = [sum(map(mul, row, moments)) for row in inverse]
        negative = [index for index in used if solution[index] < 0]
        if not negative:
            return solution, inverse
        used.remove(negative[-1])


def _invert(matrix: list[list[float]], used: list[int]) -> list[list[float]]:
    """Gauss-Jordan in place. Rows and columns that are unused, or repeat earlier ones, come out as zero."""
    rows, swept = [list(row) for row in matrix], set()
    for index in used:
        pivot = rows[index][index]
        if pivot <= _TINY * matrix[index][index]:
            continue
        swept.add(index)
        rows[index][index] = 1
        rows[index] = [value / pivot for value in rows[index]]
        for other, row in enumerate(rows):
            if other != index:
                factor, row[index] = row[index], 0
                rows[other] = [value - factor * own for value, own in zip(row, rows[index], strict=True)]
    return [[value if {i, j} <= swept else 0 for j, value in enumerate(row)] for i, row in enumerate(rows)]
