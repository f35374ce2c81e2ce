//! The list of subscriptions, with their health at a glance.

use crate::console::prelude::*;

const SHOWN_TYPES: usize = 3;

pub async fn list(app: App, caller: Caller, mut params: Params) -> Result<HtmlPage> {
    let (page, mut rows) = (app.subscriptions.list(&caller, paging(&mut params)?).await?, Vec::new());
    for subscription @ Subscription { document, .. } in &page.items {
        let health = match app.health.get(&caller, subscription).await {
            // It has been deleted since it was listed.
            Err(error) if error.status == StatusCode::NOT_FOUND => continue,
            health => health?,
        };
        let buckets = app.health.buckets(&caller, subscription, Range::Day.buckets()).await?;
        rows.push([
            html! {
                a.name href=(path(subscription)) { (name(subscription)) }
                @if document.name.is_some() { small { (destination(&document.sink)) } }
            },
            state(&health),
            html! {
                @for selector in document.types.iter().take(SHOWN_TYPES) { code { (selector) } " " }
                @if document.types.len() > SHOWN_TYPES { span.quiet { "+" (document.types.len() - SHOWN_TYPES) } }
            },
            html! { (percent(health.success_rate)) },
            html! { (health.backlog) },
            html! { (health.outstanding) },
            html! { div.spark { (chart::bars(&buckets)) } },
        ]);
    }
    let period = roughly(app.config.health.window);
    let body = html! {
        header { h1 { "Subscriptions" } @if caller.scope() == Scope::Tenant { a.button.primary href="subscriptions/new" { "New subscription" } } }
        @if rows.is_empty() {
            (empty("No subscriptions yet", html! {
                "A subscription sends the events that you choose to a webhook or a queue."
            }))
        } @else {
            (table(["Subscription", "State", "Types", &format!("Success in {period}"), "Backlog", "Outstanding failures", "Last 24 hours"], rows))
            (pager(SUBSCRIPTIONS, &Form::default(), page.next_cursor.as_deref()))
        }
    };
    Ok(HtmlPage::new("Subscriptions", body))
}
