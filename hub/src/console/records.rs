//! For operators: dead letters, and the records that the hub could not use.

use super::prelude::*;

const DEAD_LETTERS: &str = "/console/dead-letters";
const REJECTED: &str = "/console/rejected";

fn record(record: &RecordView) -> Markup {
    html! {
        details {
            summary { code { (record.topic) } " partition " (record.partition) ", offset " (record.offset) }
            dl.facts { @for (name, value) in &record.headers { dt { (name) } dd { (value.as_deref().unwrap_or_default()) } } }
            @if let Some(value) = record.value.as_ref().or(record.value_base64.as_ref()) { (payload(value.as_bytes())) }
        }
    }
}

pub async fn dead_letters(app: App, caller: Caller, mut params: Params) -> Result<HtmlPage> {
    let filter = DeadLetterFilter {
        tenant: params.take("tenant")?,
        topic: params.take("topic")?,
        error_class: params.take("error_class")?,
        ..Default::default()
    };
    let page = app.dead_letters.list(&caller, &filter, paging(&mut params)?).await?;
    let filters = [
        ("tenant", filter.tenant.as_ref().map(|tenant| tenant.as_str())),
        ("topic", filter.topic.as_deref()),
        ("error_class", filter.error_class.as_deref()),
    ];
    let form = Form::of(&filters);
    let body = html! {
        header {
            h1 { "Dead letters" }
            form.inline {
                (form.text("tenant", "Tenant", "", "")) (form.text("topic", "Topic", "", "")) (form.text("error_class", "Error class", "", ""))
                button { "Filter" }
            }
        }
        @for letter in &page.items {
            article.card {
                p {
                    span.badge.bad { (letter.error_class.as_deref().unwrap_or("no class")) } " "
                    strong { (letter.error_message.as_deref().unwrap_or_default()) }
                }
                p.quiet {
                    (time(letter.received_at))
                    @for (name, value) in [("tenant", &letter.tenant), ("type", &letter.event_type), ("meant for", &letter.source_topic)] {
                        @if let Some(value) = value { " · " (name) " " (value) }
                    }
                }
                (record(&letter.record))
            }
        }
        @if page.items.is_empty() {
            (empty("No dead letters", html! { "What producers could not publish shows up here. The hub never redelivers it: ask the producer to send it again." }))
        }
        (pager(DEAD_LETTERS, &filters, page.next_cursor.as_deref()))
    };
    Ok(HtmlPage::new("Dead letters", body))
}

fn rejections(page: &Page<RejectedView>, refusal: Option<&Error>) -> HtmlPage {
    let body = html! {
        h1 { "Rejected records" }
        (problem(refusal))
        @for rejected in &page.items {
            article.card {
                header {
                    p { strong { (prose(&rejected.reason)) } small { (time(rejected.received_at)) } }
                    (action(&format!("{REJECTED}/{}/reingest", rejected.id), "Take it in again"))
                }
                (record(&rejected.record))
            }
        }
        @if page.items.is_empty() {
            (empty("Nothing was rejected", html! { "A Kafka record that is no usable event is kept here, to be taken in once the cause is mended." }))
        }
        (pager(REJECTED, &[], page.next_cursor.as_deref()))
    };
    HtmlPage::new("Rejected records", body)
}

pub async fn rejected(app: App, caller: Caller, mut params: Params) -> Result<HtmlPage> {
    Ok(rejections(&app.rejected.list(&caller, paging(&mut params)?).await?, None))
}

pub async fn reingest(app: App, caller: Caller, params: Params) -> Result<Response> {
    let Err(refusal) = app.rejected.reingest(&caller, params.path("id", "rejected record")?).await else {
        return Ok(Redirect::to(REJECTED).into_response());
    };
    let page = app.rejected.list(&caller, Paging::first(PAGE_ROWS)).await?;
    Ok((refusal.status, rejections(&page, Some(&refusal))).into_response())
}
