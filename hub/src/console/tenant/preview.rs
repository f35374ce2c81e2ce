//! What a draft would do with the latest events, shown beside its form.

use crate::console::prelude::*;

/// Where the script puts a preview.
pub fn pane(advice: &str) -> Markup {
    html! { aside aria-label="Preview" { h2 { "Preview" } div data-preview tabindex="-1" { (empty("Try it first", html! { (advice) })) } } }
}

pub async fn run(app: &Services, caller: &Caller, draft: &[u8]) -> Result<Done> {
    let (Preview { items }, _share) = app.previews.of_draft(caller, draft).await?;
    let body = html! {
        @if items.is_empty() {
            (empty("There is nothing to try it on", html! { "No event has come yet, and the catalog has no example of these types." }))
        } @else {
            p role="status" { strong { (items.iter().filter(|trial| trial.matched).count()) } " of these " (items.len()) @if items[0].example { " examples from the catalog" } @else { " recent events" } " would be sent." }
        }
        @for trial in &items {
            details.trial open[trial.error.is_some()] {
                summary {
                    (badge(if trial.matched { "would be sent".into() } else { trial.outcome.to_string() })) " " (trial.event_type)
                    small { (trial.event_id) @if let Some(reason) = &trial.reason { ": " (prose(reason)) } }
                }
                @if let Some(error) = &trial.error { p { strong { (error) } } }
                @if let Some(request) = &trial.request {
                    pre tabindex="0" { (request.method) " " (request.url) @for (name, value) in &request.headers { "\n" (name) ": " (value) } }
                }
                @if let Some(event) = &trial.event { (payload(event.get().as_bytes())) } @else if !trial.matched { p.quiet { "Nothing would be sent." } }
                @if !trial.log.is_empty() { h3 { "Plugin log" } (payload(trial.log.as_bytes())) }
            }
        }
    };
    Ok(Done::default().showing(HtmlPage::new("Preview", body)))
}
