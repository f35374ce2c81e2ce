//! What can be subscribed to.

use crate::console::prelude::*;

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
            html! { @if caller.scope() == Scope::Tenant { a href=(link("subscriptions/new", &[("type", Some(&selector)), ("source", Some(&entry.source))])) { "Subscribe" } } },
        ]
    });
    let body = html! {
        h1 { "Catalog" }
        @if page.items.is_empty() {
            (empty("No producer has declared its events", html! {
                "A subscription can still take a type by its name, or " code { "*" } "."
            }))
        } @else {
            (table(["Type", "Source", "Description", "Version", ""], rows))
            (pager("catalog", &Form::default(), page.next_cursor.as_deref()))
        }
    };
    Ok(HtmlPage::new("Catalog", body))
}
