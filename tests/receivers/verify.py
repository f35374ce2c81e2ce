"""Verifies webhooks with other people's libraries.

Its argument is a JSON list of {verifier, secret, headers, body}. It prints a list of verdicts.
"""

import base64
import json
import sys

import gidgethub
import gidgethub.sansio
import standardwebhooks
import stripe
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

REFUSALS = (
    AssertionError,
    InvalidSignature,
    KeyError,
    gidgethub.ValidationFailure,
    standardwebhooks.WebhookVerificationError,
    stripe.SignatureVerificationError,
)


def with_stripe(secret, headers, body):
    stripe.WebhookSignature.verify_header(body, headers["stripe-signature"], secret, tolerance=300)


def with_github(secret, headers, body):
    gidgethub.sansio.Event.from_http(headers, body.encode(), secret=secret)


def with_github_next(secret, headers, body):
    signature = headers["x-hub-signature-256-next"]
    gidgethub.sansio.validate_event(body.encode(), signature=signature, secret=secret)


def with_standard(secret, headers, body):
    standardwebhooks.Webhook(secret).verify(body, headers)


def with_ed25519(secret, headers, body):
    key = Ed25519PublicKey.from_public_bytes(base64.b64decode(secret.removeprefix("whpk_")))
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.{body}".encode()
    signatures = [one.split(",") for one in headers["webhook-signature"].split(" ")]
    assert any(
        version == "v1a" and passes(key.verify, base64.b64decode(signature), signed)
        for version, signature in signatures
    )


def passes(check, *arguments):
    try:
        check(*arguments)
    except REFUSALS:
        return False
    return True


def verdict(case):
    check = globals()[f"with_{case['verifier']}"]
    return passes(check, case["secret"], case["headers"], case["body"])


print(json.dumps([verdict(case) for case in json.loads(sys.argv[1])]))
