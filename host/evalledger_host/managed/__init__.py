"""The worker, which makes the runs, grading passes and decisions that clients request."""
