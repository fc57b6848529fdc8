"""Gates a commit in a job of GitHub Actions or GitLab CI, with no server."""
