"""Lets a run's objects share their long texts, so that an answer which its native result repeats is stored once.

Each text is an object with a key of its own, under the run's `texts_owner`. These rules hold:

- An object's row is written after its texts, and only if they are all still readable. It is never rewritten.
- A text is destroyed in the transaction that destroys the last object to have it. No other object is touched.

The run's lock keeps those two apart. Take it before changing any of the run's rows.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from evalledger_ingestion.content.blob_store import BlobStoreError
from evalledger_ingestion.store.database import Sql, lock_until_commit
from evalledger_kernel.content import run_owner, texts_owner
from evalledger_kernel.long_texts import escape_unicode, split_long_texts, unescape_unicode


def run_of(owner: str) -> str | None:
    """Returns the run whose own content this owner has. No other owner's objects share texts."""
    run = owner.partition("/")[2]
    return run if owner == run_owner(run) else None


class TextPlace(NamedTuple):
    """A text that was cut from an object, and its offset in the bytes that were left."""

    digest: str
    offset: int
    is_escaped: bool


def cut_texts(
    blocks: Iterable[bytes], min_bytes: int, store: Callable[[bytes], str], places: list[TextPlace]
) -> Iterator[bytes]:
    """Yields an object's bytes without its long texts, and adds each of those to `places`.

    `store` is given each text, and returns its digest.
    """
    offset = 0
    for piece in split_long_texts(blocks):
        text = unescape_unicode(piece.data) if piece.is_long_text else b""
        if len(text) >= min_bytes:
            places.append(TextPlace(store(text), offset, is_escaped=text != piece.data))
        else:
            offset += len(piece.data)
            yield piece.data


def restore_texts(rest: Iterable[bytes], places: Iterable[TextPlace], read: Callable[[str], bytes]) -> Iterator[bytes]:
    """Yields an object's bytes, given those that `cut_texts` left."""
    places = iter(places)
    place = next(places, None)
    start = 0
    for block in rest:
        done = 0
        while place and place.offset - start <= len(block):
            yield block[done : place.offset - start]
            yield escape_unicode(read(place.digest)) if place.is_escaped else read(place.digest)
            done = place.offset - start
            place = next(places, None)
        yield block[done:]
        start += len(block)


def lock(sql: Sql, team: str, run: str) -> None:
    """Takes the run's lock until the transaction ends."""
    lock_until_commit(sql, f"texts/{team}/{run}")


def require_readable(sql: Sql, team: str, run: str, digests: Sequence[str]) -> None:
    """Takes the run's lock, and raises if any of these texts was destroyed since it was stored."""
    lock(sql, team, run)
    sql.execute(
        """
        SELECT name FROM unnest(%b::text[]) AS name WHERE (
            SELECT true FROM evalledger.content
            WHERE team = %s AND owner = %s AND digest = name AND wrapped_key IS NOT NULL
        ) IS NULL LIMIT 1
        """,
        [list(digests), team, texts_owner(run)],
    )
    if sql.rowcount:
        raise BlobStoreError("storage_unavailable", "the run's content was erased or swept meanwhile; send it again")


def destroy_unused(sql: Sql, team: str, run: str, among: Sequence[str] | None = None) -> None:
    """Destroys the run's texts that no readable object has: all of them, or those `among` these digests.

    A text's digest goes with its key. It has no salt, and must not keep the text from being stored again.
    """
    lock(sql, team, run)
    sql.execute(
        """
        UPDATE evalledger.content SET wrapped_key = NULL, digest = gen_random_uuid()::text
        WHERE team = %(team)s AND owner = %(texts)s AND digest = ANY(ARRAY(
            SELECT digest FROM evalledger.content
            WHERE team = %(team)s AND owner = %(texts)s AND wrapped_key IS NOT NULL
                AND (%(among)s::text[] IS NULL OR digest = ANY(%(among)s))
            EXCEPT
            SELECT unnest(texts) FROM evalledger.content
            WHERE team = %(team)s AND owner = %(objects)s AND wrapped_key IS NOT NULL
        ))
        """,
        {"team": team, "texts": texts_owner(run), "objects": run_owner(run), "among": among},
    )
