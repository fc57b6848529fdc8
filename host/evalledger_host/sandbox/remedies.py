"""Words the lines that a user adds to `evalledger.yaml`, to give a sandbox what it lacked."""

import re
from collections.abc import Collection, Iterable

from evalledger_host.providers import PROVIDERS
from evalledger_schemas.capabilities import destination_of


def list_line(key: str, declared: Iterable[str], wanted: Iterable[str]) -> str:
    """Returns the YAML line for a list, with what it has and what it lacks."""
    items = dict.fromkeys([*declared, *wanted])
    written = (item if re.fullmatch(r"[\w/][\w./:=@-]*", item) else f'"{item}"' for item in items)
    return f"`{key}: [{', '.join(written)}]`"


def _short(destinations: Iterable[str]) -> list[str]:
    return [re.sub(r"^127\.0\.0\.1:", "localhost:", one).removesuffix(":443") for one in destinations]


def remedy_for_host(destination: str, network: Collection[str], secrets: Collection[str], is_subject: bool) -> str:
    """Returns what to add for a destination, given the `network` and `secrets` that the zone declares."""
    section = "under `subject`" if is_subject else "under `environment`"
    keys = [name for name, one in PROVIDERS.items() if one.url and destination_of(one.url) == destination]
    if declared := next((name for name in keys if name in secrets), None):
        return f"the handle in {declared} works only at the URL in {PROVIDERS[declared].url_variables[0]}"
    if keys:
        return f"add {list_line('secrets', secrets, keys[:1])} {section}"
    remedy = f"add {list_line('network', _short(sorted(network)), _short([destination]))} {section}"
    if destination.startswith("127.0.0.1:"):
        return remedy
    return f"{remedy} or, if the suite can do without it, list it in `environment.blocked`"
