"""The files of the example suite, once a test has copied it, and a way to edit them."""

from pathlib import Path

from tests.support.paths import write

WORKFLOW, GATE = Path("suite/evalledger.yaml"), Path("suite/gate.yaml")


def replace(path, old, new):
    text = Path(path).read_text()
    assert old in text
    write(path, text.replace(old, new))
