"""The collector's memory follows the objects that are alive."""

import tracemalloc

from persist.collector.index import Decision, Entry, Index


def test_the_index_stays_small_with_many_pods_and_after_many_have_gone():
    index = Index()
    uids = (f"{number:036}" for number in range(10**9))
    tracemalloc.start()
    for version in range(90_000):
        index.put(next(uids), Entry(Decision.KEPT, version=10**6 + version, parent=next(uids)))
    full = tracemalloc.get_traced_memory()[0]
    for uid in list(index.live):
        index.remove(uid)
    emptied = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert full < 90_000 * 350 and emptied < full * 0.6
    assert index.find(uid).decision is Decision.KEPT


def test_owners_that_own_each_other_do_not_hang_the_search_for_descendants():
    index = Index()
    for uid, parent in (("a", "b"), ("b", "a"), ("c", "b"), ("other", None)):
        index.put(uid, Entry(Decision.KEPT, parent=parent))
    assert [uid for uid, _ in index.descendants("a")] == ["b", "c"]
