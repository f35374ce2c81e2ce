//! The OAuth2 client-credentials grant that a receiver demands.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;

use super::{as_text, webhook_url};
use crate::subscription::{InputError, keyword};

const MAX_BYTES: usize = 16 * 1024;
const SET_BY_THE_HUB: [&str; 4] = ["grant_type", "client_id", "client_secret", "scope"];

keyword!(ClientAuth { Basic = "basic", Post = "post", Certificate = "certificate" });

#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct OAuth2 {
    #[serde(deserialize_with = "webhook_url", serialize_with = "as_text")]
    #[schema(value_type = String, example = "https://example.com/oauth/token")]
    pub token_url: Url,
    pub client_id: String,
    /// Secret: stored sealed, and never returned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client_secret: Option<String>,
    #[serde(default)]
    pub scopes: Vec<String>,
    /// More fields of the token request, such as `audience`. They are shown.
    #[serde(default)]
    pub params: BTreeMap<String, String>,
    /// How the client's id and secret are sent: in the `Authorization` header, or in the form. With `certificate`, or with
    /// `tls.client_cert` and no secret, the client's certificate logs it in.
    #[serde(default)]
    pub auth: ClientAuth,
}

impl OAuth2 {
    pub(super) fn clean(&mut self) -> Result<(), InputError> {
        let refuse =
            |field: &str, problem: &str| Err(InputError::invalid(format!("sink.oauth2{field}"), problem));
        self.client_id = self.client_id.trim().to_owned();
        self.client_secret =
            self.client_secret.as_deref().map(str::trim).filter(|text| !text.is_empty()).map(Into::into);
        self.scopes =
            self.scopes.iter().flat_map(|scopes| scopes.split_whitespace()).map(Into::into).collect();
        let texts =
            self.params.iter().flat_map(<[_; 2]>::from).chain(&self.scopes).chain(&self.client_secret);
        if self.client_id.is_empty() {
            refuse(".client_id", "may not be empty")
        } else if self.auth == ClientAuth::Certificate && self.client_secret.is_some() {
            refuse(".client_secret", "is not used with the `auth` `certificate`")
        } else if texts.chain([&self.client_id]).map(String::len).sum::<usize>() > MAX_BYTES {
            refuse("", &format!("may have {MAX_BYTES} bytes of text at most"))
        } else if let Some(name) =
            self.params.keys().find(|name| SET_BY_THE_HUB.contains(&&*name.trim().to_lowercase()))
        {
            refuse(&format!(".params.{name}"), "is set by the hub, from the other fields")
        } else {
            Ok(())
        }
    }
}
