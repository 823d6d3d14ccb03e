"""`tf.linalg`: products, norms, decompositions, solvers and linear operators."""

from thinflow.api.linalg._operator import LinearOperator, LinearOperatorAdjoint, LinearOperatorComposition, LinearOperatorFullMatrix, LinearOperatorInversion, LinearOperatorLowerTriangular
from thinflow.api.linalg._structured import LinearOperatorCirculant, LinearOperatorCirculant2D, LinearOperatorCirculant3D, LinearOperatorDiag, LinearOperatorHouseholder, LinearOperatorIdentity, LinearOperatorPermutation, LinearOperatorScaledIdentity, LinearOperatorToeplitz, LinearOperatorTridiag, LinearOperatorZeros
from thinflow.api.linalg._compound import LinearOperatorBlockDiag, LinearOperatorBlockLowerTriangular, LinearOperatorKronecker, LinearOperatorLowRankUpdate
from thinflow.api._numerics.diagonals import (
    band_part,
    diag,
    diag_part,
    eye,
    set_diag,
    tensor_diag,
    tensor_diag_part,
    trace,
    tridiagonal_matmul,
    tridiagonal_solve,
)
from thinflow.api._numerics.factors import (
    banded_triangular_solve,
    cholesky,
    cholesky_solve,
    det,
    eig,
    eigh,
    eigh_tridiagonal,
    eigvals,
    eigvalsh,
    expm,
    inv,
    logdet,
    logm,
    lstsq,
    lu,
    lu_matrix_inverse,
    lu_reconstruct,
    lu_solve,
    matrix_rank,
    pinv,
    qr,
    slogdet,
    solve,
    sqrtm,
    svd,
    triangular_solve,
)
from thinflow.api._numerics.norms import global_norm, norm, normalize
from thinflow.api._numerics.products import cross, einsum, matvec, tensordot
from thinflow.api.nn._normalization import l2_normalize
from thinflow.ops.math_functions import matmul
from thinflow.ops.matrices import adjoint, matrix_transpose

__all__ = ['LinearOperator', 'LinearOperatorAdjoint', 'LinearOperatorBlockDiag', 'LinearOperatorBlockLowerTriangular', 'LinearOperatorCirculant', 'LinearOperatorCirculant2D', 'LinearOperatorCirculant3D', 'LinearOperatorComposition', 'LinearOperatorDiag', 'LinearOperatorFullMatrix', 'LinearOperatorHouseholder', 'LinearOperatorIdentity', 'LinearOperatorInversion', 'LinearOperatorKronecker', 'LinearOperatorLowRankUpdate', 'LinearOperatorLowerTriangular', 'LinearOperatorPermutation', 'LinearOperatorScaledIdentity', 'LinearOperatorToeplitz', 'LinearOperatorTridiag', 'LinearOperatorZeros', 'adjoint', 'band_part', 'banded_triangular_solve', 'cholesky', 'cholesky_solve', 'cross', 'det', 'diag', 'diag_part', 'eig', 'eigh', 'eigh_tridiagonal', 'eigvals', 'eigvalsh', 'einsum', 'expm', 'eye', 'global_norm', 'inv', 'l2_normalize', 'logdet', 'logm', 'lstsq', 'lu', 'lu_matrix_inverse', 'lu_reconstruct', 'lu_solve', 'matmul', 'matrix_rank', 'matrix_transpose', 'matvec', 'norm', 'normalize', 'pinv', 'qr', 'set_diag', 'slogdet', 'solve', 'sqrtm', 'svd', 'tensor_diag', 'tensor_diag_part', 'tensordot', 'trace', 'triangular_solve', 'tridiagonal_matmul', 'tridiagonal_solve']
