//! Starting a replay, and following it.

use std::sync::Arc;

use axum::{
    extract::State,
    response::{IntoResponse, Redirect, Response},
};
use chrono::{NaiveDateTime, TimeDelta, Utc};
use maud::{Markup, html};
use uuid::Uuid;

use super::{
    form::{Form, labelled},
    frame::Page,
    subscription::heading,
    subscriptions::path,
    widgets::{action, badge, problem, time},
};
use crate::{
    api::{
        Api, Problem, Result,
        extract::Owned,
        replays::{Only, ReplayRequest, ReplayView},
    },
    subscription::Subscription,
    time::moment::Moment,
};

/// How a browser writes a `datetime-local`.
const MINUTE: &str = "%Y-%m-%dT%H:%M";

pub fn progress(replay: &ReplayView) -> Markup {
    html! {
        p { (badge(&replay.status)) " " @if replay.only.is_some() { "Failures" } @else { "Events" } " from " (time(replay.since)) " to " (time(replay.until)) }
        progress value=(replay.progress) aria-label="Progress of the replay" {}
        p { strong { (replay.queued) " queued" } span.quiet { " of " (replay.examined) " events examined" } }
    }
}

async fn page(
    api: &Api,
    subscription: &Subscription,
    form: &Form,
    refusal: Option<&Problem>,
) -> Result<Page> {
    let (latest, here) = (api.health(subscription).await?.replay, path(subscription));
    let is_running = refusal.is_none() && latest.as_ref().is_some_and(|replay| replay.status == "running");
    let moment = |name: &str, label, hint| {
        labelled(label, html! { input type="datetime-local" name=(name) value=(form.get(name)); }, hint)
    };
    let body = html! {
        (heading(subscription, "Replay"))
        @if let Some(replay) = &latest {
            section.card {
                h2 { "Latest replay" }
                (progress(replay))
                div.actions {
                    a.button href={ (here) "#deliveries" } { "See the deliveries" }
                    @if is_running { (action(&format!("{here}/replay/cancel"), "Cancel")) }
                }
            }
        }
        @if !is_running {
            form.card method="post" {
                h2 { "Send stored events again" }
                (problem(refusal))
                p.quiet { "Each event that the hub received in this range, and that matches now, becomes a new delivery." }
                div.row { (moment("since", "From (UTC)", "")) (moment("until", "Until (UTC)", "Empty means up to now.")) }
                (form.choice("only", "Which events", &[("failed", "Only those whose last delivery failed"), ("", "All")]))
                button.primary { "Start the replay" }
            }
        }
    };
    Ok(Page::new("Replay", body).reloading_if(is_running))
}

pub async fn show(State(api): State<Arc<Api>>, Owned(subscription): Owned) -> Result<Page> {
    let (mut form, has_failures) = (Form::default(), api.health(&subscription).await?.failed > 0);
    form.add("since", (Utc::now() - TimeDelta::days(1)).format(MINUTE));
    form.add("only", if has_failures { "failed" } else { "" });
    page(&api, &subscription, &form, None).await
}

pub async fn start(State(api): State<Arc<Api>>, Owned(subscription): Owned, form: Form) -> Result<Response> {
    let moment = |name| {
        let local = NaiveDateTime::parse_from_str(form.get(name), MINUTE).map(|at| Moment(at.and_utc()));
        local
            .or_else(|_| form.get(name).parse())
            .map_err(|_| Problem::invalid(name, "needs a date and a time"))
    };
    let start = async {
        let until = form.given("until").map(|_| moment("until")).transpose()?;
        let request =
            ReplayRequest { since: moment("since")?, until, only: form.given("only").map(|_| Only::Failed) };
        api.replay(&subscription, Uuid::now_v7(), request).await
    };
    Ok(match start.await {
        Ok(_) => Redirect::to(&format!("{}/replay", path(&subscription))).into_response(),
        Err(refusal) => {
            (refusal.status(), page(&api, &subscription, &form, Some(&refusal)).await?).into_response()
        }
    })
}

pub async fn cancel(State(api): State<Arc<Api>>, Owned(subscription): Owned) -> Result<Redirect> {
    api.parts.store.cancel_replays(subscription.lane).await?;
    Ok(Redirect::to(&format!("{}/replay", path(&subscription))))
}
