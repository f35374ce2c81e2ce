"""Staff sign in with their company's provider, and get what their groups may do."""

from browser import HUB, api, browse, expect


def sign_in(user, login, path=""):
    user.page.context.clear_cookies()
    user.open(path)
    user.press("Sign in with your company account")
    user.page.locator("[name=login]").fill(login)
    user.page.locator("[name=password]").fill("any")
    user.press("Sign-in")
    user.press("Continue")


with browse() as user:
    # The provider's own pages ask for a font.
    user.page.context.route(
        lambda url: not url.startswith(("http://127.0.0.1:", "http://localhost:")),
        lambda route: route.abort(),
    )
    user.open("sign-in")
    user.inspect("sign-in-oidc")

    sign_in(user, "sales")
    user.sees("sales@example.com is in none of the groups")
    user.open("status")
    user.sees("Sign in")

    answers = []
    user.page.on("request", lambda request: "code=" in request.url and answers.append(request.url))
    sign_in(user, "sre", "drift")
    assert user.page.url == f"{HUB}/console/drift"
    expect(user.page.locator(".account")).to_contain_text("sre@example.com")
    user.open("tenant-defaults")
    user.sees("Forbidden")

    # What the provider sent back is worth nothing to another browser.
    user.page.context.clear_cookies()
    user.page.goto(answers[0])
    user.sees("began in another tab or browser")

    sign_in(user, "platform", "tenants")
    user.fill("Tenant", "acme")
    user.press("Open or create")
    assert (
        api("GET", "/admin/audit?tenant=acme")["items"][0]["actor"] == "user:platform@example.com"
    )
    user.press("Sign out")
    user.open("tenants")
    user.sees("Sign in")
