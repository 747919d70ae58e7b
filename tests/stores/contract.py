"""What every store must do. Subclass `StoreContract` as `Test...`, and give it a `store` fixture.

A store that processes can share takes `SharedStoreContract`, which also needs `neighbour`: the same
database under another namespace.
"""

import itertools
import multiprocessing
import random
import threading
from concurrent.futures import ThreadPoolExecutor

from hypothesis import given, settings
from hypothesis import strategies as st

from aibatch_celery.core.store import Stored


def keys(records):
    return [record.key for record in records]


def count_up(store, times):
    """Add to a counter, keeping one page that is named after its value."""
    while times:
        seen = store.get("counter")
        value = b"%d" % (int(seen.data) + 1 if seen else 1)
        version = seen.version if seen else 0
        times -= store.swap("counter", version, value, drop=["n"], pages={f"n{value.decode()}": value})


def assert_counted(store, total):
    assert store.get("counter") == Stored("counter", total, b"%d" % total)
    assert [n for n in range(total + 2) if store.page("counter", f"n{n}")] == [total]


def in_threads(store, work, count):
    start = threading.Barrier(count)

    def run(number):
        start.wait()
        try:
            return work(number)
        finally:
            store.end_thread()

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def in_processes(work, count):
    fork = multiprocessing.get_context("fork")
    start = fork.Barrier(count)
    children = [fork.Process(target=lambda n=n: (start.wait(), work(n))) for n in range(count)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0] * count


class StoreContract:
    def test_what_was_never_written_is_absent(self, store):
        assert (store.get("a"), store.page("a", "p")) == (None, None)
        assert store.due(1e12, 10) == store.scan("", 10) == []
        assert not store.swap("a", 1, b"x")
        assert not store.delete("a", 0)
        assert not store.delete("a", 1)

    def test_each_swap_advances_the_version_even_with_the_same_data(self, store):
        for version in range(3):
            assert store.swap("a", version, b"same") is True
            assert store.get("a") == Stored("a", version + 1, b"same")

    def test_a_lost_swap_or_delete_changes_nothing(self, store):
        store.swap("a", 0, b"first")
        store.swap("a", 1, b"kept", due=5, label="kept", pages={"p": b"kept"})
        for stale in (0, 1, 3):
            assert store.swap("a", stale, b"x", due=9, label="x", pages={"q": b"x"}, drop=["p"]) is False
            assert store.swap("a", stale, b"x") is False
            assert store.delete("a", stale) is False
        assert store.due(5, 9) == store.scan("", 9, label="kept") == [Stored("a", 2, b"kept")]
        assert (store.page("a", "p"), store.page("a", "q")) == (b"kept", None)

    def test_any_bytes_come_back_as_bytes(self, store):
        every_byte = bytes(range(256))
        store.swap("a", 0, every_byte, pages={"all": every_byte, "empty": b"", "data": b"page"})
        store.swap("b", 0, b"")
        found = [store.get("a").data, store.get("b").data, *(store.page("a", n) for n in ("all", "empty"))]
        assert found == [every_byte, b"", every_byte, b""]
        assert {type(value) for value in found} == {bytes}

    def test_names_are_compared_byte_by_byte(self, store):
        names = ["a", "A", "a ", "a%", "a_", "a*", "a\\", "a'", "a-b", "ab", "a[", "a\x7f", "z" * 128]
        for name in names:
            assert store.swap(name, 0, name.encode(), label=name, pages={n: n.encode() for n in names})
        assert keys(store.scan("", 99)) == sorted(names, reverse=True)
        for name in names:
            assert store.get(name).data == store.page("a", name) == name.encode()
            assert keys(store.scan("", 99, label=name)) == [name]
            assert set(keys(store.scan(name, 99))) == {n for n in names if n.startswith(name)}

    def test_pages_are_dropped_by_prefix_before_new_ones_are_written(self, store):
        old = dict.fromkeys(["in", "in/1", "in/2", "im", "io", "IN/1", "x%", "xy"], b"old")
        store.swap("a", 0, b"", pages=old)
        store.swap("ab", 0, b"", pages=old)
        store.swap("a", 1, b"", drop=["in", "x%"], pages={"in/2": b"new"})
        left = {name: page for name in old if (page := store.page("a", name))}
        assert left == {"in/2": b"new", "im": b"old", "io": b"old", "IN/1": b"old", "xy": b"old"}
        assert all(store.page("ab", name) for name in old)

    def test_a_large_page_is_kept_whole_and_replaced_whole(self, store):
        large = random.Random(1).randbytes(2_500_000)
        store.swap("a", 0, b"", pages={"p": large})
        assert store.page("a", "p") == large
        store.swap("a", 1, b"", pages={"p": b"small"})
        assert store.page("a", "p") == b"small"

    def test_a_deleted_record_leaves_nothing_to_the_next_with_its_key(self, store):
        store.swap("a", 0, b"old", due=1, label="old", pages={"p": b"old"})
        assert store.delete("a", 1) is True
        assert store.get("a") is None
        assert store.swap("a", 0, b"new")
        assert store.page("a", "p") is None
        assert store.due(9, 9) == store.scan("", 9, label="old") == []

    def test_due_records_come_earliest_first_to_the_microsecond(self, store):
        now = 1_800_000_000.123456
        for key, due in {"now": now, "later": now + 1e-6, "zero": 0, "never": None, "old": now - 1}.items():
            store.swap(key, 0, b"", due=due)
        assert keys(store.due(now, 9)) == ["zero", "old", "now"]
        assert keys(store.due(now, 2)) == ["zero", "old"]

    def test_a_swap_replaces_the_due_time_and_the_label(self, store):
        store.swap("a", 0, b"", due=1, label="open")
        store.swap("a", 1, b"", due=20, label="done")
        assert store.due(10, 9) == store.scan("", 9, label="open") == []
        assert keys(store.due(20, 9)) == keys(store.scan("", 9, label="done")) == ["a"]
        store.swap("a", 2, b"")
        assert store.due(99, 9) == store.scan("", 9, label="done") == []

    def test_a_scan_pages_downward_within_its_prefix(self, store):
        for key in ("a:9", "b:1", "b:2", "b:3", "b:4", "c:0"):
            store.swap(key, 0, b"", label="odd" if int(key[-1]) % 2 else "even")
        assert keys(store.scan("b:", 3)) == ["b:4", "b:3", "b:2"]
        assert keys(store.scan("b:", 3, before="b:2")) == ["b:1"]
        assert keys(store.scan("b:", 1, before="z")) == ["b:4"]
        assert keys(store.scan("b:", 9, before="b:4", label="odd")) == ["b:3", "b:1"]
        assert store.scan("b:", 9, before="a") == store.scan("b:", 0) == []

    def test_random_swaps_leave_what_a_dictionary_would(self, store):
        name = st.text("aA_", max_size=2)
        change = st.tuples(st.lists(name, max_size=2), st.dictionaries(name, st.binary(max_size=2)))
        fresh_keys = map(str, itertools.count())

        @settings(max_examples=10)
        @given(st.lists(change, min_size=1, max_size=4))
        def check(changes):
            key, expected = next(fresh_keys), {}
            for version, (drop, pages) in enumerate(changes):
                assert store.swap(key, version, b"", drop=drop, pages=pages)
                expected = {n: page for n, page in expected.items() if not n.startswith(tuple(drop))} | pages
            for written in {n for _, pages in changes for n in pages}:
                assert store.page(key, written) == expected.get(written)

        check()

    def test_of_threads_that_create_or_delete_at_once_one_wins(self, store):
        won = in_threads(store, lambda n: store.swap("a", 0, b"%d" % n, pages={f"p{n}": b"x"}), 6)
        assert won.count(True) == 1
        assert store.get("a").data == b"%d" % won.index(True)
        assert [store.page("a", f"p{n}") is not None for n in range(6)] == won
        assert in_threads(store, lambda n: store.delete("a", 1), 6).count(True) == 1

    def test_racing_threads_lose_no_update(self, store):
        in_threads(store, lambda _: count_up(store, 10), 4)
        assert_counted(store, 40)

    def test_a_reader_never_sees_a_record_ahead_of_its_page(self, store):
        store.swap("a", 0, b"", pages={"p": b"1"})

        def write_or_read(writes):
            for version in range(1, 40):
                if writes:
                    store.swap("a", version, b"", drop=["p"], pages={"p": b"%d" % (version + 1)})
                else:
                    assert store.get("a").version <= int(store.page("a", "p"))

        in_threads(store, write_or_read, 2)


class SharedStoreContract(StoreContract):
    def test_forked_processes_lose_no_update(self, store):
        count_up(store, 1)  # The children inherit a connection that has been used.
        in_processes(lambda _: count_up(store, 10), 3)
        count_up(store, 1)
        assert_counted(store, 32)

    def test_namespaces_are_kept_apart(self, store, neighbour):
        store.swap("a", 0, b"ours", due=1, label="x", pages={"p": b"ours"})
        assert (neighbour.get("a"), neighbour.page("a", "p")) == (None, None)
        assert neighbour.due(9, 9) == neighbour.scan("", 9) == neighbour.scan("", 9, label="x") == []
        assert neighbour.swap("a", 0, b"theirs", pages={"p": b"theirs"})
        assert neighbour.swap("a", 1, b"theirs")
        assert neighbour.delete("a", 2)
        assert (store.get("a"), store.page("a", "p")) == (Stored("a", 1, b"ours"), b"ours")
