"""Every page, as a tenant and then an operator would go through them."""

import re
import sys

from browser import HUB, api, browse, expect

RECEIVER, PLUGIN, MARKUP = sys.argv[1:]


def create(user):
    user.press("Plugins")
    user.field("File").set_input_files(PLUGIN)
    user.press("Upload")
    user.sees("json-filter")
    user.inspect("plugins")
    user.press("Catalog")
    user.inspect("catalog")
    user.page.locator("tr", has_text="transaction.posted@1").get_by_text("Subscribe").click()

    expect(user.field("Only from this source")).to_have_value("")
    user.fill("Only from this source", "ledger")
    user.fill("Name", MARKUP)
    user.fill("Filter", "subject LIKE 'br-%' AND")
    user.field("Send only if").select_option("json-filter")
    user.fill("Its config, in JSON", '{"pointer": "/amount", "gte": "1000.00"}')
    user.fill("URL", RECEIVER)
    user.fill("Headers", "X-Token: header-secret")
    user.fill("Retry after", "")
    user.press("Preview")
    assert "At character 24" in user.faults()["Filter"]
    user.inspect("editor-refused")
    user.fill("Filter", "subject LIKE 'br-%'")
    user.press("Preview")
    user.sees("1 of these 3 recent events would be sent")
    user.sees("us-1: filter 1 does not hold: subject LIKE 'br-%'")
    user.sees("br-small: match plugin 1, json-filter, said no")
    user.page.locator(".trial summary").first.press("Enter")
    user.inspect("editor")
    user.press("Create")
    assert user.field("Signing secret").input_value().startswith("whsec_")
    user.inspect("secret")
    user.press("Go to the subscription")
    user.sees("Sourceledger")


def mend(user):
    user.press("Replay")
    user.press("Start the replay")
    user.sees("1 failed")
    user.inspect("replay")
    user.press("See the deliveries")
    user.sees("the receiver answered 500")
    expect(user.page.get_by_role("heading", level=1)).to_contain_text(MARKUP)
    user.inspect("subscription-failing")
    user.field("Status").select_option("failed")
    user.press("Filter")
    user.press(re.compile("^#"))
    expect(user.page.locator(".attempt pre")).to_have_text(MARKUP)
    user.sees(f'"description": "{MARKUP}"')
    user.inspect("delivery")
    user.press("Retry now")
    expect(user.page.locator(".attempt")).to_have_count(2)

    user.press(MARKUP)
    user.press("Edit")
    user.fill("URL", f"{RECEIVER}/mended")
    user.press("Save")
    user.press("Ping")
    user.sees("HTTP 204")
    user.inspect("ping")
    user.press("Back to the subscription")
    user.press("Send all that it missed")
    user.sees("Nothing is outstanding")
    user.press(MARKUP)
    user.press("Rotate secret")
    user.inspect("rotate")
    user.press("Subscriptions")
    user.sees("healthy")
    user.inspect("subscriptions")
    user.press(MARKUP)
    user.press("Delete")
    user.inspect("delete")


def search(user):
    user.press("Events")
    user.fill("Subject", " br-large ")
    user.fill("Type", "transaction.*")
    minute = api("GET", "/v1/stored-events?id=br-large")["items"][0]["received_at"][:16]
    for end in ("From (UTC)", "Until (UTC)"):
        user.fill(end, minute)
    user.press("Search")
    expect(user.page.locator("tbody tr")).to_have_count(1)
    user.inspect("events")
    user.press("br-large")
    expect(user.page.locator("tbody .badge")).to_have_text(["failed", "delivered"])
    user.inspect("event")
    user.press(re.compile("^#"))
    user.sees("Replayed as #")


def manage(user):
    user.press("Tenants")
    user.inspect("tenants")
    user.fill("Tenant", "a/b c")
    user.press("Open or create")
    types = "It gets only these types"
    for label, text in {
        types: "a, bad*",
        "Bytes a day": "1 GB",
        "Erase its events after": "7",
    }.items():
        user.fill(label, text)
    user.press("Save the rules")
    assert set(user.faults()) == {types, "Bytes a day", "Erase its events after"}
    assert user.faults()[types].startswith("bad* ")
    for label, text in {
        types: "transaction.*",
        "Bytes a day": "1000",
        "Erase its events after": "",
    }.items():
        user.fill(label, text)
    user.press("Make a key")
    user.sees("What you typed in “Rules and limits” is not saved")
    user.press("Save the rules")
    user.sees("The rules are saved.")
    assert api("GET", "/admin/tenants/a%2Fb%20c")["limits"] == {"bytes_per_day": 1000}
    assert api("GET", "/admin/tenants/a%2Fb%20c")["types"] == ["transaction.*"]
    user.press("Make a key")
    assert api("GET", "/v1/subscriptions", key=user.field("Key").input_value())["items"] == []
    user.press("Back to the tenant")
    user.fill("Every event of this subject", "customer")
    user.tick("I know that this cannot be undone")
    user.press("Erase")
    user.sees("nothing matched")
    user.inspect("tenant")
    user.press("Revoke")
    user.press("Revoke it")
    user.sees("revoked")
    user.press("Suspend")
    user.press("Suspend it")
    user.sees("suspended")
    user.press("Delete")
    user.press("Delete it")
    expect(user.page.locator("h1 .badge")).to_have_text("deleted")
    user.press("Make it again")
    expect(user.page.locator("h1 .badge")).to_have_text("active")


def operate(user):
    for section, text in [
        ("Status", "lerian.streaming.ledger"),
        ("Producers", "transaction.posted has no description"),
        ("Drift", "lerian.streaming.cards"),
        ("Dead letters", "no leader for partition 3"),
        ("Rejected", "is missing"),
    ]:
        user.press(section)
        user.reload_until(text)
        for summary in user.page.locator("main summary").all()[:1]:
            summary.press("Enter")
        user.inspect(section.lower().replace(" ", "-"))
    user.fill("Reason contains", "TYPE")
    user.press("Filter")
    user.page.locator("main summary").press("Enter")
    user.sees("This is cut short. The whole value has 40002 bytes.")
    user.sees("ééé")
    with user.page.expect_download() as download:
        user.control("Download the whole value").press("Enter")
    assert download.value.path().read_text() == '"' + "é" * 20_000 + '"'
    user.press("Take it in again")
    expect(user.page.get_by_role("alert")).to_contain_text("still rejected")
    user.press("Rejected")
    user.press("Take them all in")
    user.sees("2 taken in, 1 still rejected")
    user.press("Back to the list")
    user.page.locator("main summary").press("Enter")
    user.press("Delete")
    user.press("Delete it")
    user.sees("No rejected record")


with browse() as user:
    user.page.goto(HUB)
    user.inspect("sign-in")
    user.sign_in()
    for part in (create, mend, search, manage, operate):
        part(user)
    user.open("nowhere")
    user.inspect("not-found")
    user.press("Sign out")
    user.open("subscriptions")
    user.sees("Sign in")
