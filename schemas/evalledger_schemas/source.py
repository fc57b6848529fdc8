"""Where a run's files came from."""

from typing import Annotated

from pydantic import Field, StringConstraints

from evalledger_schemas.base import Document, Name, Ordinal

GitCommit = Annotated[str, StringConstraints(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]


class Source(Document):
    """The commit that a run was made from. Null means unknown."""

    commit: GitCommit | None
    branch: Name | None
    repository: Name | None
    pull_request: Ordinal | None
    dirty: bool | None = Field(description="Whether the packed files differ from the commit's.")
    asserted: bool = Field(description="Whether this is a client's word, which the signing host could not check.")
