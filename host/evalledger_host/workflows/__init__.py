"""From the files that a team writes to a pinned workflow version."""
