//! What can be subscribed to.

use std::sync::Arc;

use axum::extract::State;
use maud::html;

use super::{
    frame::Page,
    widgets::{PAGE_ROWS, badge, empty, link, pager, payload, table},
};
use crate::api::{Api, Result, query::Params};

pub async fn list(State(api): State<Arc<Api>>, mut params: Params) -> Result<Page> {
    let page = api.catalog(None, params.page()?.0, PAGE_ROWS).await?;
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
    Ok(Page::new("Catalog", body))
}
