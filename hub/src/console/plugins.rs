//! A tenant's plugins.

use axum::extract::{FromRequest, Multipart};

use super::prelude::*;
use crate::api::body::{self, BodyLimit};

const PATH: &str = "/console/plugins";
const ROWS: i64 = 100;
/// What the form adds to the file.
const ENVELOPE_BYTES: usize = 4096;

fn plugins(page: &Page<PluginView>, refusal: Option<&Error>) -> HtmlPage {
    let rows = page.items.iter().map(|plugin| {
        [
            html! { strong { (plugin.name) } small title=(plugin.digest) { (format!("{:.19}…", plugin.digest.to_string())) } },
            html! { (plugin.hooks.join(", ")) },
            time(plugin.uploaded_at),
            match plugin.owner == "operator" {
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
                (labelled("File", html! { input type="file" name="file" accept=".wasm,.js,.mjs" required; }, "A script, or a WebAssembly component. `streaming-hub plugin new` starts either."))
                (labelled("Name", html! { input name="name" placeholder="the file's name"; }, "A subscription keeps its version until you choose the plugin again."))
            }
            button.primary { "Upload" }
        }
    };
    HtmlPage::new("Plugins", body)
}

async fn outcome(app: &Services, caller: &Caller, result: Result<()>) -> Result<Response> {
    let Err(refusal) = result else { return Ok(Redirect::to(PATH).into_response()) };
    let page = app.plugins.list(caller, Paging::first(ROWS)).await?;
    Ok((refusal.status, plugins(&page, Some(&refusal))).into_response())
}

pub async fn list(app: App, caller: Caller, mut params: Params) -> Result<HtmlPage> {
    Ok(plugins(&app.plugins.list(&caller, Paging { limit: ROWS, ..params.page()? }).await?, None))
}

pub async fn upload(app: App, caller: Caller, request: Request) -> Result<Response> {
    outcome(&app, &caller, try_upload(&app, &caller, request).await).await
}

async fn try_upload(app: &Services, caller: &Caller, mut request: Request) -> Result<()> {
    let file_bytes = app.config.plugins.file_bytes;
    let limit = BodyLimit { what: "an upload", bytes: file_bytes + ENVELOPE_BYTES };
    let body = body::read(app, &mut request, limit).await?;
    let malformed =
        || Error::new(StatusCode::BAD_REQUEST, "the upload is incomplete: choose a file and try again");
    *request.body_mut() = body.bytes.clone().into();
    let mut form = Multipart::from_request(request, &()).await.map_err(|_| malformed())?;
    let (mut name, mut file) = (String::new(), None);
    while let Some(field) = form.next_field().await.map_err(|_| malformed())? {
        match field.file_name().map(|file| file.rsplit_once('.').map_or(file, |(stem, _)| stem).to_owned()) {
            Some(stem) => file = Some((stem, field.bytes().await.map_err(|_| malformed())?)),
            None => name = field.text().await.map_err(|_| malformed())?,
        }
    }
    let (stem, wasm) = file.ok_or_else(malformed)?;
    if wasm.len() > file_bytes {
        return Err(Error::too_large(format!("a plugin's file may be {file_bytes} bytes at most")));
    }
    app.plugins.put(caller, if name.trim().is_empty() { &stem } else { &name }, &wasm).await.map(drop)
}

pub async fn delete(app: App, caller: Caller, params: Params) -> Result<Response> {
    outcome(&app, &caller, app.plugins.delete(&caller, &params.path("name", "plugin")?).await).await
}
