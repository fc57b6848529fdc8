"""Writes a bundle's artifacts: its answers as the lines of one file, and each of the others as a file of its own."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from pathlib import Path

from evalledger_host.files import blocks_of
from evalledger_kernel.archive import archive_name
from evalledger_kernel.bundle_files import (
    MAX_COPIES_OF_ANSWERS,
    Extent,
    bytes_instruction,
    copy_instruction,
    escape_instruction,
)
from evalledger_kernel.canonical import digest
from evalledger_kernel.long_texts import MIN_TEXT_BYTES, split_long_texts, unescape_unicode
from evalledger_schemas.bundle import ANSWERS_FILE, ARTIFACTS_FOLDER, PARTS_FOLDER

_SALTED_OPENING = b'{"format":1,"salt":"'
# Of the salted documents, only an answer has this member.
_ANSWER_MEMBER = b'"expected_output":'
# A whole file is easier to use than its parts, so it is split only if the answers repeat this much of it.
_MIN_REPEATED_SHARE = 0.1


def read_answers(bundle: Path, digests: Collection[str]) -> dict[str, bytes]:
    """Returns these answers from a bundle that this command wrote, which need not be checked."""
    found: dict[str, bytes] = {}
    with (bundle / ANSWERS_FILE).open("rb") as lines:
        while len(found) < len(digests) and (line := lines.readline().removesuffix(b"\n")):
            if (name := digest(line)) in digests:
                found[name] = line
    return found


class ArtifactWriter:
    """Writes artifacts into a bundle's folder. Give each answer only once, and call `finish` after the last."""

    def __init__(self, folder: Path) -> None:
        (folder / ARTIFACTS_FOLDER).mkdir(parents=True)
        self._folder = folder
        self._answers = (folder / ANSWERS_FILE).open("xb")
        # For the digest of each long text: an answer that has it, and where.
        self._long_texts: dict[str, tuple[str, Extent]] = {}
        self._bytes_left_to_copy = 0

    def close(self) -> None:
        self._answers.close()

    def flush(self) -> None:
        self._answers.flush()

    def put(self, name: str, blocks: Iterable[bytes]) -> None:
        """Writes the artifact whose digest is `name`."""
        blocks = iter(blocks)
        first = next(blocks, b"")
        if first.startswith(_SALTED_OPENING):
            first = b"".join([first, *blocks])
            if _ANSWER_MEMBER in first and b"\n" not in first:
                self._put_answer(name, first)
                return
        self.put_file(name, chain([first], blocks))

    def put_file(self, name: str, blocks: Iterable[bytes]) -> None:
        """Writes an artifact that is not an answer."""
        with (self._folder / archive_name(ARTIFACTS_FOLDER, name)).open("wb") as file:
            file.writelines(blocks)

    def _put_answer(self, name: str, answer: bytes) -> None:
        self._bytes_left_to_copy += MAX_COPIES_OF_ANSWERS * self._answers.write(answer + b"\n")
        if len(answer) < MIN_TEXT_BYTES:
            return
        offset = 0
        for piece in split_long_texts([answer]):
            if piece.is_long_text:
                self._long_texts.setdefault(digest(piece.data), (name, Extent(offset, len(piece.data))))
            offset += len(piece.data)

    def _instructions(self, path: Path) -> Iterator[bytes]:
        with path.open("rb") as file:
            for piece in split_long_texts(blocks_of(file)):
                may_copy = piece.is_long_text and len(piece.data) <= self._bytes_left_to_copy
                if may_copy and (reference := self._reference(piece.data)):
                    self._bytes_left_to_copy -= len(piece.data)
                    yield reference
                else:
                    yield bytes_instruction(piece.data)

    def _reference(self, text: bytes) -> bytes | None:
        """Returns the instruction that takes a long text from an answer, if one has it."""
        if place := self._long_texts.get(digest(text)):
            return copy_instruction(*place)
        if place := self._long_texts.get(digest(unescape_unicode(text))):
            return escape_instruction(*place, len(text))
        return None

    def finish(self) -> None:
        """Replaces each file that repeats the answers' long texts by its parts, which refer to those texts."""
        self.close()
        if not self._long_texts:
            return
        parts_folder = self._folder / PARTS_FOLDER
        parts_folder.mkdir()
        for whole in sorted((self._folder / ARTIFACTS_FOLDER).iterdir()):
            parts = parts_folder / whole.name
            with parts.open("xb") as file:
                file.writelines(self._instructions(whole))
            if parts.stat().st_size < whole.stat().st_size * (1 - _MIN_REPEATED_SHARE):
                whole.unlink()
            else:
                parts.unlink()
        if not any(parts_folder.iterdir()):
            parts_folder.rmdir()

    def digests(self) -> Iterator[str]:
        """Yields the digest of each artifact, after `finish`. They are read back, so that no list of them is held."""
        for folder in (ARTIFACTS_FOLDER, PARTS_FOLDER):
            yield from (f"sha256:{path.name}" for path in sorted(self._folder.glob(f"{folder}/*")))
        with (self._folder / ANSWERS_FILE).open("rb") as lines:
            yield from (digest(line.removesuffix(b"\n")) for line in lines)
