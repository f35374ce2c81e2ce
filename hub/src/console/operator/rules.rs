//! The form for a tenant's rules and limits, and for the defaults. It is saved as a patch of what was changed.

use crate::{
    console::{
        prelude::*,
        tenant::{editor::outdated, preview::pane},
        ui::{
            chain,
            change::{Fault, Refusal, target},
            form::{duration, list, show_list},
            patch::Patch,
        },
    },
    subscription::Rules,
};

pub const DEFAULTS: &str = "tenant-defaults";
const OFFERED: i64 = 200;
/// An empty control leaves the rule to the defaults, so an empty list needs a word.
const NO_ITEMS: &str = "[]";
const NO_TRANSFORM: &str = "no_transform";

/// Each has its member, its label and its hint.
const LISTS: [[&str; 3]; 4] = [
    ["types", "It gets only these types", "One on each line. `*` is all."],
    ["withheld_attributes", "It never sees these attributes", "Such as `cpf`."],
    ["sink_hosts", "It may send only to these hosts", "Such as `*.example.com`. `*` is all."],
    ["client_cert_urls", "Our client certificate is shown to these URLs", ""],
];
const LIMITS: [[&str; 2]; 3] = [
    ["events_per_second", "Events a second"],
    ["bytes_per_day", "Bytes a day"],
    ["subscriptions", "Subscriptions"],
];

fn show(rules: &Rules) -> Form {
    let (json, mut form) = (json!(rules), Form::default());
    ["name", "retention"]
        .into_iter()
        .for_each(|member| form.add(member, json[member].as_str().unwrap_or_default()));
    for [member, ..] in LISTS {
        let text = |items: &Vec<Value>| {
            if items.is_empty() { NO_ITEMS.into() } else { show_list(items.iter().filter_map(Value::as_str)) }
        };
        form.add(member, json[member].as_array().map(text).unwrap_or_default());
    }
    for [member, _] in LIMITS {
        form.add(
            &format!("limits.{member}"),
            json["limits"][member].as_i64().map(|limit| limit.to_string()).unwrap_or_default(),
        );
    }
    chain::show(&mut form, Hook::Transform, rules.transforms());
    form.add(NO_TRANSFORM, if rules.transform.as_ref().is_some_and(Vec::is_empty) { "on" } else { "" });
    form
}

/// The patch for `old`, or every fault in the form.
fn read(form: &Form, old: &Rules) -> Result<Patch, Refusal> {
    let (shown, mut patch, mut errors) = (show(old), Patch::default(), Vec::new());
    let has_changed = |control: &str| form.exact(control) != shown.exact(control);
    ["name", "retention"]
        .into_iter()
        .filter(|member| has_changed(member))
        .for_each(|member| patch.set(member, form.given(member)));
    if let Some(text) = form.given("retention").filter(|text| text.parse::<f64>().is_ok()) {
        errors.extend(duration(text).err().map(|why| Error::invalid("retention", why)));
    }
    for [member, ..] in LISTS.into_iter().filter(|[member, ..]| has_changed(member)) {
        patch.set(
            member,
            form.given(member).map(|text| if text == NO_ITEMS { Vec::new() } else { list(text) }),
        );
    }
    let mut limits = serde_json::Map::new();
    for (member, control) in LIMITS
        .map(|[member, _]| (member, format!("limits.{member}")))
        .into_iter()
        .filter(|(_, control)| has_changed(control))
    {
        match form.parsed::<i64>(&control) {
            Ok(limit) => _ = limits.insert(member.into(), json!(limit)),
            Err(_) => errors.push(Error::invalid(&control, "must be a whole number, in digits alone")),
        }
    }
    if !limits.is_empty() {
        patch.set("limits", limits);
    }
    if chain::has_changed(form, &shown, Hook::Transform) || has_changed(NO_TRANSFORM) {
        match chain::read(form, Hook::Transform) {
            Ok(entries) => patch.set(
                "transform",
                Some(entries).filter(|all| !all.is_empty() || form.given(NO_TRANSFORM).is_some()),
            ),
            Err(error) => errors.push(error),
        }
    }
    errors.extend(patch.each().filter_map(|one| old.patched(&one.text()).err()).map(Error::from));
    let mut faults = Vec::<Fault>::new();
    for fault in errors.into_iter().map(|error| at_control(form, error)) {
        if faults.iter().all(|known| known.control != fault.control) {
            faults.push(fault);
        }
    }
    Refusal::of_any(faults).map(|()| patch)
}

fn at_control(form: &Form, error: Error) -> Fault {
    let Fault { control, mut message } = error.into();
    let control = control.map(|field| match (field.strip_prefix(chain::OWN), field.split_once('[')) {
        (Some(control), _) => control.into(),
        (_, Some(("transform", _))) => {
            chain::control_of(form, Hook::Transform, chain::entry_of(&field), &field)
        }
        (_, Some((member, _))) => {
            list(form.get(member))
                .get(chain::entry_of(&field))
                .inspect(|item| message = format!("`{item}` {message}"));
            member.into()
        }
        _ => field.clone(),
    });
    Fault { control, message }
}

fn refuse(form: &Form, what: &str, error: Error) -> Refusal {
    match error.status {
        StatusCode::PRECONDITION_FAILED => outdated(what).into(),
        status => Refusal::at(status, at_control(form, error)),
    }
}

/// `defaults` is `None` in the form for the defaults themselves.
async fn controls(
    app: &Services,
    caller: &Caller,
    (rules, version): (&Rules, i64),
    defaults: Option<&Rules>,
) -> Result<Markup> {
    let (form, usual) = (show(rules), defaults.map(show).unwrap_or_default());
    let hint = |control: &str, hint: &str| match usual.given(control) {
        Some(default) => format!("{hint} Empty means the default: `{:.200}`.", default.replace('\n', ", ")),
        None => hint.to_owned(),
    };
    let inherited = Vec::from_iter(
        defaults.iter().flat_map(|rules| rules.transforms()).map(|link| link.plugin.to_string()),
    )
    .join(", ");
    let transforms = html! {
        (chain::view(&form, Hook::Transform, "Change each event with", &app.plugins.for_rules(caller, OFFERED).await?, true))
        @if !inherited.is_empty() || form.given(NO_TRANSFORM).is_some() {
            (form.tick(NO_TRANSFORM, &format!("With no plugin here, do not use the defaults' either ({inherited})")))
        }
    };
    Ok(html! {
        input type="hidden" name="seen" value=(etag(version));
        @if defaults.is_some() { (form.text("name", "Name", "", "")) }
        div.row { @for [member, label, advice] in LISTS { (form.lines(member, label, "", &hint(member, advice))) } }
        (transforms)
        div.row {
            @for [member, label] in LIMITS { @let control = format!("limits.{member}"); (form.text(&control, label, "", &hint(&control, ""))) }
            (form.text("retention", "Erase its events after", "", &hint("retention", "Such as `72h`, or `none`.")))
        }
        p.quiet { (prose("An empty control states no rule, and `[]` is an empty list. A change takes effect within 5 s.")) }
    })
}

fn own_rules(view: &TenantView) -> Rules {
    Rules { name: view.name.clone(), ..view.document.clone() }
}

pub async fn section(app: &Services, caller: &Caller, view: &TenantView) -> Result<Markup> {
    if caller.scope() != Scope::Manage {
        return Ok(
            html! { section.card { h2 { "The rules that hold for it" } (payload(json!(view.effective).to_string().as_bytes())) } },
        );
    }
    let (here, (defaults, _)) = (path_of(&view.tenant), app.tenants.defaults(caller).await?);
    Ok(html! {
        div.pair.editor {
            form.card data-change method="post" action=(target(caller, &format!("{here}/rules"))) {
                h2 { "Rules and limits" }
                (controls(app, caller, (&own_rules(view), view.version), Some(&defaults)).await?)
                div.actions {
                    button formaction={ (here) "/preview" } { "Preview" }
                    button.primary { @if view.status.is_deleted() { "Make it again" } @else { "Save the rules" } }
                }
            }
            (pane("Preview shows what this tenant would get under these rules. It saves nothing."))
        }
    })
}

pub async fn save(app: App, caller: Caller, params: Params, form: Form) -> Result<Done, Refusal> {
    let (tenant, seen) = (named(&params)?, IfMatch(Some(form.get("seen").into())));
    let view = app.tenants.get(&caller, &tenant).await?;
    let (patch, back) = (read(&form, &own_rules(&view))?, Done::at(path_of(tenant.as_str())));
    let text = patch.text();
    // A deleted tenant has no rules, so the patch is its whole document.
    let revision = match view.status.is_deleted() {
        true => Revision::Put(&text),
        false if patch.is_empty() => return Ok(back.saying("Nothing was changed.")),
        false => Revision::Patch(&text),
    };
    app.tenants
        .revise(&caller, &tenant, revision, &seen)
        .await
        .map_err(|error| refuse(&form, "tenant", error))?;
    Ok(back.saying("The rules are saved."))
}

pub async fn preview(app: App, caller: Caller, params: Params, form: Form) -> Result<Done, Refusal> {
    let tenant = named(&params)?;
    let patch = read(&form, &own_rules(&app.tenants.get(&caller, &tenant).await?))?;
    let rules = app
        .tenants
        .rules_after(&caller, &tenant, &patch.text())
        .await
        .map_err(|error| refuse(&form, "tenant", error))?;
    let doubts = app.samples.rule_warnings(&caller, &tenant, &rules).await?;
    let all = app.samples.rehearse(&caller, &tenant, rules).await?;
    let got = all.iter().filter(|one| matches!(one.outcome, Ok(Some(_)))).count();
    let body = html! {
        (warnings(&doubts))
        @if all.is_empty() { (empty("There is nothing to try them on", html! { "It has no events yet, and the catalog has no examples." })) }
        @else { p role="status" { "It would get " strong { (got) } " of these " (all.len()) " recent events and examples." } }
        @for Rehearsed { event_id, event_type, outcome } in &all {
            details.trial open[outcome.is_err()] {
                summary { (badge(match outcome { Ok(Some(_)) => "would be sent", Ok(None) => "withheld", Err(_) => "failed" })) " " (event_type) small { (event_id) } }
                @match outcome {
                    Ok(Some(event)) => (payload(event.to_raw().get().as_bytes())),
                    Ok(None) => p.quiet { "The tenant would not know of it." },
                    Err(error) => p { strong { (error) } },
                }
            }
        }
    };
    Ok(Done::default().showing(HtmlPage::new("Preview", body)))
}

pub async fn show_defaults(app: App, caller: Caller) -> Result<HtmlPage> {
    let (rules, version) = app.tenants.defaults(&caller).await?;
    let form = html! { div.card { (controls(&app, &caller, (&rules, version), None).await?) button.primary { "Save the defaults" } } };
    let body = html! {
        nav.trail aria-label="Breadcrumb" { a href=(TENANTS) { "Tenants" } }
        h1 { "Defaults" }
        // They are tried on the examples, and on the events of the hub's own tenant.
        (warnings(&app.samples.rule_warnings(&caller, &app.config.tenancy.tenant, &rules).await?))
        p { "Each of these holds for every tenant that does not state that rule itself." }
        (change(&caller, DEFAULTS, form))
    };
    Ok(HtmlPage::new("Defaults", body))
}

pub async fn save_defaults(app: App, caller: Caller, form: Form) -> Result<Done, Refusal> {
    let (patch, seen) =
        (read(&form, &app.tenants.defaults(&caller).await?.0)?, IfMatch(Some(form.get("seen").into())));
    let saved = app.tenants.revise_defaults(&caller, Revision::Patch(&patch.text()), &seen).await;
    saved
        .map(|_| Done::at(DEFAULTS).saying("The defaults are saved."))
        .map_err(|error| refuse(&form, "page", error))
}
