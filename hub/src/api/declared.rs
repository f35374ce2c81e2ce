//! Refuses a parameter or a body that a route does not declare. Its sender expects it to have an effect.

use std::{collections::HashMap, sync::Arc};

use axum::{
    body::HttpBody,
    extract::{MatchedPath, Request, State},
    middleware::Next,
    response::Response,
};
use http::Method;
use serde::Deserialize;
use serde_json::Value;

use super::{body, extract::SMALL, query::query_of};
use crate::service::{Error, Result, Services};

/// What one operation of the OpenAPI document takes.
struct Operation {
    parameters: Vec<String>,
    has_body: bool,
}

/// Every operation, by its path and then its method.
pub struct Declared(HashMap<String, HashMap<Method, Operation>>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NoFields {}

impl Declared {
    pub fn in_document(document: &Value) -> Self {
        let operations = |item: &Value| {
            let members = item.as_object().into_iter().flatten();
            members
                .filter_map(|(method, it)| Some((method.to_uppercase().parse().ok()?, Operation::of(it))))
                .collect()
        };
        let paths = document["paths"].as_object().into_iter().flatten();
        Self(paths.map(|(path, item)| (path.clone(), operations(item))).collect())
    }

    fn operation(&self, request: &Request) -> Option<&Operation> {
        let method = if request.method() == Method::HEAD { &Method::GET } else { request.method() };
        self.0.get(request.extensions().get::<MatchedPath>()?.as_str())?.get(method)
    }
}

impl Operation {
    fn of(operation: &Value) -> Self {
        let in_query =
            operation["parameters"].as_array().into_iter().flatten().filter(|it| it["in"] == "query");
        let parameters =
            in_query.filter_map(|parameter| parameter["name"].as_str().map(String::from)).collect();
        Self { parameters, has_body: operation["requestBody"].is_object() }
    }
}

pub async fn check(
    State((app, declared)): State<(Arc<Services>, Arc<Declared>)>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let Some(operation) = declared.operation(&request) else { return Ok(next.run(request).await) };
    if let Some(name) = query_of(request.uri())?.keys().find(|name| !operation.parameters.contains(name)) {
        return Err(Error::invalid(name, "is not a parameter of this route"));
    }
    if !operation.has_body && !request.body().is_end_stream() {
        let body = body::read(&app, &mut request, SMALL).await?;
        // Some clients send `null` where they have nothing to say.
        if body.bytes.trim_ascii() != b"null" {
            body.object::<NoFields>()?;
        }
        body::put_back(&mut request, body);
    }
    Ok(next.run(request).await)
}
