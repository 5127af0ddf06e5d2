"""The books of the paged cache, against a simulated cache that records what each page holds."""

import random

import pytest

from ndview.models._generation.pages import PAGE, Lease, PageTable
from ndview.models._generation.pool import Pool


def reuse(table, tokens, salt=""):
    table.reuse(lease := Lease(tokens, salt), len(tokens))
    return lease


@pytest.mark.parametrize(("limit", "keep"), [(8, 8), (30, 10)])
def test_a_page_holds_what_its_sequence_expects_and_none_is_lost(limit, keep):
    rng, table = random.Random(0), PageTable(pool := Pool(limit, keep, reserve=int))
    contents, held, reused = {}, [], 0
    for _ in range(1500):
        if len(held) > rng.randrange(4):
            table.release(held.pop(rng.randrange(len(held)))[0])
        tokens = [x for _ in range(rng.randint(1, 5)) for x in [rng.randrange(2)] * PAGE]
        tokens = tokens[: -rng.randint(1, PAGE - 1)]
        lease = reuse(table, tokens)
        cached = len(lease.pages)
        if not table.extend(lease, len(tokens)):
            table.release(lease)
            continue
        reused += cached
        for place in range(cached, len(lease.pages)):
            contents[lease.pages[place]] = tokens[: (place + 1) * PAGE]
        table.commit(lease, len(tokens))
        held.append((lease, tokens))
        for lease, tokens in held:
            for place, page in enumerate(lease.pages):
                assert contents[page] == tokens[: (place + 1) * PAGE]
    for lease, _ in held:
        table.release(lease)
    assert reused > 500 and pool.size <= limit
    assert table.extend(reuse(table, []), limit * PAGE)


def test_old_prompts_alone_do_not_grow_the_cache_past_keep():
    table = PageTable(pool := Pool(limit=100, keep=4, reserve=int))
    for token in range(20):
        tokens = [token] * 3 * PAGE
        table.extend(lease := reuse(table, tokens), len(tokens))
        table.commit(lease, len(tokens))
        table.release(lease)
    assert pool.size == 4
    assert [len(reuse(table, [token] * 3 * PAGE).pages) for token in (17, 18, 19)] == [0, 1, 3]
