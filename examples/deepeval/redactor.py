"""The agent under test: it takes contact details out of a message."""

import re

EMAIL = re.compile(r"[\w.+-]+@[\w-]+(\.[\w-]+)+")
PHONE = re.compile(r"\+?\d[\d -]{7,}\d")


def redact(message: str) -> str:
    return PHONE.sub("[phone]", EMAIL.sub("[email]", message))
