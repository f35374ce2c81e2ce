//! The list of subscriptions, with their health at a glance.

use crate::console::prelude::*;

const SHOWN_TYPES: usize = 3;

pub async fn list(app: App, caller: Caller, mut params: Params) -> Result<HtmlPage> {
    let form = Form::of_query(&mut params, &["q", "state"])?;
    let filter = SubscriptionFilter { state: form.parsed("state")?, q: form.given("q").map(String::from) };
    let (page, mut rows) =
        (app.subscription_lists.list(&caller, &filter, paging(&mut params)?).await?, Vec::new());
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
                @if document.name.is_some() { small { (document.sink.label()) } }
            },
            state(&health),
            html! {
                @for selector in document.types.iter().take(SHOWN_TYPES) { code { (selector) } " " }
                @if document.types.len() > SHOWN_TYPES { span.quiet { "+" (document.types.len() - SHOWN_TYPES) } }
            },
            html! { (percent(health.success_rate)) },
            html! { (health.backlog) },
            html! { (health.outstanding) },
            html! { div.spark { (Chart::of_attempts(&buckets).bars()) } },
        ]);
    }
    let period = roughly(app.config.health.window);
    let body = html! {
        header { h1 { "Subscriptions" } @if caller.scope() == Scope::Tenant { a.button.primary href="subscriptions/new" { "New subscription" } } }
        @if !rows.is_empty() || form.has_any() {
            (filter_bar(SUBSCRIPTIONS, html! {
                (form.text("q", "Name or URL", "", "")) (form.one_of("state", "State", SubscriptionState::ALL.iter().map(|state| state.as_str())))
            }))
        }
        @if !rows.is_empty() {
            (table(["Subscription", "State", "Types", &format!("Success in {period}"), "Backlog", "Outstanding failures", "Last 24 hours"], rows))
        } @else if page.next_cursor.is_some() {
            (empty("None so far", html! { "There are more to look through, on the next page." }))
        } @else {
            (no_rows(SUBSCRIPTIONS, &form, empty("No subscriptions yet", html! { "A subscription sends the events that you choose to your endpoint, or to a queue." })))
        }
        (pager(SUBSCRIPTIONS, &form, page.next_cursor.as_deref()))
    };
    Ok(HtmlPage::new("Subscriptions", body))
}
