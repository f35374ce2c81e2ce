"""Follows a pull subscription, and acknowledges each page once it is dealt with.

STREAMING_HUB_API_KEY=... python pull.py http://127.0.0.1:8080 SUBSCRIPTION_ID
"""

import argparse
import json
import os
import sys
import time
from decimal import Decimal
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, urlencode
from urllib.request import Request, urlopen


class WentBack(Exception):
    """The hub's database lost its last commits, so the reader's position means nothing any more."""


def act(event: dict[str, Any]) -> None:
    """Your work goes here. After a crash, what was not acknowledged comes again."""
    print("got", json.dumps(event["id"]), json.dumps(event["type"]), flush=True)


def call(url: str, key: str, body: dict[str, Any] | None = None) -> Any:
    """Waits out a rate limit or an outage. Any other error is for a person to mend."""
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    request = Request(url, json.dumps(body).encode() if body else None, headers)
    while True:
        try:
            with urlopen(request, timeout=75) as response:
                # Decimal, because a float would round an amount.
                return json.load(response, parse_float=Decimal)
        except HTTPError as error:
            if error.code != 429 and error.code < 500:
                problem = error.read().decode()
                if error.code == 409 and json.loads(problem).get("field") == "check":
                    raise WentBack from error
                sys.exit(f"{error.code}: {problem}")
            time.sleep(int(error.headers.get("Retry-After", "1")))
        except (OSError, HTTPException) as error:
            print(f"trying again: {error}", file=sys.stderr)
            time.sleep(1)


def follow(hub: str, key: str, subscription: str) -> None:
    # Without `after`, reading starts at the last acknowledgement.
    query: dict[str, str | int] = {"subscription": subscription, "limit": 200, "wait": "60s"}
    while True:
        page = call(f"{hub}/v1/events?{urlencode(query)}", key)
        for item in page["items"]:
            act(item["event"])
        ack = {"sequence": page["next"], "check": page["check"]}
        call(f"{hub}/v1/subscriptions/{quote(subscription)}/ack", key, ack)
        query.update(after=page["next"], check=page["check"])
        if "expired" in page:
            print(f"{page['expired']} events expired unread", file=sys.stderr)
        if "blocked" in page:
            print(f"blocked: {page['blocked']['error']}", file=sys.stderr)
            time.sleep(5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hub")
    parser.add_argument("subscription")
    options = parser.parse_args()
    key = os.environ.get("STREAMING_HUB_API_KEY", "").strip()
    if not key:
        sys.exit("Set STREAMING_HUB_API_KEY to a key with the tenant scope.")
    while True:
        try:
            follow(options.hub.strip().rstrip("/"), key, options.subscription.strip())
        except WentBack:
            print("the hub went back in time, so some events may come again", file=sys.stderr)


if __name__ == "__main__":
    main()
