"""Finds and masks credentials: by their shape in any text, and by their name in a document that is kept for good.

RE2 finds the candidates in one linear pass. Each is then dropped if it is a placeholder, or a part of encoded data.
No span holds a quote, half of an escape or a table's delimiter, so masking one moves no field of JSON or CSV.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

from evalledger_schemas.errors import BadInputError

MASK = "[masked-credential]"

JsonPath = tuple[str | int, ...]

_START = r"(?:^|[^A-Za-z0-9]|\\[bfnrt]|\\u[0-9A-Fa-f]{4}|%[0-9A-Fa-f]{2}|\[[0-9;]*m)"
_GAP = r"(?:\s|\\+[nrt])"
_QUOTE = r"""(?:\\*["']{1,2}|\\+u002[27])"""
_PEM_LINE = r"-----{} [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"
_PEM_HEADER = rf"{_GAP}+(?:Proc-Type|DEK-Info|Version|Comment): [\w ,.:/()-]*"
_PEM_BODY = rf"(?:{_GAP}*[A-Za-z0-9+/=]{{16,}})+"
_PEM_END = rf"(?:{_GAP}*[A-Za-z0-9+/=]+){{0,2}}{_GAP}*{_PEM_LINE.format('END')}"
_SECRET_NAME = (
    r"(?i:(?:api|access|secret|account|subscription|private)[_ -]?key|(?:client|api|app|jwt|webhook)[_-]?secret"
    r"|(?:access|api|auth|refresh|session|private)[_-]?token|password|passwd"
    r"|(?:openai|azure|anthropic|gemini|mistral|cohere|together)_key)"
)


class _Pattern(NamedTuple):
    """The pattern of one kind of credential. `secret` is what gets masked; `before` and `after` only identify it."""

    kind: str
    secret: str
    before: str = _START
    after: str = ""


def _prefixed(kind: str, *patterns: str) -> _Pattern:
    return _Pattern(kind, rf"(?:{'|'.join(patterns)})[\w-]*")


_API_KEY = _prefixed(
    "a provider's key",
    r"sk[-_][\w-]{16}",
    r"(?:gsk|hf|r8|fw|lsv2_(?:pt|sk))_[A-Za-z0-9]{20}",
    r"(?:pcsk|tgp_v1)_[\w-]{20}",
    r"(?:xai|pplx|nvapi|csk|tvly)-[\w-]{20}",
    r"AIza[\w-]{30}",
    r"ABSK[A-Za-z0-9+/]{40,}=*",
)
_CLOUD_KEY = _prefixed("a cloud key", r"(?:AKIA|ASIA)[A-Z0-9]{16}\b", r"ya29\.[\w.-]{20}", r"GOCSPX-[\w-]{20}")
_TOKEN = _prefixed(
    "an access token",
    r"(?:gh[pousr]|github_pat|npm|do[opr]_v1|rk_live|whsec|shpat)_\w{20}",
    r"(?:glpat|xox[abeprs]|xapp)-[\w-]{16}",
    r"pypi-AgE[\w-]{40}",
    r"dapi[0-9a-f]{32}",
    r"hvs\.[\w-]{24}",
    r"SG\.[\w-]{20,}\.[\w-]{20}",
    r"evl_[a-z0-9_-]+_[0-9a-f]{64}",
    r"eyJ[\w-]{8,}\.eyJ[\w-]{4,}\.[\w-]{8}",
)
_PRIVATE_KEY = _Pattern(
    "a private key", rf"{_PEM_LINE.format('BEGIN')}(?:{_PEM_HEADER})*{_PEM_BODY}(?:{_PEM_END})?", before=""
)
# A setting holds one value, so its password may have any number of delimiters. In other text, those may part the cells
# of a row, and the next `@` may be an address in a later cell. There a password has one at most, so no cell is lost.
_SETTING_PASSWORD = _Pattern("a password in a URL", r"""[^\s"'\\/<>]+""", r"""://[^\s"'\\/<>:,\[]*:""", r"@[\w\[]")
_IN_CELL = r"""[^\s"'\\/<>,;|]"""
_URL_PASSWORD = _SETTING_PASSWORD._replace(secret=rf"{_IN_CELL}+|{_IN_CELL}*[,;|]{_IN_CELL}*")
_CELL = re.compile(rb"[^,;|]+")
_GIT_TOKEN = _Pattern(
    "an access token", r"[\w-]{20,}", "://", r"(?::|:x-oauth-basic)?@(?:github\.|gitlab\.|bitbucket\.|dev\.azure\.com)"
)
_WEBHOOK = _Pattern("a webhook's secret", r"[\w/-]{24,}", r"(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/")
_BEARER = _Pattern("a bearer token", r"[\w.~+/-]{16,}=*", rf"(?i:bearer|authorization{_QUOTE}?: *{_QUOTE}?token) +")
_BASIC = _Pattern("a password in a header", r"[A-Za-z0-9+/]{12,}=*", rf"(?i:authorization{_QUOTE}?: *{_QUOTE}?basic) +")
_NAMED = _Pattern(
    "a named secret",
    r"[\w+/~-]{20,}(?:\.[\w-]{16,})*=*",
    rf"(?:(?:{_SECRET_NAME}|[A-Z]_(?:TOKEN|SECRET)){_QUOTE}? *[:=] *{_QUOTE}?"
    rf"|--{_SECRET_NAME}(?: +{_QUOTE}?|{_QUOTE},{_GAP}*{_QUOTE})|[?&]sig=)",
)
_CURL_PASSWORD = _Pattern("a password in a command", r"[\w+/~-]{12,}=*", rf" (?:-u|--user) +{_QUOTE}?[\w.@-]+:")

_BY_OWN_SHAPE = (_API_KEY, _CLOUD_KEY, _TOKEN, _PRIVATE_KEY)
_PATTERNS = (*_BY_OWN_SHAPE, _GIT_TOKEN, _URL_PASSWORD, _WEBHOOK, _BEARER, _BASIC, _NAMED, _CURL_PASSWORD)

# JSON's other spellings of a printable character, except the quote and the backslash. JSON inside JSON has more
# backslashes. The first stands alone because RE2 finds a literal much faster than a repetition.
_ESCAPE = rb"\\\\*(?:/|u00(?:2[013-9A-Fa-f]|[346][0-9A-Fa-f]|5[0-9ABD-Fabd-f]|7[0-9A-Ea-e]))"
_FILLER = re.compile(r"x{6}|X{6}|0{12}|EXAMPLE|[Ee]xample|REDACTED|[Pp]laceholder|PLACEHOLDER|(your|Your|YOUR)[-_AK]")
_VARIABLE = re.compile(r"[$<{%\[(].*[>}\])]|\$[A-Z_][A-Z0-9_]*|\$[a-z_]+|%s")
_STAND_IN = re.compile(
    r"[x*.…]*|none|null|empty|dummy|unused|not[-_]needed|redacted|changeme"
    r"|(my|your|the|db)?[-_]?(pass(word|wd)?|pwd?|token|(api[-_]?)?key)([-_]here)?",
    re.IGNORECASE,
)
# Manuals, and libraries' own messages, show these in URLs. A setting that uses one is still refused.
_SAMPLE_PASSWORD = re.compile(r"secret|test|mysecretpassword|(key|token)_[0-9]{4}", re.IGNORECASE)
# What the gateway gives a suite in place of a key. It is of no use outside its attempt.
_HANDLE = re.compile(r"evalledger-[0-9a-f]{48}")
_PORT = re.compile(r"[0-9]{1,5}[,;?#|)\]]")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_SURE_KEY = re.compile(r"sk-(ant|proj|or|svcacct|admin)-[\w-]{24}|AIza|eyJ|(hf|gh[pousr])_[A-Za-z0-9]{34}")
_CAMEL_CASE_WORD = re.compile(r"[A-Z]?[a-z]{2,}|[A-Z]{2,4}(?=[A-Z][a-z]{3}|$)")
_DIGITS = re.compile(r"[0-9]+[A-Za-z]|[0-9]{4}")
_JUDGED_CHARS = 256
_PART = re.compile(r"[A-Za-z0-9]{6,}")
_LONG_RUN = re.compile(r"[A-Za-z0-9]{12,}")
_LONG_WORD = re.compile("[a-z]{7}")
_ENCODED_CHARS = 24
_ENCODED = re.compile(rf"[\w+/-]{{{_ENCODED_CHARS}}}[_+/-]")


class CredentialMatch(NamedTuple):
    """A credential's kind, and its position in the bytes that were searched."""

    kind: str
    start: int
    end: int


@cache
def _compiled(pattern: bytes) -> Any:
    import re2  # Imported late, because `--help` searches nothing.

    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.max_mem = 32 << 20
    options.log_errors = False
    return re2.compile(pattern, options)


@cache
def _regex_for(patterns: tuple[_Pattern, ...]) -> Any:
    return _compiled("|".join(f"{pattern.before}({pattern.secret}){pattern.after}" for pattern in patterns).encode())


def _has_jumbled_case(text: str) -> bool:
    """Tells whether text has capitals and small letters, and is not words in camel case."""
    in_words = sum(map(len, _CAMEL_CASE_WORD.findall(text)))
    vowels = sum(letter in "aeiouAEIOU" for letter in text)
    return text not in (text.lower(), text.upper()) and (in_words < 0.75 * len(text) or vowels < 0.25 * len(text))


def _looks_random(text: str) -> bool:
    """Tells a generated value from words and the names of variables."""
    runs = [run for run in _LONG_RUN.findall(text[:_JUDGED_CHARS]) if not run.isdigit()]
    has_scattered_digits = any(len(_DIGITS.findall(run)) > 1 for run in runs)
    return has_scattered_digits or any(map(_has_jumbled_case, runs)) or bool(_UUID.search(text[:_JUDGED_CHARS]))


def _is_words(text: str) -> bool:
    """Tells whether what starts as a key does is only a name, such as `sk-learn-tutorial-part-2`."""
    if _SURE_KEY.match(text) or _looks_random(text):
        return False
    if any(not part.istitle() and _has_jumbled_case(part) for part in _PART.findall(text[:_JUDGED_CHARS])):
        return False
    runs = [run for run in _LONG_RUN.findall(text[:_JUDGED_CHARS]) if run in (run.lower(), run.upper())]
    return all(len(run) < 20 and run.isalpha() for run in runs)


def _is_placeholder(value: str) -> bool:
    return any(pattern.fullmatch(value) for pattern in (_VARIABLE, _STAND_IN, _HANDLE)) or bool(_FILLER.search(value))


def _is_inside_encoded_data(data: bytes, start: int) -> bool:
    """Tells whether Base64 leads up to this place. Enough of that spells any short prefix by chance."""
    before = data[max(0, start - _ENCODED_CHARS - 1) : start].decode("latin-1")
    if not _ENCODED.fullmatch(before):
        return False
    has_both_cases = min(sum(map(str.isupper, before)), sum(map(str.islower, before))) >= 3
    return has_both_cases and sum(not letter.isalnum() for letter in before) <= 5 and not _LONG_WORD.search(before)


def _is_real(pattern: _Pattern, data: bytes, match_start: int, start: int, end: int) -> bool:
    """Tells whether a match is a credential, and not a placeholder, ordinary words or a part of encoded data."""
    value = data[start:end].decode(errors="replace")
    if pattern is _PRIVATE_KEY:
        return not _FILLER.search(value[:100])
    if _is_placeholder(value):
        return False
    if pattern is _URL_PASSWORD:
        user = data[match_start + len("://") : start - 1].decode(errors="replace")
        return value != user and not (_PORT.match(value) or _SAMPLE_PASSWORD.fullmatch(value))
    if pattern in _BY_OWN_SHAPE:
        return not _is_words(value) and not _is_inside_encoded_data(data, start)
    if pattern is _BEARER:
        return not _is_words(value)
    return pattern is _BASIC or (_looks_random(value) and not value.endswith(("Key", "Token", "Secret")))


def _found_in(data: bytes, patterns: tuple[_Pattern, ...], start: int, end: int) -> Iterator[CredentialMatch]:
    for match in _regex_for(patterns).finditer(data, start, end):
        pattern, span = patterns[match.lastindex - 1], match.span(match.lastindex)
        if _is_real(pattern, data, match.start(), *span):
            yield from (CredentialMatch(pattern.kind, *cell.span()) for cell in _CELL.finditer(data, *span))
        elif pattern not in _BY_OWN_SHAPE:
            yield from _found_in(data, _BY_OWN_SHAPE, match.start(), match.end())


def find_credentials(data: bytes) -> Iterator[CredentialMatch]:
    """Yields the credentials of UTF-8 text in their order, also where JSON's escapes spell them."""
    # Decode the escapes, and note where each was and how far it shifted what follows, to map matches back.
    pieces = []
    places = []
    shifts = [0]
    done = 0
    for escape in _compiled(_ESCAPE).finditer(data):
        start, end = escape.span()
        pieces += [data[done:start], b"/" if data[end - 1 : end] == b"/" else bytes([int(data[end - 2 : end], 16)])]
        places.append(start - shifts[-1])
        shifts.append(shifts[-1] + end - start - 1)
        done = end
    plain = b"".join([*pieces, data[done:]])
    for kind, start, end in _found_in(plain, _PATTERNS, 0, len(plain)):
        yield CredentialMatch(kind, start + shifts[bisect_left(places, start)], end + shifts[bisect_left(places, end)])


def credential_kind_in(text: str) -> str | None:
    """Returns the kind of the first credential in the text, in words such as "a private key"."""
    return next((found.kind for found in find_credentials(text.encode(errors="surrogatepass"))), None)


def mask_credentials(text: str, mask_of: Callable[[bytes], str] = lambda _: MASK) -> str:
    """Returns the text with each credential replaced by `MASK`, or by what `mask_of` returns for it."""
    data = text.encode(errors="surrogatepass")
    pieces = []
    done = 0
    for found in find_credentials(data):
        pieces += [data[done : found.start], mask_of(data[found.start : found.end]).encode()]
        done = found.end
    return b"".join([*pieces, data[done:]]).decode(errors="surrogatepass") if pieces else text


def _parts(value: Any, place: JsonPath = ()) -> Iterator[tuple[JsonPath, Any]]:
    """Yields a JSON value and everything in it, however deep."""
    pending = [(place, value)]
    while pending:
        place, value = pending.pop()
        yield place, value
        inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
        pending += reversed([((*place, step), item) for step, item in inner])


def holds_mask(value: Any) -> bool:
    """Tells whether a credential was masked anywhere in a JSON value."""
    if isinstance(value, str):
        return MASK in value
    return any(MASK in text for place, part in _parts(value) for text in (*place[-1:], part) if isinstance(text, str))


ALWAYS_SECRET = re.compile(r"(API[_-]?KEY|(ACCESS|SECRET)[_-]KEY|CLIENT[_-]SECRET|PASS(WORD|WD|PHRASE))$", re.I)
# These also name harmless things, such as EOS_TOKEN, so the value must look the part too.
SOMETIMES_SECRET = re.compile(r"(KEY|TOKEN|SECRET)$", re.IGNORECASE)
_OPAQUE = re.compile(r"[\w+=-][\w./+=-]{15,}")


def _names_a_secret(name: str, value: str) -> bool:
    if _is_placeholder(value):
        return False
    return bool(ALWAYS_SECRET.search(name) or (SOMETIMES_SECRET.search(name) and _OPAQUE.fullmatch(value)))


def _settings_in(text: str, previous: str = "") -> Iterator[tuple[str, str]]:
    """Yields the names and values of a command line, a query or a connection string."""
    words = [word for word in re.split(r"""[\s;?&"']+""", text) if word]
    for before, word in pairwise([previous, *words]):
        if re.fullmatch(r"--?[\w-]+", before) and not word.startswith("-"):
            is_switch = before.startswith(("--no-", "--ask-"))
            if not is_switch and (ALWAYS_SECRET.search(before) or not _is_words(word)):
                yield before, word
        for name, value in pairwise(word.split("=")):
            if re.fullmatch(r"[\w-]+", name):
                yield name, value


def _named_secret(place: JsonPath, text: str, previous: str) -> str | None:
    """Returns the name under which a variable, an argument or a URL gives a secret."""
    section, name = (None, None, *place)[-2:]
    if section == "env" and ALWAYS_SECRET.search(str(name)):
        return str(name)
    settings: list[tuple[str, str]] = []
    if section == "env":
        settings = [(str(name), text), *_settings_in(text)]
    elif section in ("args", "command") or name == "url":
        settings = list(_settings_in(text, previous))
    elif name == "value" and place[-3:-2] == ("arguments",) and ALWAYS_SECRET.search(str(section)):
        settings = [(str(section), text)]
    return next((name for name, value in settings if _names_a_secret(name, value)), None)


def _uses_url_password(place: JsonPath, text: str) -> bool:
    """Tells whether a setting has a password in a URL. A setting is used as it stands, so `user:pass` is one too."""
    section, name = (None, None, *place)[-2:]
    if section not in ("env", "args", "command", "packages") and name != "url":
        return False
    matches = _regex_for((_SETTING_PASSWORD,)).finditer(text.encode(errors="surrogatepass"))
    passwords = (match[1].decode(errors="replace") for match in matches)
    return any(not _VARIABLE.fullmatch(password) and not _PORT.match(password) for password in passwords)


def _path(place: JsonPath) -> str:
    return ".".join(mask_credentials(step) for step in place if isinstance(step, str))


def secrets_in(document: Any) -> Iterator[tuple[JsonPath, str]]:
    """Yields each place of a JSON document that has a secret, with words that say so and do not quote it."""
    previous = ""
    kind_of_key = cache(credential_kind_in)
    for place, value in _parts(document):
        if place and isinstance(place[-1], str) and (kind := kind_of_key(place[-1])):
            yield place, f"`{_path(place)}` is named by what looks like {kind}"
        elif isinstance(value, str):
            if name := _named_secret(place, value, previous):
                yield place, f"`{mask_credentials(name)}` looks like a secret"
            elif _uses_url_password(place, value):
                yield place, f"`{_path(place)}` holds what looks like {_URL_PASSWORD.kind}"
            elif kind := credential_kind_in(value):
                yield place, f"`{_path(place)}` holds what looks like {kind}"
        previous = value if isinstance(value, str) and place and isinstance(place[-1], int) else ""


def refuse_secrets(document: Any, what: str) -> None:
    """Raises if a JSON document that is about to be kept has a secret. `what` is such as "the policy"."""
    for _, words in secrets_in(document):
        raise BadInputError("credential_found", f"in {what}, {words}; it would be kept for good, so remove it")
