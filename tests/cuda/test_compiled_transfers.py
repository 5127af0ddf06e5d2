"""A compiled function whose values cross between the host and the GPU."""

import pytest

import ndview as nd


def test_it_moves_values_both_ways_and_follows_a_0d_index_on_the_gpu():
    @nd.compile
    def best_row(x):
        there = x.to("cuda") * 2
        return there[there.sum(1).argmax()], there.T.to("cpu") + 1

    for rows in ([[1.0, 2], [3, 4]], [[9.0, 2], [3, 4]]):
        row, back = best_row(nd.asarray(rows))
        assert (row.device, back.device) == ("cuda:0", "cpu")
        assert row.tolist() == [2 * x for x in max(rows, key=sum)]
        assert back.T.tolist() == [[2 * x + 1 for x in each] for each in rows]


def test_a_bad_0d_index_on_the_gpu_is_refused():
    x = nd.arange(3, device="cuda")
    with pytest.raises(nd.BoundsError, match="index 3"):
        nd.compile(lambda x: x[x.sum()] + 1)(x)
