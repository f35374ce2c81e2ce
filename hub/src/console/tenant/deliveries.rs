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
        .map(|status| status.as_str());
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
    let rows = html! {
        @if page.items.is_empty() {
            (no_rows(&here, &form, empty("Nothing has been sent yet", html! { "New events show up here. A replay sends earlier ones." })))
        } @else {
            (table(["Delivery", "Status", "Event", "Last attempt", "Result"], page.items.iter().map(row)))
        }
        (pager(&here, &form, page.next_cursor.as_deref()))
    };
    Ok(html! {
        section #deliveries {
            header {
                h2 { "Deliveries" }
                (filter_bar(&format!("{here}#deliveries"), html! { (form.one_of("status", "Status", statuses)) (form.text("event_id", "Event id", "", "")) }))
            }
            // Someone who has just subscribed waits for the first.
            (live("deliveries", page.items.is_empty() && !form.has_any(), rows))
        }
    })
}

fn replay_link(here: &str, delivery: &DeliveryView) -> Markup {
    html! { @if let Some(later) = delivery.replayed_as { small { a href={ (here) "/deliveries/" (later) } { "Replayed as #" (later) } } } }
}

pub fn attempt(attempt: &Attempt, was_skipped: bool) -> Markup {
    let is_accepted = attempt.error.is_none();
    html! {
        article.card.attempt {
            p {
                (badge(if was_skipped { "skipped" } else if is_accepted { "delivered" } else { "failed" })) " " (time(attempt.at))
                span.quiet {
                    " · " (attempt.duration_ms) " ms"
                    @if let Some(code) = attempt.status_code { " · HTTP " (code) }
                }
            }
            @if let Some(url) = &attempt.url { p.quiet { (attempt.method.as_deref().unwrap_or("To")) " " (url) } }
            @if let Some(error) = &attempt.error { p { strong { (error) } } }
            @if let Some(response) = &attempt.response { h3 { "Response" } (payload(response)) }
            @if let Some(log) = &attempt.log { h3 { "Plugin log" } (payload(log)) }
        }
    }
}

/// Why a job that is due does not go.
fn wait(health: &HealthView) -> Option<Markup> {
    Some(match (health.status, &health.waiting_reason) {
        (Status::Paused | Status::Disabled, _) => {
            html! { "the subscription is " (health.status) ". It goes when that is resumed." }
        }
        (_, Some(reason)) => {
            html! { (prose(reason)) @if let Some(until) = health.waiting_until { ", until " (time(until)) } "." }
        }
        _ if health.breaker == Breaker::Open => {
            html! { "the receiver has been failing, so the hub tries one event now and then. A good ping lets them all go." }
        }
        _ => return None,
    })
}

/// The subscription may have been deleted.
pub async fn show(app: App, Past(caller, history): Past, params: Params) -> Result<HtmlPage> {
    let id = params.subscription()?;
    let subscription = app
        .subscriptions
        .get(&caller, id)
        .await
        .map(Some)
        .or_else(|error| (error.status == StatusCode::NOT_FOUND).then_some(None).ok_or(error))?;
    let delivery = app.deliveries.get(&caller, &history, params.path("sequence", "delivery")?).await?;
    let (sequence, here, sink) = (delivery.sequence, format!("{SUBSCRIPTIONS}/{id}"), &history.document.sink);
    let is_waiting = delivery.next_attempt_at.is_some() || delivery.status == DeliveryStatus::Pending;
    let wait = match subscription.as_ref().filter(|_| is_waiting && !sink.is_pull()) {
        Some(subscription) => wait(&app.health.get(&caller, subscription).await?),
        None => None,
    };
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
                @if let Some(next) = delivery.next_attempt_at { span.quiet { @if next > chrono::Utc::now() { " · next attempt " (time(next)) } @else { " · an attempt is due" } } }
                (replay_link(&here, &delivery))
            }
            @if subscription.is_some() && !sink.is_pull() && delivery.status != DeliveryStatus::Expired {
                (change(&caller, &format!("{here}/deliveries/{sequence}/retry"), html! {
                    (insist("again", "Send it all the same"))
                    button { @if delivery.status == DeliveryStatus::Delivered { "Send it again" } @else { "Retry now" } }
                }))
            }
        }
        @if let Some(why) = wait { p.notice.warn { "It waits, because " (why) } }
        h2 { "Attempts, newest first" }
        @for (age, one) in delivery.attempts.iter().rev().enumerate() {
            (attempt(one, age == 0 && delivery.status == DeliveryStatus::Skipped))
        }
        @if delivery.attempts.is_empty() {
            (empty("No attempts", html! { @if sink.is_pull() { "Its reader pulls it." } @else if is_waiting { "It waits its turn." } }))
        }
    };
    let is_soon =
        delivery.next_attempt_at.is_none_or(|next| next < chrono::Utc::now() + chrono::TimeDelta::minutes(1));
    let body = html! {
        @match &subscription {
            Some(subscription) => (heading(subscription, &title)),
            None => { h1 { (title) } p.notice.plain { "Its subscription, to " (sink.label()) ", has been deleted." } }
        }
        (live("attempts", is_waiting && is_soon, attempts))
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

pub async fn retry(app: App, Owned(caller, subscription): Owned, params: Params, form: Form) -> Result<Done> {
    let (history, sequence) = (History::from(&subscription), params.path("sequence", "delivery")?);
    let danger = match app.deliveries.get(&caller, &history, sequence).await?.replayed_as {
        Some(later) => match app.deliveries.get(&caller, &history, later).await?.status {
            DeliveryStatus::Delivered => {
                Some(format!("a replay has delivered this event as #{later}, so the receiver would"))
            }
            DeliveryStatus::Pending | DeliveryStatus::Retrying => {
                Some(format!("a replay is about to send this event as #{later}, so the receiver would"))
            }
            _ => None,
        },
        None => {
            let running = app
                .health
                .get(&caller, &subscription)
                .await?
                .replay
                .filter(|replay| replay.status == "running");
            running.map(|_| "a replay is under way. If it comes to this event, the receiver would".into())
        }
    };
    if let Some(danger) = danger.filter(|_| form.given("again").is_none()) {
        return Err(Error::conflict(format!("{danger} get it twice")).at("again"));
    }
    app.deliveries.retry(&caller, &subscription, sequence).await?;
    Ok(Done::at(format!("{}/deliveries/{sequence}", path(&subscription))))
}
