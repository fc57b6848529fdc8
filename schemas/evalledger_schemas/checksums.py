"""The checksums of a team's tables, by which an auditor compares the database with the log."""

from typing import Annotated

from pydantic import Field, StringConstraints

from evalledger_schemas.base import Document

Salt = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]


class TableChecksum(Document):
    """How many rows a table has, and the sum of their salted hashes."""

    rows: int
    sum: str = Field(description="In decimal. Each row adds the first 64 bits of its hash, as a signed number.")


class StoredTables(Document):
    """A team's tables at one moment, and how far into the log each kind had got by its own account."""

    version: int = Field(description="That of the projections, which settles what their rows hold.")
    log_size: int = Field(description="The events that the log and the streams' states hold.")
    tree_size: int = Field(description="The events that the Merkle tree covers.")
    checkpoint: str = Field(description="The stored checkpoint, which is of that tree.")
    projected: int = Field(description="The events that the projections hold.")
    checksums: dict[str, TableChecksum] = Field(
        description="By table, and for `streams` by kind of stream. One with no rows is left out."
    )
    columns: dict[str, list[str]] = Field(description="The columns of every table in the database's catalogue.")
