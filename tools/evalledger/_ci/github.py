"""GitHub Actions: a job's event, artifacts, comment and summary."""

import json
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from evalledger._ci.service import CiService, ServiceApi, comment_marker
from evalledger_schemas.errors import BadInputError, NotAuthorisedError

# On these events a job is for a pull request, but checks out the default or the base branch, which would pass for it.
_EVENTS_THAT_TEST_ANOTHER_COMMIT = ("pull_request_target", "issue_comment", "workflow_run")
_REMEDY = "give the job GITHUB_TOKEN, with the permissions `actions: read` and `pull-requests: write`"
_JOBS_OWN_ACCOUNT = "github-actions[bot]"
_SORTED_ARTIFACTS = 50


class GitHubActions(CiService):
    """A job of GitHub Actions. `artifact` is the name under which the workflow uploads the gate's files."""

    def __init__(self, variables: Mapping[str, str], artifact: str) -> None:
        self._variables = variables
        self._artifact = artifact
        if (event_name := variables["GITHUB_EVENT_NAME"]) in _EVENTS_THAT_TEST_ANOTHER_COMMIT:
            raise BadInputError(
                "usage", f"on `{event_name}` a job does not test the pull request's commit; use `on: pull_request`"
            )
        token = variables.get("GITHUB_TOKEN")
        headers = {"Accept": "application/vnd.github+json", **({"Authorization": f"Bearer {token}"} if token else {})}
        self._api = ServiceApi(variables["GITHUB_API_URL"], headers, _REMEDY)
        self._repository = f"/repos/{variables['GITHUB_REPOSITORY']}"

        event = json.loads(Path(variables["GITHUB_EVENT_PATH"]).read_bytes())
        self.pull_request = None
        self.own_branch = None
        if pull_request := event.get("pull_request"):
            self.pull_request = int(pull_request["number"])
            self.target_branch = pull_request["base"]["ref"]
        elif merge_group := event.get("merge_group"):
            self.target_branch = merge_group["base_ref"].removeprefix("refs/heads/")
        else:
            self.target_branch = (event.get("repository") or self._api.call("GET", self._repository))["default_branch"]
            if variables.get("GITHUB_REF_TYPE") == "branch":
                self.own_branch = variables["GITHUB_REF_NAME"]

    def _artifacts_of(self, branch: str) -> Iterator[Any]:
        for artifact in self._api.items(f"{self._repository}/actions/artifacts", "artifacts", name=self._artifact):
            run = artifact.get("workflow_run") or {}
            # A fork's pull request uploads to this repository too, and its branch may have the same name.
            if run.get("head_branch") == branch and run["head_repository_id"] == run["repository_id"]:
                yield artifact

    def download_artifacts(self, branch: str, to: Path) -> Iterator[Path]:
        """Goes by the order of the workflow's runs, since an old commit's job that is run again uploads last.

        GitHub promises no order for its list, which has the latest uploads at about the top.
        """
        listed = self._artifacts_of(branch)
        while batch := list(islice(listed, _SORTED_ARTIFACTS)):
            for artifact in sorted(batch, key=lambda one: (one["workflow_run"]["id"], one["id"]), reverse=True):
                path = f"{self._repository}/actions/artifacts/{int(artifact['id'])}/zip"
                if not artifact["expired"] and self._api.download(path, to):
                    yield to

    def _own_account(self) -> str:
        try:
            return str(self._api.call("GET", "/user")["login"])
        except NotAuthorisedError:  # A job's own token is not a user's.
            return _JOBS_OWN_ACCOUNT

    def keep_comment(self, text: str) -> None:
        marker = comment_marker(self._artifact)
        comments = f"{self._repository}/issues/{self.pull_request}/comments"
        account = self._own_account()
        body = {"body": marker + text}
        for comment in self._api.items(comments):
            if (comment.get("user") or {}).get("login") == account and comment["body"].startswith(marker):
                self._api.call("PATCH", f"{self._repository}/issues/comments/{int(comment['id'])}", json=body)
                return
        self._api.call("POST", comments, json=body)

    def write_summary(self, text: str, outputs: Mapping[str, str]) -> None:
        lines = "".join(f"{name}={value}\n" for name, value in outputs.items())
        for variable, addition in (("GITHUB_STEP_SUMMARY", text), ("GITHUB_OUTPUT", lines)):
            if path := self._variables.get(variable):
                with Path(path).open("a", encoding="utf-8") as file:
                    file.write(addition)
