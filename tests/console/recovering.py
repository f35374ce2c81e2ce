"""Each action is done once, and what the pages say afterwards is so."""

import re
import sys
from urllib.request import urlopen

from browser import Receiver, api, browse, expect, publish, until

# A request to this has the test stop Postgres.
(STOP_POSTGRES,) = sys.argv[1:]


def impatiently(user, name):
    """Clicks twice while the first answer is lost, clicks again, then reloads, and goes back and forward."""
    sent = []

    def lose_the_answer(route):
        sent.append(
            route.fetch(
                headers=route.request.all_headers() | {"sec-fetch-site": "same-origin"}
            ).status
        )
        route.abort()

    user.page.route(lambda url: "once=" in url, lose_the_answer, times=1)
    user.control(name).evaluate("button => { button.click(); button.click() }")
    user.sees("The hub did not answer")
    assert sent == [200]
    user.press(name)
    shown = user.page.locator("main").inner_html()
    user.page.reload()
    user.page.go_back()
    user.page.go_forward()
    return shown


def does_each_thing_once(user):
    receiver = Receiver()
    publish(0)
    user.press("New subscription")
    user.fill("Types", "*")
    user.fill("URL", receiver.url)
    assert "whsec_" in impatiently(user, "Create")
    (made,) = api("GET", "/v1/subscriptions")["items"]
    assert "HTTP 204" in impatiently(user, "Ping")
    assert len(receiver.got) == 1

    user.press("Rotate secret")
    impatiently(user, "Make a new secret")
    user.sees("Also signs until")
    user.sees("Delivered in 30 days")
    user.press("Replay")
    impatiently(user, "Start the replay")
    user.sees("done")
    user.sees("Nothing is outstanding")
    assert receiver.taken()[1:] == ["e0"]
    assert len(receiver.got[-1][0]["webhook-signature"].split()) == 2

    receiver.status = 500
    user.open(f"subscriptions/{made['id']}/deliveries/1")
    user.press("Send it again")
    expect(user.page.locator(".attempt")).to_have_count(2)
    expect(user.page.locator("header .badge")).to_have_text("delivered")
    health = api("GET", f"/v1/subscriptions/{made['id']}/health")
    assert (health["failed"], health["outstanding"]) == (0, 0), health
    api("DELETE", f"/v1/subscriptions/{made['id']}")
    user.press("Events")
    user.press("e0")
    expect(user.page.locator("tbody .badge")).to_have_text(["deleted", "delivered"])
    user.press("#1")
    user.sees("has been deleted")
    user.sees("What was sent")


def sends_all_that_was_missed(user):
    receiver = Receiver()
    document = {
        "types": ["*"],
        "sink": {"kind": "webhook", "url": receiver.url},
        "delivery": {"retry_schedule": []},
    }
    path = "subscriptions/" + api("POST", "/v1/subscriptions", document)["id"]

    def send(number, status):
        receiver.status = status
        publish(number)
        until(lambda: api("GET", f"/v1/{path}/deliveries")["items"][0]["attempts"])

    for number in range(1, 11):
        send(number, 204 if number in (4, 10) else 500)
    user.open(path)
    for action in ("Pause", "Resume"):
        user.press(action)
    expect(user.page.locator("h1 .badge")).to_have_text("failing")
    api("PATCH", f"/v1/{path}", {"delivery": {"retry_schedule": ["24h"]}})
    for number in (11, 12):
        send(number, 500)

    # A replay of the time leaves the waiting retries alone.
    api(
        "POST",
        f"/v1/{path}/replay",
        {
            "since": api("GET", "/v1/stored-events?id=e11")["items"][0]["received_at"],
            "skip_owed": True,
        },
    )
    assert (
        until(
            lambda: (
                (replay := api("GET", f"/v1/{path}/health")["replay"])["status"] == "done"
                and replay
            )
        )["queued"]
        == 0
    )

    user.press("Pause")
    user.open(f"{path}/deliveries/12")
    user.press("Retry now")
    user.sees("It waits, because the subscription is paused")
    receiver.status = 204
    user.open(path)
    user.press("Ping")
    user.press("Back to the subscription")
    user.sees("8 failed and 2 waiting")
    impatiently(user, "Send all that it missed")
    user.sees("Nothing is outstanding")
    api("POST", f"/v1/{path}/recover")
    taken = [name for name in receiver.taken() if len(name) < 4]
    assert sorted(taken) == sorted(f"e{number}" for number in range(1, 13))
    user.press("See the deliveries")
    user.sees("Outstanding failures0")
    assert "Send all" not in user.text()
    expect(user.page.get_by_role("link", name="Replayed as")).to_have_count(8)
    user.press("#1")
    user.press("Retry now")
    assert "the receiver would get it twice" in user.faults()["Send it all the same"]

    # A failure that was replayed in vain, and then delivered by hand, is not sent again.
    api("PATCH", f"/v1/{path}", {"delivery": {"retry_schedule": []}})
    send(13, 500)
    latest = lambda: api("GET", f"/v1/{path}/deliveries")["items"][0]
    first = latest()["sequence"]
    api("POST", f"/v1/{path}/recover")
    until(lambda: (job := latest())["sequence"] != first and job["status"] == "failed")
    receiver.status = 204
    api("POST", f"/v1/{path}/deliveries/{first}/retry")
    until(lambda: api("GET", f"/v1/{path}/deliveries/{first}")["status"] == "delivered")
    assert api("GET", f"/v1/{path}/health")["outstanding"] == 0
    api("POST", f"/v1/{path}/replay", {"since": "2020-01-01T00:00:00Z", "only": "failed"})
    replay = lambda: api("GET", f"/v1/{path}/health")["replay"]
    until(lambda: replay()["status"] == "done")
    assert replay()["queued"] == 0


def counts_what_a_replay_has_left(user):
    batch = [
        {"specversion": "1.0", "id": f"n{n}", "source": "s", "type": "many"} for n in range(300)
    ]
    since = api("GET", "/v1/stored-events?id=e13")["items"][0]["received_at"]
    for event in batch:
        api("POST", "/v1/events", event)
    sink = {"kind": "webhook", "url": Receiver().url}
    document = {"types": ["*"], "sink": sink, "delivery": {"rate_limit": 1}}
    path = "subscriptions/" + api("POST", "/v1/subscriptions", document)["id"]
    api("POST", f"/v1/{path}/replay", {"since": since})
    user.open(f"{path}/replay")
    user.sees(re.compile(r"\b[23]\d\d still to send"))
    api("DELETE", f"/v1/{path}")


with browse() as user:
    user.sign_in()
    does_each_thing_once(user)
    sends_all_that_was_missed(user)
    counts_what_a_replay_has_left(user)
    urlopen(STOP_POSTGRES, b"").close()
    until(lambda: user.open("subscriptions") or "See the hub's status" in user.text())
    user.press("See the hub's status")
    expect(user.page.locator("tr", has_text="postgres").locator(".badge.bad")).to_be_visible()
    user.sees("Deliveries waitingunknown")
    user.inspect("status-down")
