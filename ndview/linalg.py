"""The linear algebra of the Array API standard. Each function takes stacks of matrices.

Products and norms run ndview's kernels. Factorisations run NumPy's LAPACK on the CPU, so their last
bits may differ between machines and thread counts, and they cannot be compiled.
"""

from ._ops.einsum import tensordot, vecdot
from ._ops.matmul import matmul
from ._standard.factorisations import (
    LinAlgError,
    cholesky,
    det,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    inv,
    matrix_rank,
    pinv,
    qr,
    slogdet,
    solve,
    svd,
    svdvals,
)
from ._standard.linear_algebra import cross, diagonal, matrix_norm, matrix_power, trace, vector_norm
from ._standard.matrices import matrix_transpose, outer

__all__ = [
    "LinAlgError",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
