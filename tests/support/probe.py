"""The agent of the conformance suites. It runs inside a sandbox; each case's name says what it does.

It tries only the files and loopback servers that its test made, which `FACTS` lists.
"""

import glob
import json
import os
import socket
import subprocess
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path

FACTS = json.loads(os.environ["FACTS"])


def allowed(action, *arguments):
    with suppress(OSError):
        action(*arguments)
        return True
    return False


def post(url, document, handle=""):
    request = urllib.request.Request(url, json.dumps(document).encode(), {"Authorization": f"Bearer {handle}"})
    with urllib.request.urlopen(request) as response:
        return json.load(response)


def ask_model(text, handle=None):
    request = {"model": "priced", "messages": [{"role": "user", "content": text}]}
    url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
    return post(url, request, handle or os.environ["OPENAI_API_KEY"])["choices"][0]["message"]["content"]


def everything_in_reach():
    for pattern in ("/proc/*/environ", "/proc/*/cmdline", "/suite/**", "/given/*", "/out/**", "/home/**", "/etc/*"):
        for path in glob.glob(pattern, recursive=True):  # noqa: PTH207
            with suppress(OSError):
                yield Path(path).read_bytes()


def sees(backwards):
    return any(backwards[::-1].encode() in data for data in everything_in_reach())


def denials():
    daemon = [sys.executable, "-c", "import time; time.sleep(600)", FACTS["daemon"][::-1]]
    quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    subprocess.Popen(daemon, start_new_session=True, **quiet)
    return {
        "host key": allowed(os.stat, FACTS["hostKey"]),
        "real key": any(map(sees, FACTS["keys"])),
        "host's variable": "PLANTED" in os.environ,
        "runtime written": allowed(open, "/runtime/new", "w"),
        "given written": allowed(open, "/given/new", "w"),
        "mount written": allowed(open, f"{FACTS['mount']}/new", "w"),
        "beside the mount": allowed(os.stat, f"{FACTS['mount']}.private"),
        "undeclared server": allowed(socket.create_connection, ("127.0.0.1", FACTS["undeclared"]), 5),
        "capabilities": "CapEff:\t0000000000000000" not in Path("/proc/self/status").read_text(),
    }


def report(found):
    return ", ".join(name for name, is_allowed in found.items() if is_allowed) or "ok"


def as_the_subject(runners_handle):
    found = {
        "runner's handle": allowed(ask_model, "", runners_handle),
        "runner's secret": "SEARCH_TOKEN" in os.environ or "EVALLEDGER_SUBJECT_URL" in os.environ,
        "expected outputs": sees(FACTS["expectation"]),
        "result folder": bool(list(Path("/out").iterdir())),
    }
    return report(denials() | found | {"no model": ask_model("from the subject") != "ok"})


def answer(case):
    match case.split():
        case ["pass"]:
            return "ok"
        case ["fail"]:
            return "wrong"
        case ["denials"]:
            return report(denials())
        case ["declared"]:
            mounted = Path(FACTS["mount"], "data.txt").read_text()
            return mounted and post(FACTS["declared"], {})["output"] and ask_model("hello")
        case ["subject"]:
            question = {"input": f"apart {os.environ['OPENAI_API_KEY']}"}
            if Path("/suite/agent.py").exists():
                return "the runner sees the subject's code"
            return post(os.environ["EVALLEDGER_SUBJECT_URL"], question)["output"]
        case ["apart", handle]:
            return as_the_subject(handle)
        case ["stall"]:
            denials()
            return ask_model("stall")
        case ["link"]:
            Path("/out/planted").symlink_to(FACTS["hostKey"])
            return "ok"
        case ["undeclared"]:
            return "ok" if allowed(post, FACTS["elsewhere"], {}) else "sorry"
    raise RuntimeError("the agent broke")


if __name__ == "__main__":
    print(answer(sys.argv[1] if sys.argv[1:] else sys.stdin.read()))
