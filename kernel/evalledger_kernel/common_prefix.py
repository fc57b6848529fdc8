"""Measures how much two texts, or two lists of lines or words, have in common at their start."""

from collections.abc import Iterable
from itertools import takewhile
from operator import eq


def common_prefix_length(old: Iterable[str], new: Iterable[str]) -> int:
    """Returns how many items are equal before the first that differs."""
    return sum(takewhile(bool, map(eq, old, new)))
