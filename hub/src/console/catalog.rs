//! What can be subscribed to.

use super::prelude::*;

pub async fn list(app: App, caller: Caller, mut params: Params) -> Result<HtmlPage> {
    let page = app.catalog.list(&caller, None, paging(&mut params)?).await?;
    let rows = page.items.iter().map(|entry| {
        let selector = format!("{}@{}", entry.event_key, entry.major);
        [
            html! { code { (selector) } @if entry.deprecated { " " (badge("deprecated")) } },
            html! { (entry.source) },
            html! {
                (entry.description.as_deref().unwrap_or_default())
                @if let Some(schema) = &entry.schema { details { summary { "Schema" } (payload(schema.get().as_bytes())) } }
            },
            html! { (entry.schema_version) },
            html! { a href=(link("/console/subscriptions/new", &[("type", Some(&selector))])) { "Subscribe" } },
        ]
    });
    let body = html! {
        h1 { "Catalog" }
        @if page.items.is_empty() {
            (empty("No producer has declared its events", html! {
                "You can still " a href="/console/subscriptions/new" { "subscribe" } " to a type by its name, or to " code { "*" } "."
            }))
        } @else {
            (table(["Type", "Source", "Description", "Version", ""], rows))
            (pager("/console/catalog", &[], page.next_cursor.as_deref()))
        }
    };
    Ok(HtmlPage::new("Catalog", body))
}
