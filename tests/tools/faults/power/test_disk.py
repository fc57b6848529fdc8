"""Tests the model of a disk: what a power cut keeps for certain, and what it may keep."""

from random import Random

import pytest

from faults.power.disk import Disk, File, Naming, Resize, Write


@pytest.fixture
def disk():
    """A disk with the file `draft`, of which nothing is synced."""
    disk = Disk()
    file = File()
    disk.apply(Naming(disk.root, {"draft": file}))
    disk.apply(Write(file, 0, b"x" * 2_048))
    return disk


def outcomes(disk):
    return {tuple(tree.items()) for _, tree in disk.outcomes(Random(1), is_thorough=True)}


def test_a_synced_file_can_lose_its_name(disk):
    disk.sync(disk.root.entries["draft"])
    assert outcomes(disk) == {(), (("draft", b"x" * 2_048),)}


def test_a_synced_name_can_lose_all_or_part_of_its_bytes(disk):
    disk.sync(disk.root)
    assert outcomes(disk) == {(("draft", b"x" * size),) for size in (0, 1_024, 2_048)}


def test_a_rename_within_a_folder_is_kept_whole_or_not_at_all(disk):
    disk.sync_all()
    disk.apply(Naming(disk.root, {"draft": None, "final": disk.root.entries["draft"]}))
    assert outcomes(disk) == {((name, b"x" * 2_048),) for name in ("draft", "final")}


def test_a_later_change_can_be_kept_without_an_earlier_one(disk):
    disk.sync_all()
    file = disk.root.entries["draft"]
    disk.apply(Resize(file, 0))
    disk.apply(Write(file, 2, b"y"))
    assert {data for ((_, data),) in outcomes(disk)} >= {b"", b"\0\0y", b"xxy" + b"x" * 2_045, b"x" * 2_048}
