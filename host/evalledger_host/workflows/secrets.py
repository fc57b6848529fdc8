"""A workflow version is kept for good and travels in every bundle, so a secret in one cannot be taken back."""

import re
from urllib.parse import parse_qsl

from evalledger_host.workflows.yaml_file import Place, YamlFile

_ALWAYS = re.compile(r"(API[_-]?KEY|ACCESS_KEY|SECRET_KEY|CLIENT_SECRET|PASSWORD)$", re.IGNORECASE)
# These also name harmless things, such as EOS_TOKEN, so the value must look the part too.
_SOMETIMES = re.compile(r"(KEY|TOKEN|SECRET)$", re.IGNORECASE)
_OPAQUE = re.compile(r"[\w+=-][\w./+=-]{15,}")


def report_secrets(source: YamlFile) -> None:
    settings: list[tuple[Place, str, object]] = []
    for section in ("environment", "subject"):
        if isinstance(variables := source.get(section, "env"), dict):
            settings += [((section, "env", name), name, value) for name, value in variables.items()]
    for place in (("runner", "args"), ("subject", "command")):
        for number, argument in enumerate(map(str, words) if isinstance(words := source.get(*place), list) else ()):
            if named := re.fullmatch(r"(?:--?[\w-]+=)?([\w-]+)=(.*)", argument):
                settings.append(((*place, number), named[1], named[2]))
    query = str(source.get("subject", "url")).partition("?")[2]
    settings += [(("subject", "url"), name, value) for name, value in parse_qsl(query)]
    for where, name, value in settings:
        if _ALWAYS.search(name) or (_SOMETIMES.search(name) and _OPAQUE.fullmatch(str(value))):
            advice = "and a workflow is recorded for good: remove it, and name it under `secrets`"
            source.report(where, f"`{name}` looks like a secret, {advice}")
