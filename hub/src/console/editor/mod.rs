//! The form that creates, changes and previews a subscription.

mod document;
mod view;

use ring::digest::{SHA256, digest};
use uuid::Uuid;
use view::Editor;

use super::{prelude::*, subscription::secret};

pub async fn new(app: App, caller: Caller, mut params: Params) -> Result<HtmlPage> {
    let (nonce, selector) = (Uuid::new_v4().to_string(), params.take::<String>("type")?);
    let mut form = Form::of(&[("nonce", Some(&nonce)), ("sink.kind", Some("webhook"))]);
    selector.into_iter().for_each(|selector| form.add("type", selector));
    document::show_delivery(&mut form, &Delivery::default());
    Editor { app, caller, saved: None, form }.page(None, None).await
}

pub async fn edit(app: App, Owned(caller, saved): Owned) -> Result<HtmlPage> {
    Editor { app, caller, form: document::show(&saved.document), saved: Some(saved) }.page(None, None).await
}

pub async fn submit_new(app: App, caller: Caller, form: Form) -> Result<Response> {
    submit(Editor { app, caller, saved: None, form }).await
}

pub async fn submit_edit(app: App, Owned(caller, saved): Owned, form: Form) -> Result<Response> {
    submit(Editor { app, caller, saved: Some(saved), form }).await
}

async fn submit(mut editor: Editor) -> Result<Response> {
    document::carry_secrets(&editor.app, &editor.caller, &mut editor.form)?;
    let Editor { app, caller, form, .. } = &editor;
    let refusal = if form.get("action") == "save" {
        match save(&editor).await {
            Ok(response) => return Ok(response),
            Err(refusal) => refusal,
        }
    } else {
        let preview = async { app.previews.of_draft(caller, &document::draft(form)?).await };
        match preview.await {
            Ok((preview, _share)) => return Ok(editor.page(Some(&preview), None).await?.into_response()),
            Err(refusal) => refusal,
        }
    };
    editor.form.faulty = refusal.field.as_deref().map(|field| document::control(&editor.form, field));
    Ok((refusal.status, editor.page(None, Some(&refusal)).await?).into_response())
}

async fn save(Editor { app, caller, saved, form }: &Editor) -> Result<Response> {
    let text = document::read(form, saved.as_ref().map(|saved| &saved.document))?;
    if let Some(saved) = saved {
        app.subscriptions.change(caller, saved.id, Change::Patch(&text)).await?;
        return Ok(Redirect::to(&path(saved)).into_response());
    }
    // The id comes from the form's nonce, so a form that is sent twice makes one subscription. It is
    // hashed with the tenant, so that a forged nonce cannot choose the id of another subscription.
    let nonce =
        form.given("nonce").ok_or_else(|| Error::invalid("", "the form is incomplete: load it again"))?;
    let hash = digest(&SHA256, format!("{}\n{nonce}", caller.require_tenant()?).as_bytes());
    let id = uuid::Builder::from_custom_bytes(std::array::from_fn(|at| hash.as_ref()[at])).into_uuid();
    let created = app.subscriptions.create(caller, id, &text).await?;
    if !matches!(created.document.sink, Sink::Webhook(_)) || created.created_at != created.updated_at {
        return Ok(Redirect::to(&path(&created)).into_response());
    }
    let page = secret(&created, "The subscription is created");
    Ok((StatusCode::CREATED, [(header::LOCATION, path(&created))], page).into_response())
}
