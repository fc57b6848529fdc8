"""Says whether a run speaks for a git commit. `check --commit` and attestations both ask here."""

from evalledger_schemas.source import Source

COMMIT_REFUSALS = {
    "folder_not_commit": "the folder's files are not known to be that commit's; check the commit out, with no changes",
    "commit_not_tested": "no finished run under this gate was made from that commit",
    "commit_dirty": "its files were not that commit's; commit or undo the changes, and run it again",
    "commit_unknown": "nothing shows that its files were that commit's: it is an import, or git could not be read",
    "commit_asserted": "only the client that asked for the run says that it is of that commit; "
    "in a checkout of the commit, run `evalledger check DIR --commit SHA`",
}


def commit_refusal(source: Source | None, commit: str, *, has_same_digests: bool = False) -> str | None:
    """Returns why a run with this source does not speak for a commit, or None if its files were that commit's.

    A client may assert any source. So an asserted one counts only where the run `has_same_digests` as those that
    the asker worked out from the commit.
    """
    if source is None or source.commit != commit:
        return "commit_not_tested"
    if source.dirty is None:
        return "commit_unknown"
    if source.dirty:
        return "commit_dirty"
    return "commit_asserted" if source.asserted and not has_same_digests else None


def tested_commit(source: Source | None) -> str | None:
    """Returns the commit that a run with this source speaks for, if there is one."""
    commit = source.commit if source else None
    return commit if commit and commit_refusal(source, commit) is None else None
