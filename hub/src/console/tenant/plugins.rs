//! A tenant's plugins.

use axum::extract::{FromRequest, Multipart};

use crate::{
    api::body::{self, BodyLimit},
    console::prelude::*,
    subscription::{Digest, PluginName},
};

pub const PATH: &str = "plugins";
/// A search looks through one page.
const ROWS: i64 = 1000;
/// What the form adds to the file.
const ENVELOPE_BYTES: usize = 4096;

pub async fn list(app: App, caller: Caller, mut params: Params) -> Result<HtmlPage> {
    let form = Form::of_query(&mut params, &["q"])?;
    let mut page = app.plugins.list(&caller, Paging { limit: ROWS, ..params.page()? }).await?;
    let about = |plugin: &PluginView| {
        plugin.about.as_ref().map(|about| about.description.clone()).unwrap_or_default()
    };
    page.items.retain(|plugin| form.finds([&*plugin.name.to_string(), &about(plugin)]));
    let may_change = caller.scope() == Scope::Tenant;
    // An upload needs no `once`: a repeat stores the same, and its body differs by the form's boundary.
    let upload = link(PATH, &[("for", caller.tenant().map(TenantId::as_str))]);
    let rows = page.items.iter().map(|plugin| {
        [
            html! { strong { (plugin.name) } small title=(plugin.digest) { (format!("{:.19}…", plugin.digest.to_string())) } },
            html! { (about(plugin)) },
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
        (filter_bar(PATH, form.text("q", "Search", "", "")))
        @if page.items.is_empty() {
            (no_rows(PATH, &form, empty("No plugins yet", html! { "A plugin filters events on their data, or changes what is sent." })))
        } @else {
            (table(["Plugin", "About", "Hooks", "Uploaded", ""], rows))
        }
        (pager(PATH, &form, page.next_cursor.as_deref()))
        @if may_change {
            form.card data-change method="post" action=(upload) enctype="multipart/form-data" {
                h2 { "Upload a plugin" }
                div.row {
                    (labelled("File", html! { input type="file" name="file" accept=".wasm,.js,.mjs" required; }, "A script, or a WebAssembly component."))
                    (labelled("Name", html! { input name="name" placeholder="the file's name"; }, "A subscription keeps its version, and its page offers the update."))
                }
                (insist("replace", "Replace it"))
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
    let (mut typed, mut file) = (Form::default(), None);
    while let Some(field) = form.next_field().await.map_err(|_| malformed())? {
        match field.file_name().map(|file| file.rsplit_once('.').map_or(file, |(stem, _)| stem).to_owned()) {
            Some(stem) => file = Some((stem, field.bytes().await.map_err(|_| malformed())?)),
            None => {
                let control = field.name().unwrap_or_default().to_owned();
                typed.add(&control, field.text().await.map_err(|_| malformed())?);
            }
        }
    }
    let (stem, wasm) = file.ok_or_else(malformed)?;
    if wasm.len() > file_bytes {
        return Err(Error::too_large(format!("a plugin's file may be {file_bytes} bytes at most")));
    }
    let name: PluginName =
        typed.given("name").unwrap_or(&stem).parse().map_err(|why| Error::invalid("name", why))?;
    if current(&app, &caller, &name).await?.is_some_and(|digest| digest != Digest::of(&wasm))
        && typed.given("replace").is_none()
    {
        return Err(Error::conflict(format!(
            "there is a plugin named `{name}` already. Give another name, or tick this"
        ))
        .at("replace"));
    }
    app.plugins.put(&caller, &name.to_string(), &wasm).await?;
    Ok(Done::at(PATH).saying(format!("`{name}` is uploaded.")))
}

/// The version that a subscription would get under this name, if any.
pub async fn current(app: &Services, caller: &Caller, name: &PluginName) -> Result<Option<Digest>> {
    match app.plugins.get(caller, name).await {
        Err(error) if error.status == StatusCode::NOT_FOUND => Ok(None),
        found => Ok(Some(found?.digest)),
    }
}

pub async fn ask_to_delete(app: App, caller: Caller, params: Params) -> Result<HtmlPage> {
    let PluginView { name, .. } = app.plugins.get(&caller, &params.path("name", "plugin")?).await?;
    let controls = confirmation("All its versions go, and cannot be brought back.", "Delete it", PATH);
    let body = html! { h1 { "Delete the plugin " (name) "?" } (change(&caller, &format!("{PATH}/{name}/delete"), controls)) };
    Ok(HtmlPage::new("Delete", body))
}

pub async fn delete(app: App, caller: Caller, params: Params) -> Result<Done> {
    app.plugins
        .delete(&caller, &params.path("name", "plugin")?)
        .await
        .map(|()| Done::at(PATH).saying("The plugin is deleted."))
}
