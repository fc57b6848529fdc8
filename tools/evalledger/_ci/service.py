"""What a job needs from its CI service, and the HTTP calls that both services' APIs share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx2

from evalledger_schemas.errors import NotAuthorisedError, UnavailableError

MAX_ARTIFACT_BYTES = 2 << 30
_PAGE_ITEMS = 100
_MAX_PAGES = 100


class CiService(ABC):
    """The service that runs this job.

    `target_branch` is the branch that the commit is for: a pull request's base, or else the default branch.
    `own_branch` is the branch that the job runs on, unless it runs for a pull request or a tag.
    """

    target_branch: str
    own_branch: str | None
    pull_request: int | None

    @abstractmethod
    def download_artifacts(self, branch: str, to: Path) -> Iterator[Path]:
        """Saves as `to`, and yields, each zip file that this gate's jobs on a branch left, from the newest job."""

    @abstractmethod
    def keep_comment(self, text: str) -> None:
        """Puts the text in this gate's one comment on the pull request."""

    @abstractmethod
    def write_summary(self, text: str, outputs: Mapping[str, str]) -> None:
        """Shows the text on the job's own page, and hands the outputs to later steps, where the service can."""


class ServiceApi:
    """Calls a CI service's REST API. `remedy` says what to do when the service refuses the token."""

    def __init__(self, url: str, headers: Mapping[str, str], remedy: str) -> None:
        self._url = url.rstrip("/")
        self._headers = headers
        self._remedy = remedy

    @contextmanager
    def _response(self, method: str, path: str, **options: Any) -> Iterator[httpx2.Response]:
        """Yields the answer, if it is a success or a 404. A redirect is followed without the token."""
        try:
            with httpx2.Client(timeout=60) as http:
                request = http.build_request(method, self._url + path, headers=self._headers, **options)
                response = http.send(request, stream=True)
                if response.next_request and method == "GET":
                    redirected = http.build_request("GET", response.next_request.url)
                    response = http.send(redirected, stream=True, follow_redirects=True)
                problem = f"the CI service answered {response.status_code} to {method} {path}"
                if response.status_code in (401, 403):
                    raise NotAuthorisedError("forbidden", f"{problem}; {self._remedy}")
                if not response.is_success and (method, response.status_code) != ("GET", 404):
                    raise UnavailableError("ci_unavailable", f"{problem}; run the job again")
                yield response
        except httpx2.HTTPError as error:
            message = f"cannot reach the CI service for {path} ({type(error).__name__}); run the job again"
            raise UnavailableError("ci_unavailable", message) from None

    def call(self, method: str, path: str, **options: Any) -> Any:
        """Returns the JSON of an answer."""
        with self._response(method, path, **options) as response:
            if response.status_code == 404:
                raise NotAuthorisedError("forbidden", f"the CI service does not show {path}; {self._remedy}")
            response.read()
            return response.json()

    def items(self, path: str, member: str | None = None, **query: str) -> Iterator[Any]:
        """Yields the items of each page of a list, which is the answer itself or its `member`."""
        for page in range(1, _MAX_PAGES + 1):
            answer = self.call("GET", path, params={**query, "per_page": _PAGE_ITEMS, "page": page})
            items = answer[member] if member else answer
            yield from items
            if len(items) < _PAGE_ITEMS:
                return
        raise UnavailableError("ci_unavailable", f"{path} lists more than {_MAX_PAGES * _PAGE_ITEMS:,} items")

    def download(self, path: str, to: Path, **query: str) -> bool:
        """Saves a file. Returns False if the service has none."""
        with self._response("GET", path, params=query) as response, to.open("wb") as file:
            if response.status_code == 404:
                return False
            for block in response.iter_bytes():
                file.write(block)
                if file.tell() > MAX_ARTIFACT_BYTES:
                    raise UnavailableError("too_large", f"the artifact is over {MAX_ARTIFACT_BYTES >> 30} GiB")
        return True


def comment_marker(name: str) -> str:
    """Returns the invisible first line by which a gate finds its own comment again."""
    return f"<!-- evalledger {name.encode().hex()} -->\n"
