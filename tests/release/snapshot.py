"""`python -m tests.release.snapshot` writes what was added to the public interfaces into their snapshots.

It writes nothing, and exits 1, if a change could break a program that was written against them.
"""

import json
import math
import sys
from pathlib import Path

from tests.release.interfaces import INSIDE, INTERFACES

FOLDER = Path(__file__).with_name("snapshots")

ABSENT = object()
FLOORS = {"minimum", "minLength", "minItems", "minProperties"}
CEILINGS = {"maximum", "maxLength", "maxItems", "maxProperties"}


def text_of(interface):
    lines = (f"{name}\t{json.dumps(traits, sort_keys=True) if traits else ''}" for name, traits in interface.items())
    return "".join(f"{line.rstrip()}\n" for line in sorted(lines))


def read(path):
    lines = (line.partition("\t") for line in path.read_text().splitlines())
    return {name: json.loads(traits or "{}") for name, _, traits in lines}


def is_kept(trait, old, new):
    before, after = old.get(trait, ABSENT), new.get(trait, ABSENT)
    if trait in FLOORS:
        return new.get(trait, -math.inf) <= old.get(trait, -math.inf)
    if trait in CEILINGS:
        return new.get(trait, math.inf) >= old.get(trait, math.inf)
    if after is ABSENT:
        return trait == "required"
    if before is ABSENT:
        return trait in ("always", "position") or (trait == "default" and "required" in old)
    if trait == "x-max-body-bytes":
        return after >= before
    if trait in ("choices", "x-any-permission"):
        return all(choice in after for choice in before)
    return json.dumps(before, sort_keys=True) == json.dumps(after, sort_keys=True)


def breaks(old, new):
    """Each way in which `new` does not contain `old`."""
    for name, traits in old.items():
        if name not in new:
            yield f"{name}: removed"
            continue
        for trait in sorted(traits.keys() | new[name].keys()):
            if not is_kept(trait, traits, new[name]):
                before, after = (json.dumps(one[trait]) if trait in one else "unset" for one in (traits, new[name]))
                yield f"{name}: `{trait}` was {before}, and is {after}"
    for name, traits in new.items():
        if name not in old and "required" in traits and name.rpartition(INSIDE)[0] in old:
            yield f"{name}: new, and required"


def update(folder, interfaces):
    """Gives the changes for which it refused."""
    refused = [one for name, new in interfaces.items() for one in breaks(read(folder / f"{name}.txt"), new)]
    if not refused:
        for name, interface in interfaces.items():
            (folder / f"{name}.txt").write_text(text_of(interface))
    return refused


if __name__ == "__main__":
    if changes := update(FOLDER, {name: describe() for name, describe in INTERFACES.items()}):
        sys.exit("\n".join(["These would break a program that was written against a release:", *changes]))
