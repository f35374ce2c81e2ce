//! Erasing a tenant's events.

use super::records::console_path;
use crate::console::prelude::*;

pub async fn section(app: &Services, caller: &Caller, tenant: &TenantId) -> Result<Markup> {
    let (latest, form) =
        (app.erasures.list(caller, tenant, Paging::first(PAGE_ROWS)).await?.items, Form::default());
    let rows = latest.iter().map(|one| {
        let found_nothing = one.status != ErasureStatus::Running && one.erased == 0;
        let outcome = html! {
            (one.erased)
            @if found_nothing { small { "No stored event has that subject, or that source and id. Both must be exact." } }
            @if one.unowned_records > 0 {
                small {
                    (one.unowned_records) " records that name no tenant fit it too, and were kept. Delete each that is this tenant's: "
                    @for path in one.unowned.iter().map(|path| console_path(path)) { a href={ (path) "/delete" } { (path) } " " }
                }
            }
        };
        [time(one.requested_at), if found_nothing { badge("nothing matched") } else { badge(one.status) }, outcome]
    });
    let list = html! { @if !latest.is_empty() { (table(["Asked for", "Status", "Events erased"], rows)) } };
    let controls = html! {
        div.row {
            (form.text("subject", "Every event of this subject", "", ""))
            (form.text("source", "Or one event: its source", "", "")) (form.text("id", "And its id", "", ""))
        }
        (form.tick("confirmed", "I know that this cannot be undone"))
        button.danger { "Erase" }
    };
    Ok(html! {
        section.card {
            h2 { "Latest erasures" }
            (live("erasures", latest.iter().any(|one| one.status == ErasureStatus::Running), list))
            (change(caller, &format!("{}/erasures", path_of(tenant.as_str())), controls))
        }
    })
}

pub async fn erase(
    app: App,
    caller: Caller,
    params: Params,
    NewId(erasure): NewId,
    form: Form,
) -> Result<Done> {
    form.given("confirmed").ok_or_else(|| Error::invalid("confirmed", "must be ticked"))?;
    let (tenant, [subject, source, id]) =
        (named(&params)?, ["subject", "source", "id"].map(|name| form.given_exactly(name)));
    app.erasures.start(&caller, &tenant, erasure, ErasureRequest { subject, source, id }).await?;
    Ok(Done::at(path_of(tenant.as_str())))
}
