//! Finding stored events, and where each went.

use crate::console::prelude::*;

const PATH: &str = "events";

/// The attributes that a list shows.
#[derive(Default, serde::Deserialize)]
struct Head {
    id: String,
    r#type: String,
    source: String,
    subject: Option<String>,
}

fn head(stored: &StoredEvent) -> Head {
    serde_json::from_str(stored.event.get()).unwrap_or_default()
}

pub async fn search(app: App, caller: Caller, mut params: Params) -> Result<(StatusCode, HtmlPage)> {
    let form = Form::of_query(&mut params, &["subject", "id", "type", "since", "until"])?;
    let find = async {
        let kind = form
            .given("type")
            .map(str::parse)
            .transpose()
            .map_err(|why: String| Error::invalid("type", why))?;
        let [since, until] = form.range()?;
        let filter = EventFilter {
            id: form.given_exactly("id"),
            subject: form.given_exactly("subject"),
            source: None,
            r#type: kind,
            since,
            until,
        };
        app.search.find(&caller, &filter, paging(&mut params)?).await
    };
    let (status, found) = match find.await {
        Ok((found, _share)) => (StatusCode::OK, results(&found, &form)),
        Err(refusal) => (refusal.status, html! { p.notice.bad role="alert" { (prose(&refusal.detail)) } }),
    };
    let body = html! {
        h1 { "Events" }
        form.inline.card role="search" action=(PATH) {
            (form.text("subject", "Subject", "", "")) (form.text("id", "Id", "", "")) (form.text("type", "Type", "transaction.*", ""))
            (form.time("since", "From (UTC)", "")) (form.time("until", "Until (UTC)", ""))
            button.primary { "Search" }
        }
        (found)
    };
    Ok((status, HtmlPage::new("Events", body)))
}

fn results(Found { items, next_cursor, held }: &Found, form: &Form) -> Markup {
    let rows = items.iter().map(|stored| {
        let head = head(stored);
        [
            html! { a.name href={ (PATH) "/" (stored.r#ref) } { (head.id) } },
            html! { (head.r#type) small { (head.source) } },
            html! { (head.subject.unwrap_or_default()) },
            time(stored.received_at),
        ]
    });
    html! {
        @if let Some(held) = held { p.notice.warn { (held) " events cannot be shown now, because of the operator's rules." } }
        @match (items.is_empty(), next_cursor) {
            (false, _) => (table(["Event", "Type", "Subject", "Received"], rows)),
            (true, Some(_)) => (empty("None so far", html! { "There are more events to look through, on the next page." })),
            (true, None) => (empty("No event matches", html! { "A subject or an id must be exact." })),
        }
        (pager(PATH, form, next_cursor.as_deref()))
    }
}

pub async fn show(app: App, caller: Caller, params: Params) -> Result<HtmlPage> {
    let (stored, _share) = app.search.get(&caller, &params.path::<String>("ref", "event")?).await?;
    let (title, mut rows) = (format!("Event {}", head(&stored).id), Vec::new());
    for (at, delivery) in stored.deliveries.iter().flatten().enumerate() {
        let (id, sequence) = (delivery.subscription, delivery.sequence);
        // An event may go to thousands. Looking up each one's name would make the page slow.
        let named =
            if at < PAGE_ROWS as usize { app.subscriptions.get(&caller, id).await.ok() } else { None };
        rows.push([
            html! { a href={ (SUBSCRIPTIONS) "/" (id) } { (named.as_ref().map_or(id.to_string(), name)) } },
            html! { a.name href={ (SUBSCRIPTIONS) "/" (id) "/deliveries/" (sequence) } { "#" (sequence) } },
            badge(delivery.status),
        ]);
    }
    let body = html! {
        nav.trail aria-label="Breadcrumb" { a href=(PATH) { "Events" } }
        h1 { (title) }
        p.quiet { "Received " (time(stored.received_at)) }
        h2 { "Deliveries" }
        @if rows.is_empty() { (empty("No subscription took it", html! { "A subscription's preview says why it would not." })) }
        @else { (table(["Subscription", "Delivery", "Status"], rows)) }
        h2 { "The event" }
        (payload(stored.event.get().as_bytes()))
    };
    Ok(HtmlPage::new(title, body))
}
