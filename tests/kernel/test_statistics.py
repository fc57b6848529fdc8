import json
from fractions import Fraction

import pytest

from evalledger_kernel.gate import statistics
from tests.support.paths import shared_file


@pytest.fixture
def vectors():
    return json.loads(shared_file("vectors/stats/gates.json").read_bytes())


def test_wilson_intervals_match_the_vectors(vectors):
    assert vectors["single"]
    for one in vectors["single"]:
        assert statistics.wilson(one["k"], one["n"]) == pytest.approx(one["wilson95"], abs=1e-9), one


def test_paired_statistics_and_verdicts_match_the_vectors(vectors):
    verdicts = set()
    for one in vectors["paired"]:
        table = one["n"], one["regressed"], one["improved"]
        assert statistics.tango(*table) == pytest.approx(one["tango95"], abs=1e-9), one
        assert statistics.mcnemar(*table[1:]) == pytest.approx(one["mcnemar_two_sided"], abs=1e-9), one
        verdicts.add(verdict := statistics.non_inferiority(*table, Fraction(1, 20)))
        assert verdict == one["verdict_margin_0_05"], one
    assert verdicts == {"pass", "fail", "inconclusive"}


def test_the_cases_needed_are_the_fewest_that_can_pass(vectors):
    needed = vectors["min_cases_to_pass_with_no_flips"]
    assert {margin: statistics.cases_needed(5, 0, 0, Fraction(margin)) for margin in needed} == needed
