//! A subscription's deliveries, and each one with its attempts and its payload.

use crate::{console::prelude::*, subscription::Format};

pub async fn list(app: &Services, caller: &Caller, of: &Subscription, params: &mut Params) -> Result<Markup> {
    let (status, event_id) = (params.take::<DeliveryStatus>("status")?, params.take_exact("event_id")?);
    let filter = DeliveryFilter { status, event_id: event_id.as_deref(), ..DeliveryFilter::default() };
    let page = app.deliveries.list(caller, &of.into(), &filter, paging(params)?).await?;

    let (here, status) = (path(of), status.map(|status| status.to_string()));
    let form = Form::of(&[("status", status.as_deref()), ("event_id", event_id.as_deref())]);
    let statuses = DeliveryStatus::ALL
        .iter()
        .filter(|status| **status != DeliveryStatus::Cancelled)
        .map(|status| (status.as_str(), status.as_str()));
    let choices = Vec::from_iter([("", "any")].into_iter().chain(statuses));
    let row = |delivery: &DeliveryView| {
        let last = delivery.attempts.last();
        [
            html! { a.name href={ (here) "/deliveries/" (delivery.sequence) } { "#" (delivery.sequence) } },
            html! { (badge(delivery.status)) (replay_link(&here, delivery)) },
            html! { (delivery.event_type.as_deref().unwrap_or("–")) small { (delivery.event_id.as_deref().unwrap_or_default()) } },
            html! { @if let Some(last) = last { (time(last.at)) } },
            html! { @if let Some(last) = last { (last.error.clone().or(last.status_code.map(|code| code.to_string())).unwrap_or_default()) } },
        ]
    };
    Ok(html! {
        section #deliveries {
            header {
                h2 { "Deliveries" }
                form.inline action={ (here) "#deliveries" } {
                    (form.choice("status", "Status", &choices))
                    (form.text("event_id", "Event id", "", ""))
                    button { "Filter" }
                }
            }
            @if !page.items.is_empty() {
                (table(["Delivery", "Status", "Event", "Last attempt", "Result"], page.items.iter().map(row)))
            } @else if status.is_some() || event_id.is_some() {
                (empty("No delivery matches", html! { a href=(here) { "Show them all" } }))
            } @else {
                (empty("Nothing has been sent yet", html! {
                    "New events that match show up when you " a href=(here) { "reload" } ". A replay sends earlier ones."
                }))
            }
            (pager(&here, &form, page.next_cursor.as_deref()))
        }
    })
}

fn replay_link(here: &str, delivery: &DeliveryView) -> Markup {
    html! { @if let Some(later) = delivery.replayed_as { small { a href={ (here) "/deliveries/" (later) } { "Replayed as #" (later) } } } }
}

pub fn attempt(attempt: &Attempt, was_skipped: bool) -> Markup {
    let is_accepted = attempt.status_code.map_or(attempt.error.is_none(), |code| (200..300).contains(&code));
    html! {
        article.card.attempt {
            p {
                (badge(if was_skipped { "skipped" } else if is_accepted { "delivered" } else { "failed" })) " " (time(attempt.at))
                span.quiet {
                    " · " (attempt.duration_ms) " ms"
                    @if let Some(code) = attempt.status_code { " · HTTP " (code) }
                }
            }
            @if let Some(url) = &attempt.url { p.quiet { "To " (url) } }
            @if let Some(error) = &attempt.error { p { strong { (error) } } }
            @if let Some(response) = &attempt.response { h3 { "Response" } (payload(response)) }
            @if let Some(log) = &attempt.log { h3 { "Plugin log" } (payload(log)) }
        }
    }
}

pub async fn show(app: App, Owned(caller, subscription): Owned, params: Params) -> Result<HtmlPage> {
    let history = History::from(&subscription);
    let delivery = app.deliveries.get(&caller, &history, params.path("sequence", "delivery")?).await?;
    let (sequence, here, sink) = (delivery.sequence, path(&subscription), &subscription.document.sink);
    let (shown, share) = app.deliveries.payload(&caller, &history, sequence).await?;
    // Waiting for memory while holding some could wait for ever.
    drop(share);
    let sent = match app.deliveries.sent(&caller, &history, sequence, None).await {
        Err(error) if error.status == http::StatusCode::NOT_FOUND || sink.is_pull() => None,
        sent => Some(sent),
    };
    let title = format!("Delivery #{sequence}");
    let attempts = html! {
        header {
            p {
                (badge(delivery.status)) " " (delivery.event_type.as_deref().unwrap_or_default())
                @if let Some(next) = delivery.next_attempt_at { span.quiet { " · next attempt " (time(next)) } }
                (replay_link(&here, &delivery))
            }
            @if !sink.is_pull() && delivery.status != DeliveryStatus::Expired {
                (action(&caller, &format!("{here}/deliveries/{sequence}/retry"), "Retry now"))
            }
        }
        h2 { "Attempts, newest first" }
        @for (age, one) in delivery.attempts.iter().rev().enumerate() {
            (attempt(one, age == 0 && delivery.status == DeliveryStatus::Skipped))
        }
        @if delivery.attempts.is_empty() {
            (empty("No attempts", html! { @if sink.is_pull() { "Its reader pulls it." } @else { "It waits its turn." } }))
        }
    };
    let is_due = delivery.next_attempt_at.is_some_and(|next| next <= chrono::Utc::now());
    let body = html! {
        (heading(&subscription, &title))
        (live(is_due && subscription.status == Status::Active, attempts))
        div.pair {
            section {
                h2 { "The event" }
                @match &shown.event {
                    Some(event) => (payload(event.get().as_bytes())),
                    None => (empty("The event cannot be shown", html! { "It is past the retention horizon, erased, or held back by the operator's rules." })),
                }
            }
            @if let Some(sent) = &sent {
                section {
                    h2 { "What was sent" }
                    @match sent {
                        Ok((body, _)) => (payload(&body.bytes)),
                        Err(error) => p.notice { "It cannot be shown: " (error.detail) "." },
                    }
                }
            }
            @if (shown.transformed.is_some() || shown.error.is_some()) && !(delivery.status == DeliveryStatus::Delivered && matches!(sent, Some(Ok(_)))) {
                section {
                    h2 { "What the receiver gets" }
                    @if let Some(event) = &shown.transformed { (payload(event.get().as_bytes())) }
                    @if let Some(error) = &shown.error { p.notice.bad { "Nothing: " (error) } }
                    p.quiet {
                        "From the transforms as they are now."
                        @if matches!(sink, Sink::Webhook(webhook) if matches!(webhook.format, Format::Binary | Format::Data)) { " The request's body is its data alone." }
                    }
                }
            }
        }
    };
    Ok(HtmlPage::new(title, body))
}

pub async fn retry(app: App, Owned(caller, subscription): Owned, params: Params) -> Result<Done> {
    let delivery = app.deliveries.retry(&caller, &subscription, params.path("sequence", "delivery")?).await?;
    Ok(Done::at(format!("{}/deliveries/{}", path(&subscription), delivery.sequence)))
}
