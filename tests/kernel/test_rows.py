"""The keys by which rows refer to names."""

from unicodedata import normalize

from hypothesis import example, given
from hypothesis import strategies as st

from evalledger_kernel.canonical import hash_of
from evalledger_kernel.rows import key_of_name


@given(st.text())
@example("".join(map(chr, range(0x100))) + "\u2028\U0001f600")
def test_a_names_key_is_the_digest_of_its_canonical_json(name):
    assert key_of_name(name) == hash_of({"name": normalize("NFC", name)})
