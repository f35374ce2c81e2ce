"""Keeps schemathesis on loopback, and lets it reach past the 404s."""

import itertools
import os

import schemathesis

RECEIVER = os.environ["RECEIVER"]
PUSH, PULL = os.environ["PUSH"], os.environ["PULL"]
turns = itertools.cycle([PUSH, PULL, None])


def confine(value):
    """Whatever could be a URL becomes the test's own receiver."""
    if isinstance(value, dict):
        for name, member in value.items():
            if name in ("url", "token_url") and isinstance(member, str) and ":" in member:
                value[name] = RECEIVER
            confine(member)
    elif isinstance(value, list):
        for item in value:
            confine(item)


@schemathesis.hook
def before_call(context, case, kwargs):
    confine(case.body)
    real = next(turns)
    if "source" in (case.path_parameters or {}) and real:
        case.path_parameters["source"] = "ledger"
    if case.path.startswith("/v1/subscriptions/{id}") and case.method != "DELETE" and real:
        case.path_parameters["id"] = real
        if "sequence" in case.path_parameters and real == PUSH:
            case.path_parameters["sequence"] = 1
    # Hardly any random document is good in every part, so some keep only their name and their policy.
    if case.path == "/v1/subscriptions" and isinstance(case.body, dict) and real == PUSH:
        kept = {name: case.body[name] for name in ("name", "delivery") if name in case.body}
        case.body = kept | {"types": ["*"], "sink": {"kind": "webhook", "url": RECEIVER}}
    # Without its tenant, the key would get no further than 403.
    ends_tenant = case.method == "DELETE" or case.path.endswith("/suspend")
    if ends_tenant and (case.path_parameters or {}).get("tenant") == "default":
        case.path_parameters["tenant"] = "other"
    if case.path == "/v1/events" and isinstance(case.query, dict) and real:
        case.query["subscription"] = PULL
    # A long poll would only make the run slow.
    if isinstance(case.query, dict) and any(c.isdigit() for c in str(case.query.get("wait"))):
        case.query["wait"] = "1ms"
