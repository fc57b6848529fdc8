"""Making one attempt, on this machine or another, apart from recording it."""
