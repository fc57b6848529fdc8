"""Stands in, on loopback, for the parts of GitHub's and GitLab's APIs that keep artifacts and comments."""

import io
import json
import re
import threading
import zipfile
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

JOB_TOKEN, FORK_TOKEN, PROJECT_TOKEN = "job-token", "fork-token", "project-token"
REPOSITORY_ID, FORK_ID, BOT_ID = 1, 2, 7
BOT = {"login": "github-actions[bot]", "id": BOT_ID}
_TOKEN_HEADERS = ("Authorization", "PRIVATE-TOKEN", "JOB-TOKEN")


class Services:
    """One repository's artifacts and comments, newest last. A download is redirected to a second server."""

    def __init__(self):
        self.artifacts, self.comments, self.tokens_sent_to_storage = [], [], []
        self.is_down = False
        self._held = ExitStack()
        self.url, self._storage_url = self._serve(self._api), self._serve(self._storage)

    def close(self):
        self._held.close()

    def upload(self, folder, branch, name="evalledger", prefix="", repository=REPOSITORY_ID):
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for path in folder.iterdir():
                archive.write(path, prefix + path.name)
        run = {
            "id": len(self.artifacts),
            "head_branch": branch,
            "repository_id": REPOSITORY_ID,
            "head_repository_id": repository,
        }
        listed = {"id": len(self.artifacts), "name": name, "expired": False, "workflow_run": run}
        self.artifacts.append((listed, packed.getvalue()))

    def comment(self, body, user=BOT):
        self.comments.append({"id": len(self.comments), "body": body, "user": user, "author": user})

    def _serve(self, answer):
        class Handler(BaseHTTPRequestHandler):
            def _handle(self):
                address = urlsplit(self.path)
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                token = next(filter(None, map(self.headers.get, _TOKEN_HEADERS)), "").removeprefix("Bearer ")
                status, reply = answer(f"{self.command} {address.path}", dict(parse_qsl(address.query)), body, token)
                self.send_response(status)
                if status == 302:
                    self.send_header("Location", reply)
                data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

            do_GET = do_POST = do_PUT = do_PATCH = _handle  # noqa: N815

            def log_message(self, *_):
                pass

        server = self._held.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self._held.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"

    def _storage(self, request, query, body, token):
        self.tokens_sent_to_storage.append(token)
        return 200, self.artifacts[int(request.rpartition("/")[2])][1]

    def _api(self, request, query, body, token):
        if self.is_down:
            return 503, {}
        if token not in (JOB_TOKEN, FORK_TOKEN, PROJECT_TOKEN):
            return 401, {}
        if request == "GET /user":
            return (200, BOT) if token == PROJECT_TOKEN else (403, {})
        if not request.startswith("GET") and token == FORK_TOKEN:
            return 403, {}

        def page(items):
            size = int(query["per_page"])
            return items[(int(query["page"]) - 1) * size :][:size]

        newest_first = [listed for listed, _ in reversed(self.artifacts)]
        comments = r"(/repos/team/agent/issues/5/comments|/projects/1/merge_requests/5/notes)"
        if request == "GET /repos/team/agent/actions/artifacts":
            return 200, {"artifacts": page([one for one in newest_first if one["name"] == query["name"]])}
        if found := re.fullmatch(r"GET /repos/team/agent/actions/artifacts/(\d+)/zip", request):
            return 302, f"{self._storage_url}/{found[1]}"
        if found := re.fullmatch(r"GET /projects/1/jobs/artifacts/([^/]+)/download", request):
            for one in newest_first:
                if (one["name"], one["workflow_run"]["head_branch"]) == (query["job"], unquote(found[1])):
                    return 302, f"{self._storage_url}/{one['id']}"
        elif re.fullmatch(f"GET {comments}", request):
            return 200, page(self.comments)
        elif re.fullmatch(f"POST {comments}", request):
            self.comment(json.loads(body)["body"])
            return 201, {}
        elif found := re.fullmatch(
            r"(?:PATCH /repos/team/agent/issues/comments|PUT /projects/1/merge_requests/5/notes)/(\d+)", request
        ):
            self.comments[int(found[1])]["body"] = json.loads(body)["body"]
            return 200, {}
        return 404, {}
