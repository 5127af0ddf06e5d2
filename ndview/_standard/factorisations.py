"""A thin layer on NumPy's LAPACK."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core.handle import Tensor, dtype_of
from .._dispatch.conversion import as_operand, is_tensor
from .._dtypes import HALVES, REALS, float32, promoted, require_dtype
from .._errors import Error, ShapeError
from .._ops.snapshots import snapshot
from .._typing import of_one
from .._view.creation import asarray
from .composing import compose


class LinAlgError(Error, np.linalg.LinAlgError):
    """A matrix is singular or not positive definite, or an iteration did not converge.

    >>> nd.linalg.inv(nd.zeros((2, 2)))
    Traceback (most recent call last):
    ndview.linalg.LinAlgError: inv: Singular matrix
    """


def _by_numpy(op: str, *tensors: Tensor, **options: Any) -> Any:
    """LAPACK has no half types, so those go through float32."""
    operands = [as_operand(x) for x in tensors]
    dtype = promoted(op, map(dtype_of, operands))
    require_dtype(op, dtype, REALS)

    def body(*views: Any) -> Any:
        def as_result(array: Any) -> Any:
            rounds = dtype in HALVES and array.dtype == float32
            return asarray(np.asarray(array), dtype if rounds else None, device=views[0].device)

        arrays = [snapshot(op, x, float32 if x.dtype in HALVES else None) for x in views]
        named = {k: snapshot(op, as_operand(x)) if is_tensor(x) else x for k, x in options.items()}
        try:
            found = getattr(np.linalg, op)(*arrays, **named)
        except ValueError as error:  # which NumPy's LinAlgError is too, for a wrong shape as well
            is_of_shape = "dimension" in str(error) or "square" in str(error)
            raise (ShapeError if is_of_shape else LinAlgError)(f"{op}: {error}") from None
        return found._make(map(as_result, found)) if hasattr(found, "_make") else as_result(found)

    return compose(op, body, *operands)


@of_one
def cholesky(x: Tensor, *, upper: bool = False) -> Any:
    """The lower triangular L for which `L @ L.mT` is x, or with `upper` its transpose.

    >>> nd.linalg.cholesky(nd.asarray([[4.0, 2.0], [2.0, 2.0]])).tolist()
    [[2.0, 0.0], [1.0, 1.0]]
    """
    return _by_numpy("cholesky", x, upper=upper)


@of_one
def det(x: Tensor) -> Any:
    """The determinant.

    >>> nd.linalg.det(nd.eye(3) * 2).item()
    8.0
    """
    return _by_numpy("det", x)


def slogdet(x: Tensor) -> Any:
    """The determinant's `sign`, and the logarithm of its size, `logabsdet`.

    >>> nd.linalg.slogdet(-nd.eye(3)).sign.item()
    -1.0
    """
    return _by_numpy("slogdet", x)


def eigh(x: Tensor) -> Any:
    """A symmetric matrix's `eigenvalues`, ascending, and its `eigenvectors`, as columns.

    >>> nd.linalg.eigh(nd.asarray([[2.0, 1.0], [1.0, 2.0]])).eigenvalues.tolist()
    [1.0, 3.0]
    """
    return _by_numpy("eigh", x)


@of_one
def eigvalsh(x: Tensor) -> Any:
    """Only the eigenvalues of a symmetric matrix.

    >>> nd.linalg.eigvalsh(nd.asarray([[2.0, 1.0], [1.0, 2.0]])).tolist()
    [1.0, 3.0]
    """
    return _by_numpy("eigvalsh", x)


def eig(x: Tensor) -> Any:
    """Any square matrix's `eigenvalues` and `eigenvectors`. As in NumPy, they may be complex.

    >>> nd.imag(nd.linalg.eig(nd.asarray([[0.0, -1.0], [1.0, 0.0]])).eigenvalues).tolist()
    [1.0, -1.0]
    """
    return _by_numpy("eig", x)


@of_one
def eigvals(x: Tensor) -> Any:
    """Only the eigenvalues of any square matrix.

    >>> nd.real(nd.linalg.eigvals(nd.asarray([[2.0, 1.0], [0.0, 3.0]]))).tolist()
    [2.0, 3.0]
    """
    return _by_numpy("eigvals", x)


@of_one
def inv(x: Tensor) -> Any:
    """The inverse.

    >>> nd.linalg.inv(nd.eye(2) * 2).tolist()
    [[0.5, 0.0], [0.0, 0.5]]
    """
    return _by_numpy("inv", x)


@of_one
def pinv(x: Tensor, *, rtol: Any = None) -> Any:
    """The pseudo-inverse. Singular values below `rtol` times the greatest count as 0.

    >>> nd.linalg.pinv(nd.asarray([[2.0, 0.0]])).tolist()
    [[0.5], [0.0]]
    """
    return _by_numpy("pinv", x, rtol=rtol)


@of_one
def matrix_rank(x: Tensor, *, rtol: Any = None) -> Any:
    """How many singular values are above `rtol` times the greatest.

    >>> nd.linalg.matrix_rank(nd.ones((3, 3))).item()
    1
    """
    return _by_numpy("matrix_rank", x, rtol=rtol)


def qr(x: Tensor, *, mode: str = "reduced") -> Any:
    """An orthonormal `Q` and an upper triangular `R`. With `mode="complete"`, Q is square.

    >>> [factor.shape for factor in nd.linalg.qr(nd.ones((5, 2)))]
    [(5, 2), (2, 2)]
    """
    return _by_numpy("qr", x, mode=mode)


def solve(a: Tensor, b: Tensor, /) -> Any:
    """The x for which `a @ x` is b, which is a vector or a stack of matrices.

    >>> nd.linalg.solve(nd.eye(2) * 2, nd.ones(2)).tolist()
    [0.5, 0.5]
    """
    return _by_numpy("solve", a, b)


def svd(x: Tensor, *, full_matrices: bool = True) -> Any:
    """`U`, the singular values `S` in descending order, and `Vh`.

    >>> [factor.shape for factor in nd.linalg.svd(nd.ones((5, 2)), full_matrices=False)]
    [(5, 2), (2,), (2, 2)]
    """
    return _by_numpy("svd", x, full_matrices=full_matrices)


@of_one
def svdvals(x: Tensor) -> Any:
    """Only the singular values.

    >>> nd.linalg.svdvals(nd.asarray([[0.0, 3.0], [4.0, 0.0]])).tolist()
    [4.0, 3.0]
    """
    return _by_numpy("svdvals", x)
