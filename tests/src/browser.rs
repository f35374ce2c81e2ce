//! Visits the console over plain HTTP, with a cookie, and follows no redirect.

use reqwest::{Method, RequestBuilder, redirect::Policy};

use crate::{Client, Reply};

pub struct Browser {
    client: reqwest::Client,
    url: String,
    pub cookie: String,
}

impl Browser {
    pub fn new(url: &str, cookie: &str) -> Self {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).redirect(Policy::none());
        Self { client: client.build().unwrap(), url: url.into(), cookie: cookie.into() }
    }

    pub async fn signed_in(client: &Client) -> Self {
        let stranger = Self::new(&client.url, "other=1");
        let reply =
            stranger.post("/console/sign-in", &format!("key={}&next=//example.com/", client.key)).await;
        assert_eq!(reply.headers["location"], "/console");
        let (cookie, attributes) = reply.headers["set-cookie"].to_str().unwrap().split_once("; ").unwrap();
        assert_eq!(attributes, "HttpOnly; SameSite=Lax; Path=/console");
        assert!(!cookie.contains(&client.key));
        Self { cookie: format!("other=1; {cookie}"), ..stranger }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url)).header("cookie", &self.cookie)
    }

    pub async fn send(&self, method: Method, path: &str, headers: &[(&str, &str)], form: &str) -> Reply {
        let request = self.request(method, path).body(form.to_owned());
        Reply::to(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value))).await
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.send(Method::GET, path, &[], "").await
    }

    pub async fn post(&self, path: &str, form: &str) -> Reply {
        self.send(Method::POST, path, &[("origin", &self.url)], form).await
    }
}
