"""A merchant learns what an event looks like and gets a first one, and an operator sets that merchant's rules."""

import json
import re
import sys

from browser import Receiver, api, browse, expect, publish, until

(SCRIPT,) = sys.argv[1:]
POSTED = "transaction.posted@1"


def reads_the_catalog(user):
    user.press("Catalog")
    user.fill("Search", "nothing")
    user.press("Filter")
    user.sees("Nothing fits this filter")
    user.press("Show them all")
    user.press(POSTED)
    expect(user.page.locator("tr", has_text="amount")).to_contain_text(
        "textalways thereWhat was paid"
    )
    user.inspect("catalog-type")
    return user.page.locator("section pre").first.inner_text()


def subscribes(user, receiver):
    user.press("Subscribe")
    shown = user.page.locator("form[data-change] :is(input, select, textarea):visible")
    assert set(shown.evaluate_all("all => all.map(it => it.name)")) == {
        "webhook.url",
        "type",
        "name",
    }
    assert "CloudEvent" not in user.text()
    user.inspect("editor-first")
    user.fill("URL", receiver.url)
    last4, pin = (user.page.locator(f"[name=hide][value='/{name}']") for name in ("last4", "pin"))
    expect(last4).to_be_hidden()
    user.tick("card.charged@1")
    expect(last4).to_be_visible()
    pin.check()
    assert user.field("The field").select_option(label="any of tags") == ["/tags/*"]
    user.field("The field").select_option(label="amount")
    user.field("Test").select_option(label="is at least")
    user.fill("Value", "1.000,00")
    user.press("Preview")
    assert "such as 1000.50" in user.faults()["Value"]
    user.fill("Value", "10")
    user.press("Preview")
    user.sees("2 of these 2 examples from the catalog would be sent")
    user.field("Then change it with").select_option("template")
    user.sees(api("GET", "/v1/plugins/template")["about"]["description"])
    user.inspect("editor-fields")
    user.field("Then change it with").select_option("")
    user.press("Create")
    user.control("Copy").click()
    expect(user.control("Copied")).to_be_visible()
    user.press("Go to the subscription")
    assert user.page.locator(".notice.warn").count() == 0
    user.press("Edit")
    expect(user.field("Value")).to_have_value("10")
    expect(pin).to_be_checked()
    user.fill("Value", "20")
    user.press("Save")
    user.sees("Saved.")
    return user.page.url.split("/console/")[1]


def gets_events(user, receiver, example):
    user.press("Catalog")
    user.press(POSTED)
    user.press("Send a test")
    user.sees("HTTP 204")
    assert receiver.got[0][1]["data"] == {"amount": "25.00"}
    publish(1, data={"amount": "5.00"})
    publish(2)
    publish(3, source="cards", type="card.charged")
    until(lambda: set(receiver.taken()[1:]) == {"e2", "e3"})
    headers, event, _ = receiver.got[-1]
    assert event["data"] == {"amount": "25.00"}
    head, body = example.split("\n\n")
    assert f"Content-Type: {headers['content-type']}\n" in head
    assert all(name in headers for name in re.findall(r"\n([\w-]+): ", head))
    assert json.loads(body)["data"] == {"amount": "25.00", "pin": 1}


def is_told_of_every_mistake(user, path):
    user.open("subscriptions/new")
    user.tick("All events")
    user.field("Send only if").select_option("json-filter")
    wrong = {
        "URL": "ftp://x",
        "A signing secret of your own": "x",
        "Its config, in JSON": '{"a": 1}',
    }
    for label, text in wrong.items():
        user.fill(label, text)
    user.press("Create")
    assert set(user.faults()) == set(wrong)
    user.fill("URL", "https://127.0.0.1:9")
    for header, says in [
        ("Host: a", "Host is set by the hub"),
        ("X-City: São Paulo", "X-City may have only ASCII"),
    ]:
        user.fill("Headers", f"X-A: 1\n{header}\nX-Z: 2")
        user.press("Create")
        assert user.faults()["Headers"].startswith(says)
    asked = user.times_asked
    user.page.reload()
    assert user.times_asked == asked + 1

    condition = {"plugin": "json-filter", "config": {"pointer": "/data/amount", "gt": 1}}
    patch = {"match": [condition], "filters": [{"exact": {"region": "br"}}]}
    assert len(api("PATCH", f"/v1/{path}", patch)["warnings"]) == 2
    user.open(path)
    user.sees("a pointer begins inside the data, so write /amount")
    user.sees("the attribute region, in a filter, fits no recent event or example")

    user.press("Plugins")
    user.field("File").set_input_files(SCRIPT)
    user.fill("Name", "Redact")
    user.press("Upload")
    assert api("GET", "/v1/plugins/redact")["owner"] == "operator"
    user.tick("Replace it")
    user.press("Upload")
    assert api("GET", "/v1/plugins/redact")["owner"] == "tenant"


def filters_the_list(user, receiver, path):
    api("POST", f"/v1/{path}/pause")
    api("POST", "/v1/subscriptions", {"name": "Ação", "types": ["*"], "sink": {"kind": "pull"}})
    for query, rows in [
        ("", 2),
        ("q=AÇÃO", 1),
        (f"q={receiver.url}", 1),
        ("state=paused", 1),
        ("state=failing", 0),
    ]:
        user.open(f"subscriptions?{query}")
        expect(user.page.locator("tbody tr")).to_have_count(rows)
    user.sees("Nothing fits this filter")


def sets_the_rules(user):
    api("PUT", "/admin/tenants/other", {"name": "Café Azul"})
    for query, rows in [("q=azul", 1), ("state=suspended", 0), ("state=active", 2)]:
        user.open(f"tenants?{query}")
        expect(user.page.locator("tbody tr")).to_have_count(rows)
    user.press("Defaults")
    user.fill("Events a second", "500")
    user.fill("It gets only these types", "*, transactoin.posted")
    user.press("Save the defaults")
    expect(user.page.locator(".notice.warn")).to_contain_text("transactoin.posted")
    for lifetime in ("400d", "1ms"):
        key = api(
            "POST", "/admin/keys", {"tenant": "default", "scopes": ["read"], "expires": lifetime}
        )
        user.open("tenants/default")
        user.sees(
            key["expires_at"][:4] + "," if lifetime == "400d" else re.compile(r"UTC\s*expired")
        )
    user.sees("Empty means the default: 500")
    user.sees("3 events in 30 days")
    user.fill("It gets only these types", "transaction.*")
    user.field("Change each event with").select_option("redact")
    user.fill("Its config, in JSON", '{"remove": ["/pin", "/data/internal"]}')
    user.press("Preview")
    user.sees("It would get 3 of these 5")
    user.sees("/data/internal, in redact, fits no recent event or example")
    user.inspect("tenant-rules")
    user.press("Save the rules")
    user.sees("/data/internal, in redact, fits no recent event or example")
    user.press("e2")
    assert '"amount"' in user.text() and '"pin"' not in user.text()
    user.press("default")
    user.press("See all of it")
    user.sees("subscription.created")
    user.inspect("audit")
    user.press("default")
    user.press("Open its portal")
    user.press("Go in")
    expect(user.page.locator(".top")).to_contain_text("read-only")
    user.sees("Ação")
    api("POST", "/admin/tenants/default/suspend")
    user.open("tenants/default/events")
    user.sees("e2")


with browse() as user:
    receiver = Receiver()
    user.sign_in()
    example = reads_the_catalog(user)
    path = subscribes(user, receiver)
    gets_events(user, receiver, example)
    is_told_of_every_mistake(user, path)
    filters_the_list(user, receiver, path)
    sets_the_rules(user)
