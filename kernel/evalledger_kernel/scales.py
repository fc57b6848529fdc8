"""Says whether a graded value passes."""

from evalledger_schemas.passes import Scale

passes = Scale.passes
