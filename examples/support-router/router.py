"""The agent under test: it sends each support ticket to a queue."""

import re

# A ticket goes to the queue whose cues weigh the most. Anything about a break-in outweighs the rest.
CUES = {
    "security": (5, ["hacked", "stolen", "phishing", "don't recognise", "someone else"]),
    "billing": (2, ["charged", "invoice", "refund", "vat", "subscription", "receipt", "rechnung"]),
    "shipping": (2, ["parcel", "delivery", "delivered", "courier", "tracking", "colis"]),
    "account": (2, ["password", "log in", "sign in", "email address", "my account", "two-factor"]),
    "technical": (2, ["crash", "error", "blank", "sync", "slow", "freezes"]),
}
DECLINED = re.compile(r"\b(no|not a|don't (need|want) a) \w+")


def route(ticket: str) -> str:
    text = DECLINED.sub("", ticket.lower())
    weights = {
        queue: weight * sum(bool(re.search(rf"\b{re.escape(cue)}", text)) for cue in cues)
        for queue, (weight, cues) in CUES.items()
    }
    best = max(weights, key=weights.get)
    return best if weights[best] else "general"
