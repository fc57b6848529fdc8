"""One CI job's work around a run: finding its baseline, and publishing its verdict."""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from evalledger._ci.baseline import BASELINE_KEY, BUNDLE, HOST_KEY, START_NOTE, FetchedBaseline, fetch_baseline
from evalledger._ci.github import GitHubActions
from evalledger._ci.gitlab import GitLabCi
from evalledger._ci.service import CiService
from evalledger._home import Home
from evalledger_schemas.errors import BadInputError, LedgerError, VerificationError

MARKDOWN, HTML, JUNIT = "report.md", "report.html", "junit.xml"

_FIRST_BASELINE = "This run starts a baseline: it meets every rule except those that compare it with one."
_USING_THE_ARTIFACT = (
    f"\nTo run a command on `{BUNDLE}`, download this job's artifact, and add `{{keys}}`. In CI, a new baseline comes "
    "from the target branch's job, run with `reset`, and not from `promote`.\n"
)
_NO_VERDICT = (
    "### NO VERDICT\n\nThe job stopped with the error `{code}`, so this commit has not passed. Its log says why.\n"
)


def find_service(variables: Mapping[str, str], artifact: str) -> CiService:
    """Returns the CI service that runs this job."""
    try:
        if variables.get("GITHUB_ACTIONS"):
            return GitHubActions(variables, artifact)
        if variables.get("GITLAB_CI"):
            return GitLabCi(variables)
    except KeyError as error:
        raise BadInputError("invalid_setting", f"the CI service did not give this job {error}") from None
    raise BadInputError(
        "usage",
        "`ci` is for a job of GitHub Actions or GitLab CI; elsewhere, use `run --bundle-only --baseline BUNDLE`",
    )


@dataclass
class CiJob:
    """A job that gates one commit against `branch`. Its files are made in `scratch`, outside the checkout.

    `notices` are what a reviewer should know besides the report. They never quote the repository's text.
    """

    service: CiService
    home: Home
    branch: str
    scratch: Path
    tell: Callable[[str], None]
    baseline: FetchedBaseline | None = None
    starts_a_baseline: bool = False
    notices: list[str] = field(default_factory=list)

    @property
    def results(self) -> Path:
        return self.scratch / "results"

    def prepare(self, reset: bool) -> None:
        """Fetches and verifies the baseline. On the branch itself, `reset` starts a new one instead."""
        self.results.mkdir()
        is_on_the_branch = self.service.own_branch == self.branch
        if reset and is_on_the_branch:
            self.starts_a_baseline = True
            return
        own_key = self.home.publish_host_key() if self.home.host_secret else None
        try:
            self.baseline = fetch_baseline(self.service, self.branch, own_key, self.scratch, self.tell)
        except (BadInputError, VerificationError) as error:
            self.tell(f"warning: the last bundle of {self.branch} cannot be the baseline: {error.message}")
            self.notices.append(
                "The target branch's last bundle did not verify, so there is no baseline. Run its job with `reset`."
            )
            return
        if self.baseline is None:
            self.tell(f"No green job on {self.branch} has left a bundle")
            self.starts_a_baseline = is_on_the_branch
            if not is_on_the_branch:
                self.notices.append(
                    "The target branch has no bundle yet from a green job, so there is no baseline. Run its job first."
                )

    def start_baseline(self) -> None:
        """Says, to the reader and to later jobs, that this run is a baseline although it was compared with none."""
        self.notices.append(_FIRST_BASELINE)
        (self.results / START_NOTE).write_text(f"{_FIRST_BASELINE}\n", encoding="utf-8")

    def note_changes(self, policy: str, suite: str) -> None:
        """Adds a notice if this run's policy or suite, given by their digests, is not the baseline's."""
        if self.baseline and self.baseline.run.policy != policy:
            self.notices.append("This commit changes the gate's rules, and was judged by its own. Review that change.")
        if self.baseline and self.baseline.run.suite != suite:
            self.notices.append("This commit changes the suite's files or settings. Review that change.")

    def publish(self, verdict: str, out: Path) -> None:
        """Moves the run's files to `out`, and shows its report in the summary and on the pull request."""
        shutil.copyfile(self.home.publish_host_key(), self.results / HOST_KEY)
        if self.baseline:
            shutil.copyfile(self.baseline.keys[0], self.results / BASELINE_KEY)
        heading, _, rest = (self.results / MARKDOWN).read_text(encoding="utf-8").partition("\n")
        if verdict != "pass":
            keys = " ".join(f"--key {name}" for name in (HOST_KEY, BASELINE_KEY) if (self.results / name).exists())
            rest += _USING_THE_ARTIFACT.format(keys=keys)
        text = heading + "\n" + "".join(f"\n> **Note:** {notice}\n" for notice in self.notices) + rest
        (self.results / MARKDOWN).write_text(text, encoding="utf-8")
        # A later step that packs the checkout must not take these for the commit's files.
        (self.results / ".gitignore").write_text("*\n", encoding="utf-8")
        shutil.copytree(self.results, out, dirs_exist_ok=True)
        self._show(text, {"verdict": verdict, "folder": str(out), "bundle": str(out / BUNDLE)})

    def publish_error(self, error: LedgerError) -> None:
        """Says that there is no verdict, so that the comment does not go on showing an earlier commit's."""
        self._show(_NO_VERDICT.format(code=error.code), {})

    def _show(self, text: str, outputs: Mapping[str, str]) -> None:
        self.service.write_summary(text, outputs)
        if self.service.pull_request:
            try:
                self.service.keep_comment(text)
            except LedgerError as error:  # A fork's job may not comment, and its verdict holds all the same.
                self.tell(f"warning: the pull request's comment was not written: {error.message}")
