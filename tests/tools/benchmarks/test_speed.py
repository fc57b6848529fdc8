"""Choosing which benchmarks `make bench` runs."""

import pytest

from benchmarks import speed


def test_a_name_that_no_benchmark_has_fails_and_lists_the_names():
    with pytest.raises(SystemExit, match=r"no benchmark named typo; choose from .*import_rate"):
        speed.chosen_benchmarks(["help_imports", "typo"])


def test_only_the_named_benchmarks_run_and_all_run_if_none_is_named():
    assert speed.chosen_benchmarks(["help_imports"]) == [speed.help_imports]
    assert speed.chosen_benchmarks([]) == list(speed.BENCHMARKS)
