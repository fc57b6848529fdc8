"""Makes a pass: each evaluator on each saved answer, from wherever the log says that it stands."""
