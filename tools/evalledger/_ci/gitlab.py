"""GitLab CI: a job's merge request, artifacts and comment."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import quote

from evalledger._ci.service import CiService, ServiceApi, comment_marker
from evalledger_schemas.errors import NotAuthorisedError

_TOKEN = "EVALLEDGER_GITLAB_TOKEN"
_REMEDY = f"set the variable {_TOKEN} to a project access token with the scope `api` and the role Reporter"


class GitLabCi(CiService):
    """A job of GitLab CI. The gate's earlier files are the artifacts of the job that has the same name."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._job = variables["CI_JOB_NAME"]
        self._has_token = bool(variables.get(_TOKEN))
        headers = {"PRIVATE-TOKEN": variables[_TOKEN]} if self._has_token else {"JOB-TOKEN": variables["CI_JOB_TOKEN"]}
        self._api = ServiceApi(variables["CI_API_V4_URL"], headers, _REMEDY)
        # A fork's pipeline runs in the fork, and the baseline is in the project that it would be merged into.
        self._project = f"/projects/{int(variables.get('CI_MERGE_REQUEST_PROJECT_ID') or variables['CI_PROJECT_ID'])}"
        number = variables.get("CI_MERGE_REQUEST_IID")
        self.pull_request = int(number) if number else None
        self.target_branch = variables.get("CI_MERGE_REQUEST_TARGET_BRANCH_NAME") or variables["CI_DEFAULT_BRANCH"]
        self.own_branch = None if number else variables.get("CI_COMMIT_BRANCH")

    def download_artifacts(self, branch: str, to: Path) -> Iterator[Path]:
        """Yields only that of the last pipeline that succeeded."""
        if self._api.download(f"{self._project}/jobs/artifacts/{quote(branch, safe='')}/download", to, job=self._job):
            yield to

    def keep_comment(self, text: str) -> None:
        if not self._has_token:
            raise NotAuthorisedError("forbidden", f"a job's own token cannot comment; {_REMEDY}")
        marker = comment_marker(self._job)
        notes = f"{self._project}/merge_requests/{self.pull_request}/notes"
        account = self._api.call("GET", "/user")["id"]
        body = {"body": marker + text}
        for note in self._api.items(notes):
            if note["author"]["id"] == account and note["body"].startswith(marker):
                self._api.call("PUT", f"{notes}/{int(note['id'])}", json=body)
                return
        self._api.call("POST", notes, json=body)

    def write_summary(self, text: str, outputs: Mapping[str, str]) -> None:
        """Does nothing: a job has no summary page, and its artifacts have the reports."""
