"""The portal, in a frame on a platform's own site."""

import sys

from browser import HUB, Receiver, User, api, browse, expect, publish, until

# One server: as the platform's site, as another site, and as a third party on the hub's own site.
PLATFORM, STRANGER, THIRD_PARTY = sys.argv[1:]


def link(**request):
    return api("POST", "/admin/tenants/acme/portal", request)["url"]


def embed(page, url, site=PLATFORM):
    page.goto(site)
    page.evaluate(
        """src => new Promise(onload => document.body.append(
            Object.assign(document.createElement("iframe"), {src, onload, width: 1200, height: 700})))""",
        url,
    )
    return User(page.frames[1])


with browse() as user:
    page, receiver = user.page, Receiver()
    embed(page, f"{THIRD_PARTY}/set-cookie")
    assert embed(page, f"{THIRD_PARTY}/cookie").page.locator("body").inner_text() == "none"
    api(
        "POST",
        "/v1/subscriptions",
        {"name": "not Acme's", "types": ["*"], "sink": {"kind": "pull"}},
    )
    api("PUT", "/admin/tenants/acme", {})
    ledger = api("POST", "/admin/keys", {"tenant": "acme", "scopes": ["producer"]})["key"]

    url = link(actor="owner-17")
    merchant = embed(page, url)
    expect(merchant.page.locator(".top")).to_have_text(
        "Acme <Pay>SubscriptionsEventsCatalogPlugins"
    )
    merchant.sees("No subscriptions yet")
    merchant.press("New subscription")
    merchant.fill("Types", "*")
    merchant.fill("URL", receiver.url)
    merchant.press("Create")
    merchant.press("Go to the subscription")
    publish(1, ledger)
    actors = [entry["actor"] for entry in api("GET", "/admin/audit?tenant=acme")["items"]]
    assert f"portal:{url.split('/')[-2]}:owner-17" in actors
    base, subscription = merchant.page.url.split("/subscriptions/")
    for operators in ("status", "tenants", "sign-in"):
        embed(page, f"{base}/{operators}").sees("there is no such page")
    # The frame can be loaded again, but the link is spent for everyone else.
    embed(page, url).sees(receiver.url)
    page.goto(url)
    user.sees("This link has been used")
    assert user.page.locator("main a").count() == 0
    page.goto(f"{base}/subscriptions")
    user.sees("Your browser did not keep this page's cookie")

    for framed, site in [
        (link(), STRANGER),
        (f"{HUB}/console/sign-in", PLATFORM),
        (f"{HUB}/docs", PLATFORM),
    ]:
        assert embed(page, framed, site).page.url.startswith("chrome-error:"), framed

    reader = embed(page, link(read_only=True))
    own = reader.page.url.removesuffix("/subscriptions")
    for path in ["subscriptions", "catalog", "plugins"] + [
        f"subscriptions/{subscription}{tail}" for tail in ("", "/replay", "/deliveries/1")
    ]:
        reader.page.goto(f"{own}/{path}")
        assert (
            "Forbidden" not in reader.text()
            and reader.page.locator("form[method=post]").count() == 0
        ), path
        for name in ("New subscription", "Edit", "Delete", "Rotate secret", "Write a script"):
            assert reader.control(name).count() == 0, (path, name)
    reader.page.goto(f"{own}/subscriptions/new")
    reader.sees("This view is read-only")
    pause = "path => fetch(path, {method: 'POST'}).then(response => response.status)"
    assert reader.page.evaluate(pause, f"subscriptions/{subscription}/pause") == 403
    assert (
        reader.page.evaluate(
            pause, f"{base}/subscriptions/{subscription}/pause".replace(base, own[:-1] + "x")
        )
        == 401
    )

    page.goto(link())
    user.inspect("portal")
    for action, says in [
        ("suspend", "This account is suspended"),
        ("resume", "This visit has ended"),
    ]:
        api("POST", f"/admin/tenants/acme/{action}")
        until(lambda says=says: says in embed(page, f"{base}/subscriptions").text())
    merchant = embed(page, link())
    api("DELETE", "/admin/tenants/acme")
    merchant.press("Events")
    merchant.sees("This visit has ended")
