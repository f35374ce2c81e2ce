//! A producer's validators. `…/validator` is the one named `default`.

use super::{plugins::PluginFile, prelude::*, producers::own_source};
use crate::subscription::PluginName;

/// List the source's validators
#[utoipa::path(
    get, path = "/v1/producers/{source}/validators", params(Paging),
    responses((status = 200, description = "All of them, on one page.", body = Page<Validator>)),
)]
pub async fn list_validators(app: App, caller: Caller, params: Params) -> Reply<Page<Validator>> {
    let source = own_source(&caller, &params)?;
    params.page::<String>()?;
    app.producers.validators(&caller, &source).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct UploadQuery {
    /// JSON that the validator is given. The default is `{}`.
    #[serde(default, deserialize_with = "parameter::lines")]
    config: Option<String>,
}

/// Upload a validator
///
/// It checks each later manifest of the source, which may have eight validators.
#[utoipa::path(
    put, path = "/v1/producers/{source}/validators/{name}",
    params(UploadQuery),
    request_body(content = PluginFile, content_type = "application/octet-stream"),
    responses((status = 200, body = Validator)),
)]
pub async fn put_named_validator(
    app: App,
    caller: Caller,
    params: Params,
    request: Request,
) -> Reply<Validator> {
    let (source, name) = (own_source(&caller, &params)?, name_in(&params)?);
    let config = params.query::<UploadQuery>()?.config.unwrap_or("{}".into());
    let file = body::read_plugin(&app, request).await?;
    let new = NewValidator { source: &source, name: &name, file: &file.bytes, config: &config };
    app.producers.put_validator(&caller, new).await.map(Json)
}

/// Get a validator
#[utoipa::path(get, path = "/v1/producers/{source}/validators/{name}", responses((status = 200, body = Validator)))]
pub async fn get_named_validator(app: App, caller: Caller, params: Params) -> Reply<Validator> {
    let source = own_source(&caller, &params)?;
    app.producers.validator(&caller, &source, &name_in(&params)?).await.map(Json)
}

/// Delete a validator
#[utoipa::path(delete, path = "/v1/producers/{source}/validators/{name}", responses((status = 204)))]
pub async fn delete_named_validator(app: App, caller: Caller, params: Params) -> Result<StatusCode> {
    let source = own_source(&caller, &params)?;
    app.producers
        .delete_validator(&caller, &source, &name_in(&params)?)
        .await
        .map(|()| StatusCode::NO_CONTENT)
}

/// Upload the validator named `default`
#[utoipa::path(
    put, path = "/v1/producers/{source}/validator",
    params(UploadQuery),
    request_body(content = PluginFile, content_type = "application/octet-stream"),
    responses((status = 200, body = Validator)),
)]
pub async fn put_validator(app: App, caller: Caller, params: Params, request: Request) -> Reply<Validator> {
    put_named_validator(app, caller, params, request).await
}

/// Get the validator named `default`
#[utoipa::path(get, path = "/v1/producers/{source}/validator", responses((status = 200, body = Validator)))]
pub async fn get_validator(app: App, caller: Caller, params: Params) -> Reply<Validator> {
    get_named_validator(app, caller, params).await
}

/// Delete the validator named `default`
#[utoipa::path(delete, path = "/v1/producers/{source}/validator", responses((status = 204)))]
pub async fn delete_validator(app: App, caller: Caller, params: Params) -> Result<StatusCode> {
    delete_named_validator(app, caller, params).await
}

fn name_in(params: &Params) -> Result<PluginName> {
    let name = params.path("name", "validator").unwrap_or(DEFAULT_NAME.to_owned());
    name.parse().map_err(|why| Error::invalid("name", why))
}
