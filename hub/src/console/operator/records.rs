//! For operators: dead letters, and the records that the hub could not use.

use crate::console::prelude::*;

const DEAD_LETTERS: &str = "dead-letters";
const REJECTED: &str = "rejected";

/// `path` is the record's own.
fn record(caller: &Caller, path: &str, record: &RecordView) -> Markup {
    html! {
        details {
            summary { code { (record.topic) } " partition " (record.partition) ", offset " (record.offset) }
            dl.facts { @for (name, value) in &record.headers { dt { (name) } dd { (value.as_deref().unwrap_or_default()) } } }
            @if let Some(value) = record.value.as_ref().or(record.value_base64.as_ref()) {
                @if record.cut { p.notice.warn { "This is cut short. The whole value has " (record.value_bytes.unwrap_or_default()) " bytes." } }
                (payload(value.as_bytes()))
                p { a href={ (path) "/value" } { "Download the whole value" } }
            }
            @if caller.principal().scopes.contains(&Scope::Manage) { a.button href={ (path) "/delete" } { "Delete" } }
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
    let form = Form::of(&[
        ("tenant", filter.tenant.as_ref().map(|tenant| tenant.as_str())),
        ("topic", filter.topic.as_deref()),
        ("error_class", filter.error_class.as_deref()),
    ]);
    let body = html! {
        header {
            h1 { "Dead letters" }
            (filter_bar(DEAD_LETTERS, html! {
                (form.text("tenant", "Tenant", "", "")) (form.text("topic", "Topic", "", "")) (form.text("error_class", "Error class", "", ""))
            }))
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
                (record(&caller, &format!("{DEAD_LETTERS}/{}", letter.id), &letter.record))
            }
        }
        @if page.items.is_empty() {
            (no_rows(DEAD_LETTERS, &form, empty("No dead letters", html! { "What producers could not publish shows up here. The hub never redelivers it: ask the producer to send it again." })))
        }
        (pager(DEAD_LETTERS, &form, page.next_cursor.as_deref()))
    };
    Ok(HtmlPage::new("Dead letters", body))
}

pub async fn rejected(app: App, caller: Caller, mut params: Params) -> Result<HtmlPage> {
    let form = Form::of_query(&mut params, &["reason"])?;
    let filter = RejectedFilter { reason: form.get("reason"), subject: None };
    let page = app.rejected.list(&caller, filter, paging(&mut params)?).await?;
    let all =
        if form.given("reason").is_some() { "Take in all with this reason" } else { "Take them all in" };
    let body = html! {
        header {
            h1 { "Rejected records" }
            (filter_bar(REJECTED, form.text("reason", "Reason contains", "", "")))
            @if !page.items.is_empty() { (take_in_all(&caller, &form, all)) }
        }
        @for rejected in &page.items {
            @let path = format!("{REJECTED}/{}", rejected.id);
            article.card {
                header {
                    p { strong { (prose(&rejected.reason)) } small { (time(rejected.received_at)) } }
                    (change(&caller, &format!("{path}/reingest"), html! { (form.hidden("reason")) button { "Take it in again" } }))
                }
                (record(&caller, &path, &rejected.record))
            }
        }
        @if page.items.is_empty() {
            (no_rows(REJECTED, &form, empty("No rejected record", html! { "A Kafka record that is no usable event is kept here, to be taken in once the cause is mended." })))
        }
        (pager(REJECTED, &form, page.next_cursor.as_deref()))
    };
    Ok(HtmlPage::new("Rejected records", body))
}

fn take_in_all(caller: &Caller, form: &Form, label: &str) -> Markup {
    let controls = html! { (form.hidden("reason")) (form.hidden("cursor")) button.primary { (label) } };
    change(caller, &format!("{REJECTED}/reingest"), controls)
}

pub async fn reingest(app: App, caller: Caller, params: Params, form: Form) -> Result<Done> {
    app.rejected.reingest(&caller, params.path("id", "rejected record")?).await?;
    Ok(outcome(&caller, form, Reingested { taken: 1, ..Reingested::default() }))
}

pub async fn reingest_all(app: App, caller: Caller, form: Form) -> Result<Done> {
    let [reason, cursor] = ["reason", "cursor"].map(|name| form.given(name).map(String::from));
    let result = app.rejected.reingest_all(&caller, ReingestRequest { reason, cursor }).await?;
    Ok(outcome(&caller, form, result))
}

fn outcome(
    caller: &Caller,
    mut form: Form,
    Reingested { taken, still_rejected, next_cursor }: Reingested,
) -> Done {
    let list = link(REJECTED, &[("reason", form.given("reason"))]);
    form.set("cursor", next_cursor.unwrap_or_default());
    let body = html! {
        h1 { "Rejected records" }
        p.notice.(if still_rejected > 0 { "warn" } else { "good" }) role="status" { (taken) " taken in, " (still_rejected) " still rejected." }
        div.actions {
            @if form.given("cursor").is_some() { (take_in_all(caller, &form, "Go on with the rest")) }
            a.button href=(list) { "Back to the list" }
        }
    };
    Done::at(list).showing(HtmlPage::new("Rejected records", body))
}

pub async fn rejected_value(app: App, caller: Caller, params: Params) -> Result<impl IntoResponse> {
    app.rejected.value(&caller, params.path("id", "rejected record")?).await.map(download)
}

pub async fn dead_letter_value(app: App, caller: Caller, params: Params) -> Result<impl IntoResponse> {
    app.dead_letters.value(&caller, params.path("id", "dead letter")?).await.map(download)
}

fn download(value: Vec<u8>) -> impl IntoResponse {
    ([(header::CONTENT_DISPOSITION, "attachment")], value)
}

/// A record's path in the console, from the one that it has in the API.
pub fn console_path(path: &str) -> String {
    path.trim_start_matches("/admin/").replace("dlq", DEAD_LETTERS)
}

pub async fn ask_to_delete(caller: Caller, params: Params, uri: http::Uri) -> Result<HtmlPage> {
    let (id, list) = (
        params.path::<i64>("id", "record")?,
        if uri.path().contains(REJECTED) { REJECTED } else { DEAD_LETTERS },
    );
    let controls = confirmation("It cannot be brought back.", "Delete it", &after_deleting(&caller, list));
    let body = html! {
        h1 { "Delete this record?" }
        @if caller.principal().scopes.contains(&Scope::Admin) { p { a href={ (list) "/" (id) "/value" } { "Download its value" } } }
        (change(&caller, &format!("{list}/{id}/delete"), controls))
    };
    Ok(HtmlPage::new("Delete", body))
}

/// Deleting a record and listing them take different scopes.
fn after_deleting(caller: &Caller, list: &str) -> String {
    if caller.principal().scopes.contains(&Scope::Admin) { list.into() } else { TENANTS.into() }
}

pub async fn delete_rejected(app: App, caller: Caller, params: Params) -> Result<Done> {
    app.rejected.delete(&caller, params.path("id", "rejected record")?).await?;
    Ok(Done::at(after_deleting(&caller, REJECTED)).saying("The record is deleted."))
}

pub async fn delete_dead_letter(app: App, caller: Caller, params: Params) -> Result<Done> {
    app.dead_letters.delete(&caller, params.path("id", "dead letter")?).await?;
    Ok(Done::at(after_deleting(&caller, DEAD_LETTERS)).saying("The dead letter is deleted."))
}
