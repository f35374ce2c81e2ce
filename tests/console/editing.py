"""The editors lose nothing that is typed, and change nothing that is not."""

import sys
from random import Random

from browser import Receiver, User, api, browse, expect, publish, until
from documents import CERT, KEY, document

(OTHER_KEY,) = sys.argv[1:]
ANY = "export const match = () => true; export const transform = event => event"


def saves_only_what_changed(user):
    random = Random(19)
    for kind in ["webhook"] * 8 + [
        "pull",
        "sqs",
        "eventbridge",
        "rabbitmq",
        "rabbitmq",
        "kafka",
    ] * 2:
        path = "subscriptions/" + api("POST", "/v1/subscriptions", document(random, kind))["id"]
        before = api("GET", f"/v1/{path}")
        user.open(f"{path}/edit")
        user.press("Save")
        assert user.page.url.endswith(path), user.text()
        assert api("GET", f"/v1/{path}") == before
        if random.random() < 0.5:
            user.open(f"{path}/edit")
            user.fill("Name", "renamed")
            user.press("Save")
            after = api("GET", f"/v1/{path}")
            assert after == before | {"name": "renamed", "updated_at": after["updated_at"]}
        api("DELETE", f"/v1/{path}")


def names_every_mistake(user):
    user.open("subscriptions/new")
    user.field("SQS").check()
    typed = {"Queue": "my-queue", "Region": "Paris", "Secret access key": "hush"}
    for label, text in typed.items():
        user.fill(label, text)
    user.page.locator("[name='delivery.timeout']").evaluate("control => control.value = '9'")
    user.press("Create")
    faults = user.faults()
    assert set(faults) == {"Queue", "Region", "Access key id", "Timeout"}, faults
    user.sees("Which events: choose at least one")
    assert faults["Access key id"] == "Is required with “Secret access key”."
    assert {label: user.field(label).input_value() for label in typed} == typed

    user.fill("Types", "*")
    user.fill("Timeout", "9s")
    user.field("RabbitMQ").check()
    user.fill("Broker", "amqp://user@127.0.0.1:9")
    user.fill("Exchange", "x" * 300)
    user.press("Create")
    assert set(user.faults()) == {"Broker", "Exchange"}
    expect(user.field("Broker")).to_have_value("amqp://user@127.0.0.1:9")

    user.field("Pull API").check()
    user.fill("Delete it once unread for", "7")
    user.press("Create")
    assert user.faults() == {"Delete it once unread for": "Needs a unit: 7s, 7m, 7h or 7d."}
    assert api("GET", "/v1/subscriptions")["items"] == []


def has_every_sink_field(user):
    user.open("subscriptions/new")
    user.field("Format").select_option("batch")
    user.field("Signature").select_option("custom")
    for box in (
        "Get a token with OAuth2",
        "Use a client certificate or a private CA",
        "The URL is a secret: never show it again",
    ):
        user.tick(box)
    for label, text in {
        "Types": 'a, b\n"c,d"',
        "URL": "https://127.0.0.1:9/hush",
        "Events in a request, at most": "5",
        "What is signed": "{body} ",
        "Signature headers": "X-Sig: {signature}",
        "Token URL": "https://127.0.0.1:9/token",
        "Client id": "me",
        "Client secret": "hush",
        "Scopes": "read write",
        "Client certificate": CERT,
        "Private key": KEY,
        "A signing secret of your own": "sixteen bytes or more",
    }.items():
        user.fill(label, text)
    user.inspect("editor-webhook")
    user.press("Create")
    expect(user.field("Signing secret")).to_have_value("sixteen bytes or more")
    user.page.reload()
    made = api("GET", "/v1/subscriptions")["items"][0]
    sink = made["sink"]
    assert (
        made["types"] == ["a", "b", "c,d"]
        and "url" not in sink
        and sink["tls"]["subject"] == "CN=a"
    )
    assert (sink["batch"]["max_events"], sink["signing"]["content"], sink["oauth2"]["scopes"]) == (
        5,
        "{body} ",
        ["read", "write"],
    )
    user.press("Edit")
    assert "hush" not in user.page.content()
    user.tick("Get a token with OAuth2")
    user.fill("Signature headers", "X-Other: {signature}")
    user.press("Save")
    del sink["oauth2"]
    sink["signing"]["headers"] = {"X-Other": "{signature}"}
    assert api("GET", f"/v1/subscriptions/{made['id']}")["sink"] == sink


def warns_and_keeps_the_typing(user):
    first, second = Receiver(), Receiver()
    sink = {"kind": "webhook", "url": first.url, "headers": {"X-Old": "1"}}
    path = "subscriptions/" + api("POST", "/v1/subscriptions", {"types": ["*"], "sink": sink})["id"]
    user.open(f"{path}/edit")
    user.fill("Headers", "X-New: 2")
    user.press("Preview")
    user.fill("URL", second.url)
    user.press("Save")
    assert "x-old" in user.faults()["Save without them"]
    user.tick("Save without them")
    user.press("Save")
    publish(1)
    headers = until(lambda: second.got)[0][0]
    assert (headers["x-new"], headers["x-old"]) == ("2", None)

    user.open(f"{path}/edit")
    user.fill("Name", "mine")
    api("PATCH", f"/v1/{path}", {"name": "theirs"})
    user.press("Save")
    user.sees("Someone has changed this subscription")
    expect(user.field("Name")).to_have_value("mine")
    assert api("GET", f"/v1/{path}")["name"] == "theirs"

    user.open(f"{path}/edit")
    user.fill("Headers", "X-New: mine")
    api("PATCH", f"/v1/{path}", {"sink": {"headers": {"X-New": "theirs"}}})
    user.press("Save")
    user.sees("Someone has changed this subscription")

    user.open("subscriptions/new")
    user.fill("Types", "other.*")
    user.press("Preview")
    user.sees("no selector takes its type, transaction.posted")
    user.fill("URL", first.url)
    user.fill("Headers", "X-Kept: 3")
    other_tab = User(user.page.context.new_page())
    other_tab.sign_in(OTHER_KEY)
    user.press("Create")
    user.sees("you have since signed in as another")
    assert api("GET", "/v1/subscriptions", key=OTHER_KEY)["items"] == []
    other_tab.press("Sign out")
    user.press("Create")
    user.sees("Your sign-in has run out")
    other_tab.sign_in()
    other_tab.page.close()
    user.press("Create")
    assert api("GET", "/v1/subscriptions")["items"][0]["sink"]["header_names"] == ["x-kept"]


def shows_the_secret_of_a_queue_that_becomes_a_webhook(user):
    queue = {"kind": "rabbitmq", "url": "amqp://u:p@127.0.0.1:9", "exchange": "events"}
    path = (
        "subscriptions/"
        + api("POST", "/v1/subscriptions", {"types": ["none"], "sink": queue})["id"]
    )
    user.open(f"{path}/edit")
    user.field("Webhook").check()
    user.fill("URL", "https://127.0.0.1:9")
    user.press("Save")
    assert user.field("Signing secret").input_value().startswith("whsec_")


def tries_a_script_and_offers_its_update(user):
    user.press("Plugins")
    user.press("Write a script")
    user.fill("Name", "mine")
    user.fill("Script", "export function match( {")
    user.press("Preview")
    assert "line 1" in user.faults()["Script"]
    script = ANY.replace(
        "event => event", "event => { delete event.data.pin; console.log('tried'); return event }"
    )
    user.fill("Script", script)
    user.press("Preview")
    user.sees("1 of these 1 recent events would be sent")
    user.sees("tried")
    user.fill("Script", ANY + "; export const request = () => { throw Error('the new hook') }")
    user.sees("The form has changed since this preview")
    user.press("Preview")
    user.sees("the new hook")
    user.sees("0 of these 1")
    user.fill("Script", script)
    user.inspect("script")
    assert [plugin["name"] for plugin in api("GET", "/v1/plugins")["items"]] == ["any"]
    user.press("Save")

    using = {"types": ["*"], "transform": [{"plugin": "mine"}], "sink": {"kind": "pull"}}
    using["match"] = [{"plugin": "any"}]
    path = "subscriptions/" + api("POST", "/v1/subscriptions", using)["id"]
    publish(2)
    user.open(f"{path}/deliveries/1")
    event, sent = (
        user.page.locator("section", has_text=title).locator("pre")
        for title in ("The event", "What the receiver gets")
    )
    assert '"pin"' in event.inner_text() and '"pin"' not in sent.inner_text()
    user.inspect("delivery-transformed")

    user.open("plugins/mine/edit")
    expect(user.field("Script")).to_have_value(script)
    user.fill("Script", ANY + "\n")
    user.press("Save")
    user.open(path)
    user.sees("There is a newer version of mine")
    other = api("GET", "/v1/plugins/any")["digest"]
    api("PUT", "/v1/plugins/any", ANY + "\n\n")
    user.press("Update")
    assert api("GET", f"/v1/{path}")["match"][0]["digest"] == other
    assert (
        api("GET", f"/v1/{path}")["transform"][0]["digest"]
        == api("GET", "/v1/plugins/mine")["digest"]
    )
    user.sees("There is a newer version of any")
    api("PATCH", f"/v1/{path}", {"match": []})

    user.press("Plugins")
    user.press("Delete")
    user.sees("Delete the plugin any?")
    assert len(api("GET", "/v1/plugins")["items"]) == 2
    user.press("Delete it")
    assert len(api("GET", "/v1/plugins")["items"]) == 1


with browse() as user:
    api("PUT", "/v1/plugins/any", ANY)
    user.sign_in()
    saves_only_what_changed(user)
    names_every_mistake(user)
    has_every_sink_field(user)
    warns_and_keeps_the_typing(user)
    shows_the_secret_of_a_queue_that_becomes_a_webhook(user)
    tries_a_script_and_offers_its_update(user)
