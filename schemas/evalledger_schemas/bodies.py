"""Collects the model of every type of event, from the modules that define them."""

from evalledger_schemas import control, events, governance, passes, retention

BODIES: list[type[events.Body]] = [
    model
    for module in (events, control, passes, retention, governance)
    for model in vars(module).values()
    if hasattr(model, "TYPE") and model.__module__ == module.__name__
]
