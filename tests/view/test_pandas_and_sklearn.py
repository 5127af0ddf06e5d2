"""Libraries that know only NumPy read a view as they would an ndarray."""

import numpy as np
import pytest

pd = pytest.importorskip("pandas")
cluster = pytest.importorskip("sklearn.cluster")


def test_isin(handle):
    assert pd.Series([1, 2, 3]).isin(handle([1, 2])).tolist() == [True, True, False]


@pytest.mark.filterwarnings("ignore:Treating an array-like object")
def test_a_mask_is_not_read_as_positions(handle):
    series, mask = pd.Series([1, 2, 3]), handle([True, False, True])
    for picked in series.iloc[mask], series.loc[mask], series[mask]:
        assert picked.tolist() == [1, 3]
    assert pd.DataFrame({"a": series, "b": mask}).iloc[mask, 0].tolist() == [1, 3]


def test_k_means_leaves_its_input_alone(handle):
    points = np.array([[0.0], [1.0], [10.0], [11.0]])
    view = handle(points)
    centres = cluster.KMeans(2, random_state=0).fit(view).cluster_centers_
    assert sorted(centres.ravel()) == [0.5, 10.5] and view.tolist() == points.tolist()
