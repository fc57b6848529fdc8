"""Puts in words where a run's files came from."""

from evalledger._cli.formatting import short_id
from evalledger_schemas.source import Source

_DIRTY_WORDS = {False: "", True: ", with changes", None: ", files not compared"}


def source_words(source: Source | None) -> str:
    """Returns a run's commit, with its branch and pull request, and any reason not to rely on it."""
    if source is None:
        return "unknown"
    words = short_id(source.commit) if source.commit else "unknown"
    if places := [place for place in (source.branch, source.pull_request and f"#{source.pull_request}") if place]:
        words += f" ({', '.join(places)})"
    return words + _DIRTY_WORDS[source.dirty] + (", asserted" if source.asserted else "")
