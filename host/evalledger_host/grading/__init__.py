"""Runs a grading pass: each evaluator on each saved answer, resuming from what the log has recorded."""
