//! A tenant's plugins.

use axum::extract::{FromRequest, Multipart};

use crate::{
    api::body::{self, BodyLimit},
    console::prelude::*,
};

pub const PATH: &str = "plugins";
const ROWS: i64 = 100;
/// What the form adds to the file.
const ENVELOPE_BYTES: usize = 4096;

pub async fn list(app: App, caller: Caller, params: Params) -> Result<HtmlPage> {
    let page = app.plugins.list(&caller, Paging { limit: ROWS, ..params.page()? }).await?;
    let may_change = caller.scope() == Scope::Tenant;
    // An upload needs no `once`: a repeat stores the same, and its body differs by the form's boundary.
    let upload = link(PATH, &[("for", caller.tenant().map(TenantId::as_str))]);
    let rows = page.items.iter().map(|plugin| {
        [
            html! { strong { (plugin.name) } small title=(plugin.digest) { (format!("{:.19}…", plugin.digest.to_string())) } },
            html! { (plugin.hooks.join(", ")) },
            time(plugin.uploaded_at),
            html! {
                @if plugin.owner == "operator" { span.quiet { "From the operator" } }
                @else if may_change {
                    div.actions {
                        @if plugin.language == "javascript" { a.button href={ (PATH) "/" (plugin.name) "/edit" } { "Edit" } }
                        a.button href={ (PATH) "/" (plugin.name) "/delete" } { "Delete" }
                    }
                }
            },
        ]
    });
    let body = html! {
        header { h1 { "Plugins" } @if may_change { a.button.primary href="scripts" { "Write a script" } } }
        @if page.items.is_empty() {
            (empty("No plugins yet", html! { "A plugin filters events on their data, or changes what is sent." }))
        } @else {
            (table(["Plugin", "Hooks", "Uploaded", ""], rows))
            (pager(PATH, &Form::default(), page.next_cursor.as_deref()))
        }
        @if may_change {
            form.card data-change method="post" action=(upload) enctype="multipart/form-data" {
                h2 { "Upload a plugin" }
                div.row {
                    (labelled("File", html! { input type="file" name="file" accept=".wasm,.js,.mjs" required; }, "A script, or a WebAssembly component."))
                    (labelled("Name", html! { input name="name" placeholder="the file's name"; }, "A subscription keeps its version, and its page offers the update."))
                }
                button.primary { "Upload" }
            }
        }
    };
    Ok(HtmlPage::new("Plugins", body))
}

pub async fn upload(app: App, caller: Caller, mut request: Request) -> Result<Done> {
    let file_bytes = app.config.plugins.file_bytes;
    let limit = BodyLimit { what: "an upload", bytes: file_bytes + ENVELOPE_BYTES };
    let body = body::read(&app, &mut request, limit).await?;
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
    app.plugins.put(&caller, if name.trim().is_empty() { &stem } else { &name }, &wasm).await?;
    Ok(Done::at(PATH))
}

pub async fn ask_to_delete(app: App, caller: Caller, params: Params) -> Result<HtmlPage> {
    let PluginView { name, .. } = app.plugins.get(&caller, &params.path("name", "plugin")?).await?;
    let controls = confirmation("All its versions go, and cannot be brought back.", "Delete it", PATH);
    let body = html! { h1 { "Delete the plugin " (name) "?" } (change(&caller, &format!("{PATH}/{name}/delete"), controls)) };
    Ok(HtmlPage::new("Delete", body))
}

pub async fn delete(app: App, caller: Caller, params: Params) -> Result<Done> {
    app.plugins.delete(&caller, &params.path("name", "plugin")?).await.map(|()| Done::at(PATH))
}
