//! Sending again what a subscription has missed, or any stored events, and following that.

use chrono::{TimeDelta, Utc};

use crate::{
    console::{prelude::*, ui::form::MINUTE},
    time::moment::Moment,
};

const MOST_COUNTED: i64 = 100_000;

pub fn progress(replay: &ReplayView) -> Markup {
    html! {
        p { (badge(&replay.status)) " " @if replay.only.is_some() { "Failures" } @else { "Events" } " from " (time(replay.since)) " to " (time(replay.until)) }
        progress value=(replay.progress) aria-label="Progress of the replay" {}
        p { strong { (replay.queued) " queued" } span.quiet { " of " (replay.examined) " events examined." } }
        @if replay.unmatched > 0 {
            p.notice.warn {
                (replay.unmatched) " that failed no longer " @if replay.unmatched == 1 { "matches, and was" } @else { "match, and were" }
                " not sent. To send them, change the types or filters back, and replay the failures."
            }
        }
        @if replay.filter_errors > 0 { p.notice.warn { "A filter failed on " (replay.filter_errors) " of the events." } }
    }
}

/// The one action that mends a failing subscription, if it has missed anything.
pub fn offer_recovery(caller: &Caller, of: &Subscription, health: &HealthView) -> Markup {
    let is_held_up = health.has_retries
        || (health.backlog > 0 && (health.failing_since.is_some() || health.status == Status::Disabled));
    html! {
        @if health.outstanding > 0 || (is_held_up && !of.document.sink.is_pull()) {
            div.notice.warn.offer {
                p {
                    (health.outstanding) " failed and " (health.backlog) " waiting. Once the receiver is mended, they can all go at once"
                    @if health.status != Status::Active { ", which also resumes the subscription" } "."
                }
                (action(caller, &format!("{}/recover", path(of)), "Send all that it missed"))
            }
        }
    }
}

pub async fn show(app: App, Owned(caller, of): Owned) -> Result<HtmlPage> {
    let (health, here, mut form) = (app.health.get(&caller, &of).await?, path(&of), Form::default());
    let is_running = health.replay.as_ref().is_some_and(|replay| replay.status == "running");
    form.add("since", (Utc::now() - TimeDelta::days(1)).format(MINUTE));
    // A replay queues only a few jobs ahead of the receiver.
    let unqueued = match &health.replay {
        Some(replay) if is_running && replay.only.is_some() => health.outstanding,
        Some(_) if is_running => app.replays.events_left(&caller, &of, MOST_COUNTED).await?,
        _ => 0,
    };
    let state = html! {
        section.card {
            h2 { "Progress " (state(&health)) }
            @if let Some(replay) = &health.replay { (progress(replay)) }
            p role="status" {
                @if unqueued >= MOST_COUNTED { "More than " (MOST_COUNTED) " events to go." }
                @else if is_running { "Up to " (health.backlog + unqueued) " still to send." }
                @else if health.backlog + health.outstanding > 0 { (health.backlog) " still to send, " (health.outstanding) " failed." }
                @else if health.replay.as_ref().is_some_and(|replay| replay.unmatched > 0) { "All that still matches has been sent." }
                @else { "Nothing is outstanding." }
            }
            div.actions {
                a.button href={ (here) "#deliveries" } { "See the deliveries" }
                @if is_running { (action(&caller, &format!("{here}/replay/cancel"), "Cancel")) }
            }
        }
        @if !is_running { (offer_recovery(&caller, &of, &health)) }
    };
    let controls = html! {
        div.card {
            h2 { "Send a range of time again" }
            p.quiet { "Each event that the hub received in this range, and that matches now, becomes a new delivery, unless it is still waiting to be sent." }
            div.row { (form.time("since", "From (UTC)", "")) (form.time("until", "Until (UTC)", "Empty means up to now.")) }
            (form.choice("only", "Which events", &[("", "All"), ("failed", "Only those whose last delivery failed")]))
            button.primary { "Start the replay" }
        }
    };
    let body = html! {
        (heading(&of, "Replay"))
        (live("progress", is_running || health.backlog > 0, state))
        (change(&caller, &format!("{here}/replay"), controls))
    };
    Ok(HtmlPage::new("Replay", body))
}

fn follow(of: &Subscription) -> Done {
    Done::at(format!("{}/replay", path(of)))
}

pub async fn start(app: App, Owned(caller, of): Owned, NewId(id): NewId, form: Form) -> Result<Done> {
    let [since, until] = form.range()?;
    let since = since.ok_or_else(|| Error::invalid("since", "needs a date and a time"))?;
    let (until, only) = (until.map(Moment), form.given("only").map(|_| Only::Failed));
    app.replays
        .start(&caller, &of, id, ReplayRequest { since: Moment(since), until, only, skip_owed: true })
        .await?;
    Ok(follow(&of))
}

pub async fn recover(app: App, Owned(caller, of): Owned, NewId(id): NewId) -> Result<Done> {
    Ok(follow(&app.replays.recover(&caller, &of, id).await?))
}

pub async fn cancel(app: App, Owned(caller, of): Owned) -> Result<Done> {
    app.replays.cancel(&caller, &of).await.map(|()| follow(&of))
}
