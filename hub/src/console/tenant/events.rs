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

pub async fn search(app: App, caller: Caller, params: Params) -> Result<(StatusCode, HtmlPage)> {
    search_at(&app, &caller, params, PATH).await
}

/// `path` is the page's own: the operator reads a tenant's events under that tenant's page.
pub async fn search_at(
    app: &Services,
    caller: &Caller,
    mut params: Params,
    path: &str,
) -> Result<(StatusCode, HtmlPage)> {
    let form = Form::of_query(&mut params, &["subject", "id", "type", "since", "until"])?;
    let find = async {
        let [since, until] = form.range()?;
        let filter = EventFilter {
            id: form.given_exactly("id"),
            subject: form.given_exactly("subject"),
            source: None,
            r#type: form.parsed("type")?,
            since,
            until,
        };
        app.search.find(caller, &filter, paging(&mut params)?).await
    };
    let (status, found) = match find.await {
        Ok((found, _share)) => (
            StatusCode::OK,
            html! { (results(path, &found, &form)) (pager(path, &form, found.next_cursor.as_deref())) },
        ),
        Err(error) if error.status.is_server_error() => return Err(error),
        Err(refusal) => (refusal.status, html! { p.notice.bad role="alert" { (prose(&refusal.detail)) } }),
    };
    let body = html! {
        h1 { "Events" }
        form.inline.card role="search" action=(path) {
            (form.text("subject", "Subject", "", "")) (form.text("id", "Id", "", "")) (form.text("type", "Type", "transaction.*", ""))
            (form.time("since", "From (UTC)", "")) (form.time("until", "Until (UTC)", ""))
            button.primary { "Search" }
        }
        (found)
    };
    Ok((status, HtmlPage::new("Events", body)))
}

pub fn results(path: &str, Found { items, next_cursor, held }: &Found, form: &Form) -> Markup {
    let rows = items.iter().map(|stored| {
        let head = head(stored);
        [
            html! { a.name href={ (path) "/" (stored.r#ref) } { (head.id) } },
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
            (true, None) if form.has_any() => (empty("No event fits this search", html! { "A subject or an id must be exact. " a href=(path) { "Show them all" } })),
            (true, None) => (empty("No events yet", html! { "Each one shows here, whether or not a subscription takes it." })),
        }
    }
}

pub async fn show(app: App, caller: Caller, params: Params) -> Result<HtmlPage> {
    show_under(&app, &caller, &params, PATH).await
}

/// Only the tenant's own page links to its subscriptions.
pub async fn show_under(app: &Services, caller: &Caller, params: &Params, path: &str) -> Result<HtmlPage> {
    let (stored, _share) = app.search.get(caller, &params.path::<String>("ref", "event")?).await?;
    let (title, mut rows) = (format!("Event {}", head(&stored).id), Vec::new());
    let named =
        |text: String, to: String| html! { @if path == PATH { a href=(to) { (text) } } @else { (text) } };
    for (at, delivery) in stored.deliveries.iter().flatten().enumerate() {
        let (id, sequence) = (delivery.subscription, delivery.sequence);
        // An event may go to thousands. Looking up each one's name would make the page slow.
        let found =
            if at < PAGE_ROWS as usize { Some(app.subscriptions.get(caller, id).await) } else { None };
        let own = format!("{SUBSCRIPTIONS}/{id}");
        rows.push([
            match found {
                Some(Ok(subscription)) => named(name(&subscription), own.clone()),
                Some(Err(error)) if error.status == StatusCode::NOT_FOUND => {
                    html! { (id) " " (badge("deleted")) }
                }
                _ => named(id.to_string(), own.clone()),
            },
            named(format!("#{sequence}"), format!("{own}/deliveries/{sequence}")),
            badge(delivery.status),
        ]);
    }
    let is_waiting = stored.deliveries.iter().flatten().any(|one| one.status == DeliveryStatus::Pending);
    let deliveries = html! {
        @if rows.is_empty() { (empty("No subscription took it", html! { "A subscription's preview says why it would not." })) }
        @else { (table(["Subscription", "Delivery", "Status"], rows)) }
    };
    let body = html! {
        nav.trail aria-label="Breadcrumb" { a href=(path) { "Events" } }
        h1 { (title) }
        p.quiet { "Received " (time(stored.received_at)) }
        h2 { "Deliveries" }
        (live("deliveries", is_waiting, deliveries))
        h2 { "The event" }
        (payload(stored.event.get().as_bytes()))
    };
    Ok(HtmlPage::new(title, body))
}
