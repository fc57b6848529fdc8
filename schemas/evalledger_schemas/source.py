"""Where a run's files came from."""

from typing import Annotated, Self

from pydantic import Field, StringConstraints

from evalledger_schemas.base import Document, Name, Ordinal

GitCommit = Annotated[str, StringConstraints(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]
# A host and a path, such as `example.org/team/agent`. It has no place for a user, a password or a query.
Repository = Annotated[str, StringConstraints(max_length=128, pattern=r"^[A-Za-z0-9][A-Za-z0-9._~+%/-]*$")]


class Source(Document):
    """The commit that a run was made from. Null means unknown."""

    commit: GitCommit | None
    branch: Name | None = None
    repository: Repository | None = Field(default=None, description="A host and a path, with no scheme.")
    pull_request: Ordinal | None = None
    dirty: bool | None = Field(default=None, description="Whether the packed files differ from the commit's.")
    asserted: bool = Field(
        default=True, description="Whether this is a client's word, which the signing host could not check."
    )

    def as_asserted(self) -> Self:
        """Returns this source as a host records it that was only told of it."""
        return self.model_copy(update={"asserted": True})
