//! A tenant's plugins.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::{FromRequest, Multipart, Request, State},
    response::{IntoResponse, Redirect, Response},
};
use http::StatusCode;
use maud::html;

use super::{
    form::labelled,
    frame::Page,
    widgets::{action, empty, pager, problem, table, time},
};
use crate::{
    api::{
        Api, Problem, Result,
        auth::Caller,
        body::Limit,
        query::{self, Params},
    },
    subscription::PluginName,
};

const PATH: &str = "/console/plugins";
const ROWS: i64 = 100;
/// What the form adds to the file.
const ENVELOPE_BYTES: usize = 4096;

async fn page(
    api: &Api,
    caller: &Caller,
    after: Option<PluginName>,
    refusal: Option<&Problem>,
) -> Result<Page> {
    let found = api.parts.store.plugins(caller.tenant.as_ref(), after.as_ref(), ROWS + 1).await?;
    let page = query::Page::of(found, ROWS, |row| row.name.clone(), |row| row);
    let rows = page.items.iter().map(|plugin| {
        [
            html! { strong { (plugin.name) } small title=(plugin.digest) { (format!("{:.19}…", plugin.digest.to_string())) } },
            html! { (plugin.hooks.join(", ")) },
            time(plugin.uploaded_at),
            match plugin.owner.is_empty() {
                true => html! { span.quiet { "From the operator" } },
                false => action(&format!("{PATH}/{}/delete", plugin.name), "Delete"),
            },
        ]
    });
    let body = html! {
        h1 { "Plugins" }
        (problem(refusal))
        @if page.items.is_empty() {
            (empty("No plugins yet", html! { "A plugin filters events on their data, or changes what is sent. Upload one below." }))
        } @else {
            (table(["Plugin", "Hooks", "Uploaded", ""], rows))
            (pager(PATH, &[], page.next_cursor.as_deref()))
        }
        form.card method="post" action=(PATH) enctype="multipart/form-data" {
            h2 { "Upload a plugin" }
            div.row {
                (labelled("File", html! { input type="file" name="file" accept=".wasm" required; }, "`streaming-hub plugin new` starts one, and `plugin build` makes the file."))
                (labelled("Name", html! { input name="name" placeholder="the file's name"; }, "A subscription keeps its version until you choose the plugin again."))
            }
            button.primary { "Upload" }
        }
    };
    Ok(Page::new("Plugins", body))
}

async fn outcome(api: &Api, caller: &Caller, result: Result<()>) -> Result<Response> {
    Ok(match result {
        Ok(()) => Redirect::to(PATH).into_response(),
        Err(refusal) => (refusal.status(), page(api, caller, None, Some(&refusal)).await?).into_response(),
    })
}

pub async fn list(State(api): State<Arc<Api>>, caller: Caller, mut params: Params) -> Result<Page> {
    page(&api, &caller, params.page()?.0, None).await
}

pub async fn upload(State(api): State<Arc<Api>>, caller: Caller, request: Request) -> Result<Response> {
    outcome(&api, &caller, try_upload(&api, &caller, request).await).await
}

async fn try_upload(api: &Api, caller: &Caller, request: Request) -> Result<()> {
    let ((head, body), file_bytes) = (request.into_parts(), api.parts.config.plugins.file_bytes);
    let limit = Limit { what: "an upload", bytes: file_bytes + ENVELOPE_BYTES };
    let held = api.read_body(caller.tenant.as_ref(), &head.headers, body, limit).await?;
    let malformed =
        || Problem::new(StatusCode::BAD_REQUEST, "the upload is incomplete: choose a file and try again");
    let request = Request::from_parts(head, Body::from(held.bytes.clone()));
    let mut form = Multipart::from_request(request, &()).await.map_err(|_| malformed())?;
    let (mut name, mut file) = (String::new(), None);
    while let Some(field) = form.next_field().await.map_err(|_| malformed())? {
        match field.file_name().map(|file| file.trim_end_matches(".wasm").to_owned()) {
            Some(stem) => file = Some((stem, field.bytes().await.map_err(|_| malformed())?)),
            None => name = field.text().await.map_err(|_| malformed())?,
        }
    }
    let (stem, wasm) = file.ok_or_else(malformed)?;
    if wasm.len() > file_bytes {
        return Err(Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("a plugin's file may be {file_bytes} bytes at most"),
        ));
    }
    api.put_plugin(caller, if name.trim().is_empty() { &stem } else { &name }, &wasm).await.map(drop)
}

pub async fn delete(State(api): State<Arc<Api>>, caller: Caller, params: Params) -> Result<Response> {
    outcome(&api, &caller, api.delete_plugin(&caller, &params.path("name", "plugin")?).await).await
}
