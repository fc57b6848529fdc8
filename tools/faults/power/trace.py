"""Records the system calls of a command and its descendants with strace, and reads them back."""

import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

# These change no file. Every other call is recorded, so that one which the replay does not know is refused.
_UNRECORDED = (
    "%%stat,%%statfs,%signal,%clock,?access,faccessat,faccessat2,?readlink,readlinkat,getcwd,getdents64,close,flock,"
    "read,readv,pread64,preadv,?fadvise64,getxattr,lgetxattr,fgetxattr,listxattr,llistxattr,flistxattr,execve,"
    "sendto,recvfrom,futex,brk,munmap,mprotect,getrandom,getpid,?poll,?epoll_wait,epoll_pwait,clock_nanosleep"
)
_LONGEST_WRITE = 1 << 26

_LINE = re.compile(r"(\d+) +(?:<\.\.\. \w+ resumed>)?(.*)")
_UNFINISHED = " <unfinished ...>"
_CALL = re.compile(r"(\w+)\((.*)\) += (-?\d+|0x[0-9a-f]+|\?)(?:<([^>]*)>)?")
_ARGUMENT = re.compile(r"\[[^\]]*\]|\{[^}]*\}|[^, ][^,]*")
_STRING = re.compile(r'"([^"]*)"(\.\.\.)?')
_DESCRIPTOR = re.compile(r"(\w+)<([\\x0-9a-f]*)>")


class SimulationError(Exception):
    """The simulation cannot tell what a power cut would leave. This is never a pass."""


def _decode(escaped: str) -> bytes:
    return bytes.fromhex(escaped.replace("\\x", ""))


@dataclass(frozen=True)
class Call:
    """A system call that succeeded. `opened` is the path of the descriptor that it returned, if it did."""

    process: int
    name: str
    arguments: list[str]
    result: int
    opened: Path | None

    def data(self, index: int) -> bytes:
        """Returns the bytes of an argument that is a string or a list of buffers."""
        strings = _STRING.findall(self.arguments[index])
        if any(is_cut for _, is_cut in strings):
            raise SimulationError(f"a {self.name} is longer than the {_LONGEST_WRITE:,} bytes that are recorded")
        return b"".join(_decode(text) for text, _ in strings)

    def descriptor(self, index: int) -> tuple[str, Path] | None:
        """Returns the number and the present path of an argument that is a file descriptor."""
        found = _DESCRIPTOR.match(self.arguments[index])
        return (found[1], Path(os.fsdecode(_decode(found[2])))) if found else None


def record(command: Sequence[str | Path], trace: Path, output: BinaryIO) -> None:
    """Runs a command until it and all that it started have ended, and writes their system calls to `trace`."""
    options = ["--follow-forks", "--seccomp-bpf", "--decode-fds=path", "--strings-in-hex=all", "--quiet=all"]
    options += [f"--string-limit={_LONGEST_WRITE}", f"--trace=!{_UNRECORDED}", "--signal=none", f"--output={trace}"]
    try:
        ended = subprocess.run(["strace", *options, *command], stdout=output, stderr=subprocess.PIPE, text=True)
    except FileNotFoundError:
        raise SimulationError("the program strace is not installed") from None
    if ended.returncode:
        raise SimulationError(f"the recorded work failed:\n{ended.stderr}")


def read_calls(trace: Path) -> Iterator[Call]:
    """Yields the calls that succeeded, in the order in which they returned."""
    begun: dict[str, str] = {}
    with trace.open(encoding="ascii") as lines:
        for line in lines:
            parts = _LINE.match(line)
            if not parts:
                raise SimulationError(f"cannot read this line of the trace: {line[:200]}")
            process, text = parts[1], begun.pop(parts[1], "") + parts[2]
            if text.endswith(_UNFINISHED):
                begun[process] = text.removesuffix(_UNFINISHED)
                continue
            call = _CALL.match(text)
            if not call:
                raise SimulationError(f"cannot read this call in the trace: {text[:200]}")
            name, arguments, result, opened = call.groups()
            if result != "?" and not result.startswith("-"):
                path = Path(os.fsdecode(_decode(opened))) if opened else None
                number = int(result, 16 if result.startswith("0x") else 10)
                yield Call(int(process), name, _ARGUMENT.findall(arguments), number, path)
