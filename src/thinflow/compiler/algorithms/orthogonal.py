"""QR, symmetric eigenvalues and singular values of small matrices, one matrix to a unit of work.

Each is computed in float64, on the stack, with its columns contiguous. Householder's reflections
leave one or two diagonals, and plane rotations chase the second one away.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from thinflow.compiler import prim
from thinflow.compiler.algorithms.operations import (
    add_scaled,
    epsilon_of,
    exchange,
    inner_product,
    local_array,
    matrix_at,
    rotate,
    row_at,
    square_root,
)
from thinflow.compiler.extents import Dim, least
from thinflow.compiler.ir import NotLowerable, Value
from thinflow.compiler.native import Floats, native
from thinflow.compiler.native.operations import bits_of_float, float_from_bits

# Four matrices of this many elements fit a thread's stack, which has 512 KB on some systems. At
# about twice this shorter side LAPACK's blocked methods are faster anyway.
_ORDER, _ROOM = 96, 96 * 96
_EPSILON = 2.0**-52
# Numbers between these can be squared, and `_RESCALE` brings any other between them.
_TINY, _HUGE, _RESCALE = 1e-140, 1e140, 2.0**600
# Two or three sweeps for each value are usual.
_PATIENT_SWEEPS, _MOST_SWEEPS = 10, 100


def serves(rows: Dim, columns: Dim, full: bool = False) -> bool:
    """Whether matrices of this shape are small enough. `full` asks for square factors."""
    if not (0 < least(rows, columns) <= _ORDER and rows * columns <= _ROOM):
        return False
    return not full or bool(rows * rows <= _ROOM and columns * columns <= _ROOM)


def _scale(x: Floats, factor: float) -> None:
    for at in range(len(x)):
        x[at] *= factor


def _copy(target: Floats, source: Floats, factor: float) -> None:
    for at in range(len(target)):
        target[at] = source[at] * factor


def _copy_turned(target: Floats, source: Floats, rows: int, columns: int, factor: float) -> None:
    """The source has these rows and columns."""
    for i in range(rows):
        for j in range(columns):
            target[j * rows + i] = source[i * columns + j] * factor


def _normalize(matrix: Floats) -> float:
    """Divides by a power of two near the largest element, and gives it.

    A matrix that is not finite becomes zero, and gives NaN.
    """
    largest, finite = 2.0**-1000, True
    for element in matrix:
        largest = abs(element) if abs(element) > largest else largest
        finite &= abs(element) < math.inf
    scale = float_from_bits(bits_of_float(min(largest, 2.0**1000)) >> 52 << 52)
    inverse = 1 / scale
    for at in range(len(matrix)):
        matrix[at] = matrix[at] * inverse if finite else 0.0
    return scale if finite else math.nan


def _reflector(x: Floats) -> tuple[float, float]:
    """Replaces `x` with the normal of the mirror that clears all but its first element.

    It gives what that element becomes, with LAPACK's sign, and the weight for `_reflect`.
    """
    scale, tail = 1.0, inner_product(x[1:], x[1:])
    total = x[0] * x[0] + tail
    if total < _TINY * _TINY or total > _HUGE * _HUGE:
        scale = _RESCALE if total < 1 else 1 / _RESCALE
        _scale(x, scale)
        tail = inner_product(x[1:], x[1:])
    head, weight = x[0], 0.0
    if tail != 0.0:
        norm = square_root(head * head + tail)
        image = -norm if head >= 0 else norm
        _scale(x, 1 / (head - image))
        head, weight = image, (image - head) / image
    x[0] = 1.0
    return head if scale == 1.0 else head / scale, weight


def _reflect(x: Floats, normal: Floats, weight: float) -> None:
    if weight != 0.0:
        add_scaled(x, normal, -weight * inner_product(normal, x))


def _clear_column(columns: Floats, k: int, count: int, length: int) -> tuple[float, float]:
    """Reflects the columns from `k` on, so that column `k` ends at the diagonal."""
    normal = row_at(columns, k, length)[k:]
    head, weight = _reflector(normal)
    for j in range(k + 1, count):
        _reflect(row_at(columns, j, length)[k:], normal, weight)
    return head, weight


def _expand(
    basis: Floats, count: int, length: int, normals: Floats, weights: Floats, offset: int
) -> None:
    """The first columns of the product of the reflections. Normal `k` starts at `k + offset`."""
    for j in range(count):
        column = row_at(basis, j, length)
        for i in range(length):
            column[i] = 1.0 if i == j else 0.0
        for k in range(min(j - offset, len(weights) - 1), -1, -1):
            _reflect(column[k + offset :], row_at(normals, k, length)[k + offset :], weights[k])


def _rotation(x: float, y: float) -> tuple[float, float, float]:
    """The cosine and the sine that turn `(x, y)` onto the first axis, and its length."""
    length = square_root(x * x + y * y)
    if length > _TINY:
        return x / length, y / length, length
    x, y = x * _RESCALE, y * _RESCALE
    length = square_root(x * x + y * y)
    return (x / length, y / length, length / _RESCALE) if length else (1.0, 0.0, 0.0)


def _rotate_pair(vectors: Floats, k: int, length: int, cosine: float, sine: float) -> None:
    if length:
        rotate(row_at(vectors, k, length), row_at(vectors, k + 1, length), cosine, sine)


def _unfinished(
    main: Floats, beside: Floats, end: int, sweeps: int, precision: float
) -> tuple[int, int]:
    """The first and last row of the last block up to `end` that is not diagonal yet, or zeros."""
    floor = _TINY if sweeps < _PATIENT_SWEEPS * len(main) else 8 * _EPSILON
    start = end
    while start > 0:
        if abs(beside[start - 1]) <= precision * (abs(main[start - 1]) + abs(main[start])) + floor:
            beside[start - 1] = 0.0
            if start < end:
                break
            end -= 1
        start -= 1
    return start, end


def _least_from(values: Floats, start: int, sign: int) -> int:
    """Moves the least of `sign * values[start:]` to `start`, and gives the place where it was."""
    best = start
    for at in range(start + 1, len(values)):
        best = at if sign * values[at] < sign * values[best] else best
    values[start], values[best] = values[best], values[start]
    return best


def _qr(
    number: int, matrices: Floats, qs: Floats, rs: Floats, rows: int, columns: int, full: bool
) -> None:
    work, basis = local_array(_ROOM, np.float64), local_array(_ROOM, np.float64)
    count = min(rows, columns)
    heads, weights = local_array(_ORDER, np.float64), local_array(_ORDER, np.float64)[:count]
    _copy_turned(work, matrix_at(matrices, number, rows, columns), rows, columns, 1.0)
    for k in range(count):
        heads[k], weights[k] = _clear_column(work, k, columns, rows)
    inner = rows if full else count
    r = matrix_at(rs, number, inner, columns)
    for i in range(inner):
        for j in range(columns):
            r[i * columns + j] = work[j * rows + i] if i < j else heads[i] if i == j else 0.0
    _expand(basis, inner, rows, work, weights, 0)
    _copy_turned(matrix_at(qs, number, rows, inner), basis, inner, rows, 1.0)


def _to_three_diagonals(work: Floats, main: Floats, beside: Floats, weights: Floats) -> None:
    """Reflects a symmetric matrix from both sides. The normals stay in its rows."""
    n, room = len(main), local_array(_ORDER, np.float64)
    for k in range(n - 1):
        normal, image = row_at(work, k, n)[k + 1 :], room[: n - k - 1]
        beside[k], weights[k] = _reflector(normal)
        for i in range(len(image)):
            image[i] = weights[k] * inner_product(row_at(work, k + 1 + i, n)[k + 1 :], normal)
        add_scaled(image, normal, -0.5 * weights[k] * inner_product(image, normal))
        for i in range(len(image)):
            row = row_at(work, k + 1 + i, n)[k + 1 :]
            add_scaled(row, normal, -image[i])
            add_scaled(row, image, -normal[i])
    for k in range(n):
        main[k] = work[k * n + k]


def _symmetric_sweep(
    main: Floats, beside: Floats, start: int, end: int, basis: Floats, length: int
) -> None:
    """One implicit QR step, with Wilkinson's shift."""
    gap, square = (main[end - 1] - main[end]) / 2, beside[end - 1] * beside[end - 1]
    root = square_root(gap * gap + square)
    shift = main[end] - square / (gap + root if gap >= 0 else gap - root)
    x, bulge = main[start] - shift, beside[start]
    for k in range(start, end):
        c, s, size = _rotation(x, bulge)
        if k > start:
            beside[k - 1] = size
        mixed = s * (main[k + 1] - main[k]) + 2 * c * beside[k]
        main[k], main[k + 1] = main[k] + s * mixed, main[k + 1] - s * mixed
        x = beside[k] = c * mixed - beside[k]
        if k + 1 < end:
            bulge, beside[k + 1] = s * beside[k + 1], c * beside[k + 1]
        _rotate_pair(basis, k, length, c, s)


def _eigh(
    number: int, matrices: Floats, values: Floats, vectors: Floats, n: int, wanted: bool
) -> None:
    work, basis = local_array(_ROOM, np.float64)[: n * n], local_array(_ROOM, np.float64)
    main, beside = local_array(_ORDER, np.float64)[:n], local_array(_ORDER, np.float64)
    weights, given = local_array(_ORDER, np.float64)[: n - 1], matrix_at(matrices, number, n, n)
    for i in range(n):
        for j in range(i + 1):
            work[i * n + j] = work[j * n + i] = given[i * n + j]
    scale, length = _normalize(work), n if wanted else 0
    _to_three_diagonals(work, main, beside, weights)
    _expand(basis, length, length, work, weights, 1)
    # Each sweep may flip the vectors' signs, so it takes as many of them as TensorFlow does.
    end, precision = n - 1, epsilon_of(matrices)
    for sweeps in range(_MOST_SWEEPS * n):
        start, end = _unfinished(main, beside, end, sweeps, precision)
        if not end:
            break
        _symmetric_sweep(main, beside, start, end, basis, length)
    for k in range(n):
        exchange(row_at(basis, k, length), row_at(basis, _least_from(main, k, 1), length))
    scale = math.nan if end else scale
    _copy(row_at(values, number, n), main, scale)
    _copy_turned(matrix_at(vectors, number, length, length), basis, length, length, scale / scale)


def _to_two_diagonals(
    work: Floats, main: Floats, beside: Floats, normals: Floats, weights: Floats, room: Floats
) -> None:
    """The left normals stay in `work`. `weights` gets theirs, and then those of the right ones."""
    n, length = len(main), len(work) // len(main)
    for k in range(n):
        main[k], weights[k] = _clear_column(work, k, n, length)
        if k + 1 == n:
            break
        normal, image = row_at(normals, k, n), room[: length - k - 1]
        for j in range(k + 1, n):
            normal[j] = work[j * length + k]
        beside[k], weights[n + k] = _reflector(normal[k + 1 :])
        _copy(image, row_at(work, k + 1, length)[k + 1 :], 1.0)
        for j in range(k + 2, n):
            add_scaled(image, row_at(work, j, length)[k + 1 :], normal[j])
        for j in range(k + 1, n):
            add_scaled(row_at(work, j, length)[k + 1 :], image, -weights[n + k] * normal[j])


Sides = tuple[Floats, int, Floats, int]
"""The left singular vectors and their length, and the right ones and theirs."""


def _shifted_sweep(main: Floats, beside: Floats, start: int, end: int, sides: Sides) -> None:
    """Golub and Kahan's step. The shift is the smaller singular value of the last two rows."""
    a, b, square = abs(main[end - 1]), abs(main[end]), beside[end - 1] * beside[end - 1]
    twice = square_root((a + b) * (a + b) + square) + square_root((a - b) * (a - b) + square)
    shift, first = 2 * a * b / twice, main[start]
    x, bulge = (first - shift) * (first + shift) / first, beside[start]
    for k in range(start, end):
        c, s, size = _rotation(x, bulge)
        if k > start:
            beside[k - 1] = size
        _rotate_pair(sides[2], k, sides[3], c, s)
        x, above = c * main[k] + s * beside[k], c * beside[k] - s * main[k]
        bulge, below = s * main[k + 1], c * main[k + 1]
        c, s, main[k] = _rotation(x, bulge)
        _rotate_pair(sides[0], k, sides[1], c, s)
        x, main[k + 1] = c * above + s * below, c * below - s * above
        if k + 1 < end:
            bulge, beside[k + 1] = s * beside[k + 1], c * beside[k + 1]
    beside[end - 1] = x


def _unshifted_sweep(main: Floats, beside: Floats, start: int, end: int, sides: Sides) -> None:
    """Demmel and Kahan's step, which subtracts nothing and so copes with tiny values and zeros."""
    c, left_c, left_s = 1.0, 1.0, 0.0
    for k in range(start, end):
        c, s, size = _rotation(main[k] * c, beside[k])
        if k > start:
            beside[k - 1] = left_s * size
        left_c, left_s, main[k] = _rotation(left_c * size, main[k + 1] * s)
        _rotate_pair(sides[2], k, sides[3], c, s)
        _rotate_pair(sides[0], k, sides[1], left_c, left_s)
    main[end], beside[end - 1] = main[end] * c * left_c, main[end] * c * left_s


def _diagonalize(main: Floats, beside: Floats, sides: Sides) -> bool:
    """Leaves the singular values in `main`, largest first. Says whether they converged."""
    end = len(main) - 1
    for sweeps in range(_MOST_SWEEPS * len(main)):
        start, end = _unfinished(main, beside, end, sweeps, _EPSILON)
        if not end:
            break
        smallest, largest = abs(main[end]), abs(main[end])
        for k in range(start, end):
            smallest = min(smallest, abs(main[k]))
            largest = max(largest, abs(main[k]) + abs(beside[k]))
        if smallest > 1e-8 * largest:
            _shifted_sweep(main, beside, start, end, sides)
        else:
            _unshifted_sweep(main, beside, start, end, sides)
    left, long, right, short = sides
    for k in range(len(main)):
        if main[k] < 0:
            _scale(row_at(right, k, short), -1.0)
        main[k] = abs(main[k])
    for k in range(len(main)):
        best = _least_from(main, k, -1)
        exchange(row_at(left, k, long), row_at(left, best, long))
        exchange(row_at(right, k, short), row_at(right, best, short))
    return not end


def _svd(
    number: int,
    matrices: Floats,
    values: Floats,
    us: Floats,
    vs: Floats,
    rows: int,
    columns: int,
    wanted: bool,
    full: bool,
) -> None:
    """A wide matrix is decomposed as its transpose."""
    long, short = max(rows, columns), min(rows, columns)
    work, normals = local_array(_ROOM, np.float64)[: long * short], local_array(_ROOM, np.float64)
    left, right = local_array(_ROOM, np.float64), local_array(_ROOM, np.float64)
    main, beside = local_array(_ORDER, np.float64)[:short], local_array(_ORDER, np.float64)
    weights = local_array(2 * _ORDER, np.float64)[: 2 * short - 1]
    if rows >= columns:
        _copy_turned(work, matrix_at(matrices, number, rows, columns), rows, columns, 1.0)
    else:
        _copy(work, matrix_at(matrices, number, rows, columns), 1.0)
        us, vs = vs, us
    scale, count = _normalize(work), long if full else short
    _to_two_diagonals(work, main, beside, normals, weights, left)
    if wanted:
        _expand(left, count, long, work, weights[:short], 0)
        _expand(right, short, short, normals, weights[short:], 1)
    if not _diagonalize(main, beside, (left, long * wanted, right, short * wanted)):
        scale = math.nan
    _copy(row_at(values, number, short), main, scale)
    if wanted:
        _copy_turned(matrix_at(us, number, long, count), left, count, long, scale / scale)
        _copy_turned(matrix_at(vs, number, short, short), right, short, short, scale / scale)


_QR, _EIGH, _SVD = prim.Algorithm(_qr), prim.Algorithm(_eigh), prim.Algorithm(_svd)


def _launch(
    algorithm: prim.Algorithm,
    matrices: Value,
    shapes: Sequence[Sequence[Dim]],
    sizes: Sequence[Dim],
    *options: bool,
    full: bool = False,
) -> list[Value]:
    *batch, rows, columns = matrices.shape
    if not serves(rows, columns, full):
        raise NotLowerable("large matrices are left to LAPACK")
    results, count = [prim.Buffer(shape, matrices.dtype) for shape in shapes], math.prod(batch)
    cycles = count * rows * columns * (least(rows, columns) + 30) * 2
    return prim.kernel(
        algorithm, [matrices], results, units=count, cycles=cycles, sizes=sizes, options=options
    )


def qr(matrices: Value, full: bool) -> list[Value]:
    *batch, rows, columns = matrices.shape
    inner = rows if full else least(rows, columns)
    shapes = [*batch, rows, inner], [*batch, inner, columns]
    return _launch(_QR, matrices, shapes, (rows, columns), full, full=full)


def eigh(matrices: Value, wanted: bool) -> list[Value]:
    """The rising eigenvalues of each lower triangle, and the vectors or else an empty array."""
    shapes = matrices.shape[:-1], matrices.shape if wanted else [0]
    return _launch(_EIGH, matrices, shapes, matrices.shape[-1:], wanted)


def _svd_shapes(shape: Sequence[Dim], full: bool) -> list[list[Dim]]:
    batch, count = shape[:-2], least(*shape[-2:])
    return [[*batch, count], *([*batch, n, n if full else count] for n in shape[-2:])]


def svd(matrices: Value, wanted: bool, full: bool) -> list[Value]:
    """The falling singular values, and the left and right vectors or else two empty arrays."""
    values, *sides = _svd_shapes(matrices.shape, full)
    shapes: list[list[Dim]] = [values, *sides] if wanted else [values, [0], [0]]
    return _launch(_SVD, matrices, shapes, matrices.shape[-2:], wanted, full, full=full and wanted)


@native
def _eigh_each(matrices: Floats, values: Floats, vectors: Floats, n: int) -> None:
    for number in range(len(values) // n):
        _eigh(number, matrices, values, vectors, n, True)


@native
def _svd_each(
    matrices: Floats, values: Floats, us: Floats, vs: Floats, rows: int, columns: int, full: bool
) -> None:
    for number in range(len(matrices) // (rows * columns)):
        _svd(number, matrices, values, us, vs, rows, columns, True, full)


def eigh_of_arrays(matrices: np.ndarray) -> list[np.ndarray]:
    """The very bits that `eigh` gives."""
    results = [np.empty(shape, matrices.dtype) for shape in (matrices.shape[:-1], matrices.shape)]
    _eigh_each(matrices, *results, matrices.shape[-1])
    return results


def svd_of_arrays(matrices: np.ndarray, full: bool) -> list[np.ndarray]:
    """The very bits that `svd` gives."""
    shapes = _svd_shapes(matrices.shape, full)
    results = [np.empty(tuple(map(int, shape)), matrices.dtype) for shape in shapes]
    _svd_each(matrices, *results, *matrices.shape[-2:], full)
    return results
