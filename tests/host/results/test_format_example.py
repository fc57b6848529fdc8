"""The example in the docstring of `results/common/format.py`, which contributors copy, is a working reader."""

import json
from textwrap import dedent

from evalledger_host.files import hash_file
from evalledger_host.results.common import format as format_module


def test_the_example_reads_its_rows_and_its_plan(tmp_path):
    example = {}
    exec(dedent("\n".join(line for line in format_module.__doc__.splitlines() if line.startswith("    "))), example)
    trials = [{"question": "1 + 1", "answer": "2", "correct": True}, {"question": "2 + 2", "answer": "5"}]
    path = tmp_path / "acme.json"
    path.write_text(json.dumps({"acmePlanned": 3, "acmeTrials": trials}))
    rows = []
    run = example["read"](hash_file(path, path.name, 1 << 20), None, rows.append)
    assert (run.planned, [row.outcome for row in rows]) == (3, ["passed", "unscored"])
