//! Starting a replay, and following it.

use chrono::{NaiveDateTime, TimeDelta, Utc};
use uuid::Uuid;

use super::prelude::*;
use crate::time::moment::Moment;

/// How a browser writes a `datetime-local`.
const MINUTE: &str = "%Y-%m-%dT%H:%M";

pub fn progress(replay: &ReplayView) -> Markup {
    html! {
        p { (badge(&replay.status)) " " @if replay.only.is_some() { "Failures" } @else { "Events" } " from " (time(replay.since)) " to " (time(replay.until)) }
        progress value=(replay.progress) aria-label="Progress of the replay" {}
        p { strong { (replay.queued) " queued" } span.quiet { " of " (replay.examined) " events examined" } }
    }
}

fn page(of: &Subscription, latest: Option<ReplayView>, form: &Form, refusal: Option<&Error>) -> HtmlPage {
    let here = path(of);
    let is_running = refusal.is_none() && latest.as_ref().is_some_and(|replay| replay.status == "running");
    let moment = |name: &str, label, hint| {
        labelled(label, html! { input type="datetime-local" name=(name) value=(form.get(name)); }, hint)
    };
    let body = html! {
        (heading(of, "Replay"))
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
    HtmlPage::new("Replay", body).reloading_if(is_running)
}

pub async fn show(app: App, Owned(caller, subscription): Owned) -> Result<HtmlPage> {
    let (mut form, health) = (Form::default(), app.health.get(&caller, &subscription).await?);
    form.add("since", (Utc::now() - TimeDelta::days(1)).format(MINUTE));
    form.add("only", if health.failed > 0 { "failed" } else { "" });
    Ok(page(&subscription, health.replay, &form, None))
}

pub async fn start(app: App, Owned(caller, subscription): Owned, form: Form) -> Result<Response> {
    let moment = |name| {
        let local = NaiveDateTime::parse_from_str(form.get(name), MINUTE).map(|at| Moment(at.and_utc()));
        local.or_else(|_| form.get(name).parse()).map_err(|_| Error::invalid(name, "needs a date and a time"))
    };
    let start = async {
        let until = form.given("until").map(|_| moment("until")).transpose()?;
        let request =
            ReplayRequest { since: moment("since")?, until, only: form.given("only").map(|_| Only::Failed) };
        app.replays.start(&caller, &subscription, Uuid::now_v7(), request).await
    };
    Ok(match start.await {
        Ok(_) => Redirect::to(&format!("{}/replay", path(&subscription))).into_response(),
        Err(refusal) => {
            let latest = app.health.get(&caller, &subscription).await?.replay;
            (refusal.status, page(&subscription, latest, &form, Some(&refusal))).into_response()
        }
    })
}

pub async fn cancel(app: App, Owned(caller, subscription): Owned) -> Result<Redirect> {
    app.replays.cancel(&caller, &subscription).await?;
    Ok(Redirect::to(&format!("{}/replay", path(&subscription))))
}
