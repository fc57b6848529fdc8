"""Reads result files in a test."""

from pathlib import Path

import pytest

from evalledger_host.files import hash_file
from evalledger_host.results.run_results import framework_of, read_results
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.workflow import PinnedRunner, PinnedSuite


def hashed(path):
    return hash_file(Path(path), str(path), 1 << 32)


def read_with_answers(*paths, origin="executed", framework=None, tag_keys=(), **settings):
    """Returns the results, and each row beside its answer, in the files' order."""
    files = list(map(hashed, paths))
    suite = PinnedSuite(origin=origin, runner=PinnedRunner(framework=framework or framework_of(files), **settings))
    with read_results(files, suite, tag_keys) as results:
        return results, sorted(results.rows, key=lambda pair: pair[0].index)


def read(*paths, **settings):
    """Returns the results, and their rows in the files' order."""
    results, pairs = read_with_answers(*paths, **settings)
    return results, [row for row, _ in pairs]


def refusal(*paths):
    """Returns the error with which the files are refused."""
    with pytest.raises(BadInputError) as raised:
        read(*paths)
    return raised.value


def first_result(document):
    return document["results"]["results"][0]
