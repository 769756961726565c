import json

from tests.behaviour.guards import functions
from tests.support.calls import of_kind, refused
from turnkeep import v1

MODULE = functions.__name__


def guard(on, function="words", name=None, **keys):
    keys |= {"python": f"{MODULE}:{function}", "on": on}
    lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    return f"[guards.{name or function}]\n{lines}"


def blocked(field=None):
    return refused("INVALID_ARGUMENT", "GUARD_BLOCKED", field)


def verdicts(events):
    """Such as `REPLACED attachments[0]`."""
    return [
        f"{v1.GuardOutcome.Name(each.outcome).removeprefix('GUARD_OUTCOME_')} {each.part}".strip()
        for each in of_kind(events, "guard_verdict")
    ]


def sent_to(model):
    return b"".join(each.body for each in model.requests)
