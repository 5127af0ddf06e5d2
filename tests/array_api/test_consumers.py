"""Array libraries take either kind of view, and give views back with NumPy's values.

SciPy reads its switch when it is first imported, so `make test-peers` sets SCIPY_ARRAY_API=1.
"""

import os

import numpy as np
import pytest

import ndview as nd

if os.environ.get("SCIPY_ARRAY_API") != "1":
    pytest.skip("needs SCIPY_ARRAY_API=1", allow_module_level=True)

import einops
import einops.array_api
import sklearn
import xarray
from scipy import special, stats
from sklearn import decomposition, discriminant_analysis, linear_model, metrics, preprocessing


def labelled(x):
    return xarray.DataArray(x, dims=("a", "b"), coords={"a": np.arange(len(x)) % 4})


#: Each takes a matrix x, a vector y with an entry for each row, and a class c for each row.
GIVE_VIEWS = [
    lambda x, y, c: einops.rearrange(x, "(a b) c -> c a b", a=4),
    lambda x, y, c: einops.rearrange([x, x], "n a b -> a (n b)"),
    lambda x, y, c: einops.reduce(x, "a b -> b", "mean"),
    lambda x, y, c: einops.repeat(x, "a b -> a b 2"),
    lambda x, y, c: einops.einsum(x, x, "a b, a c -> b c"),
    lambda x, y, c: einops.pack([x, y], "a *")[0],
    lambda x, y, c: einops.array_api.reduce(x, "(a 2) b -> a b", "max"),
    lambda x, y, c: special.logsumexp(x, axis=0, b=abs(x)),
    lambda x, y, c: special.softmax(x, axis=1),
    lambda x, y, c: special.gammaln(abs(y)),
    lambda x, y, c: special.xlogy(y, abs(y)),
    lambda x, y, c: stats.zscore(x),
    lambda x, y, c: stats.describe(x).kurtosis,
    lambda x, y, c: stats.entropy(abs(y)),
    lambda x, y, c: stats.ttest_ind(x[:, 0], y).pvalue,
    lambda x, y, c: stats.pearsonr(x[:, 0], y).statistic,
    lambda x, y, c: stats.rankdata(y),
    lambda x, y, c: stats.quantile(x, 0.3, axis=0),
    lambda x, y, c: stats.mode(c).mode,
    lambda x, y, c: decomposition.PCA(2, svd_solver="full").fit_transform(x),
    lambda x, y, c: decomposition.PCA(2, svd_solver="covariance_eigh").fit(x).transform(x),
    lambda x, y, c: linear_model.Ridge(solver="svd").fit(x, y).predict(x),
    lambda x, y, c: discriminant_analysis.LinearDiscriminantAnalysis().fit(x, c).predict_proba(x),
    lambda x, y, c: preprocessing.StandardScaler().fit_transform(x),
    lambda x, y, c: preprocessing.MinMaxScaler().fit_transform(x),
    lambda x, y, c: metrics.confusion_matrix(c, c[::-1]),
    lambda x, y, c: metrics.pairwise.rbf_kernel(x),
    lambda x, y, c: labelled(x).std("a").data,
    lambda x, y, c: (labelled(x) * 2 + labelled(x).T).isel(b=[0, 2]).data,
    lambda x, y, c: labelled(x).where(labelled(x) > 0).groupby("a").mean().data,
    lambda x, y, c: labelled(x).shift(a=1).cumsum("a").diff("a").data,
    lambda x, y, c: labelled(x).dot(labelled(x), dim="a").data,
]
GIVE_OTHER_TYPES = [
    lambda x, y, c: metrics.accuracy_score(c, c[::-1]),
    lambda x, y, c: metrics.f1_score(c, c[::-1], average="macro"),
    lambda x, y, c: metrics.r2_score(y, x[:, 0]),
    lambda x, y, c: labelled(x).rolling(a=3).mean().data,
    lambda x, y, c: labelled(x).quantile(0.3, "a").data,
]


@pytest.mark.parametrize("call", GIVE_VIEWS + GIVE_OTHER_TYPES)
def test_a_library_gives_what_it_does_for_ndarrays(handle, call):
    rng = np.random.default_rng(0)
    arrays = rng.standard_normal((40, 5)), rng.standard_normal(40), rng.integers(0, 3, 40)
    views = list(map(handle, arrays))
    with sklearn.config_context(array_api_dispatch=True):
        result, expected = call(*views), call(*arrays)
    assert isinstance(result, nd.View) == (call in GIVE_VIEWS)
    # scikit-learn takes the mean of a mask in the namespace's default dtype, which is float32.
    np.testing.assert_allclose(result, expected, 1e-9 if call in GIVE_VIEWS else 1e-6, 1e-12)
    assert all(map(np.array_equal, views, arrays))
