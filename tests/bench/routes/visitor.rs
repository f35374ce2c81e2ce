//! Calls a route, opens a page or runs a command, and keeps its time.

use std::{collections::BTreeMap, time::Instant};

use hub_tests::{Browser, Client, Reply, Value, run};
use reqwest::{Method, RequestBuilder};

use crate::rig::{PROGRAM, Rig};

/// Milliseconds, by what was asked. Where that was asked several times, it is the slowest.
pub type Times = BTreeMap<String, f64>;

pub struct Visitor<'a> {
    pub rig: &'a Rig,
    producer: Client,
    operator: Client,
    /// What stands for each part of a path that has a parameter.
    values: Vec<(&'static str, String)>,
    times: Times,
}

impl<'a> Visitor<'a> {
    pub async fn new(rig: &'a Rig) -> Self {
        let (producer, operator) = (rig.hub.producer("ledger").await, rig.key("admin,manage").await);
        Self { rig, producer, operator, values: Vec::new(), times: Times::new() }
    }

    /// `part` ends with a parameter, as `keys/{id}` does. A later value takes the place of an earlier one.
    pub fn know(&mut self, part: &'static str, value: impl Into<Value>) {
        let value = value.into().to_string().replace('"', "");
        self.values.insert(0, (part, format!("{}{value}", &part[..part.find('{').unwrap()])));
    }

    fn fill(&self, template: &str) -> String {
        self.values.iter().fold(template.to_owned(), |path, (part, value)| path.replace(part, value))
    }

    fn note(&mut self, name: &str, started: Instant) {
        let slowest = self.times.entry(name.to_owned()).or_default();
        *slowest = slowest.max(started.elapsed().as_secs_f64() * 1e3);
    }

    async fn time(&mut self, name: &str, request: RequestBuilder) -> Reply {
        let started = Instant::now();
        let reply = Reply::to(request).await;
        self.note(name, started);
        reply
    }

    /// As [`Self::try_call`], for a call that must succeed.
    pub async fn call(&mut self, line: &str, body: Value) -> Value {
        let reply = self.try_call(line, body).await;
        assert!(reply.status < 300, "{line}: {} {}", reply.status, reply.text);
        reply.body
    }

    /// `line` is a method and a path. A string is sent as a script, and any other body as JSON.
    pub async fn try_call(&mut self, line: &str, body: Value) -> Reply {
        let (method, template) = line.split_once(' ').unwrap();
        let client = match template {
            path if path.starts_with("/admin") => &self.operator,
            path if path.starts_with("/v1/producers") => &self.producer,
            _ => &self.rig.hub.client,
        };
        let request = client.request(method.parse().unwrap(), &self.fill(template));
        let request = match body {
            Value::Null => request,
            Value::String(script) => request.header("content-type", "text/javascript").body(script),
            event if template == "/v1/events" => {
                request.header("content-type", "application/cloudevents+json").body(event.to_string())
            }
            other => request.json(&other),
        };
        self.time(line, request).await
    }

    pub async fn read(&mut self, template: &str) -> Value {
        let line = format!("GET {template}");
        self.call(&line, Value::Null).await;
        self.call(&line, Value::Null).await
    }

    pub async fn open_pages(&mut self, as_operator: bool, pages: &[&str]) {
        let browser =
            Browser::signed_in(if as_operator { &self.operator } else { &self.rig.hub.client }).await;
        for page in pages.iter().chain(pages) {
            let request = browser.request(Method::GET, &format!("/console/{}", self.fill(page)));
            self.time(&format!("page {page}"), request).await.expect(200);
        }
    }

    /// Returns what it printed.
    pub async fn command(&mut self, line: &str) -> String {
        let (hub, filled) = (&self.rig.hub, self.fill(line));
        let mut command = hub.setup.command_of(&PROGRAM.get(), &Vec::from_iter(filled.split(' ')));
        command.env("STREAMING_HUB_API_KEY", &hub.key);
        let started = Instant::now();
        let printed = run(command).await.unwrap_or_else(|error| panic!("{line}: {error}"));
        self.note(&format!("command {line}"), started);
        printed
    }

    /// The routes of the OpenAPI document that have not been timed, each as a method and a path.
    pub async fn routes_left(&self) -> Vec<String> {
        let document = self.rig.hub.get("/openapi.json").await.expect(200);
        let lines = document["paths"].as_object().unwrap().iter().flat_map(|(path, item)| {
            let methods = item.as_object().unwrap().iter().filter(|(_, it)| it["responses"].is_object());
            methods.map(move |(method, _)| format!("{} {path}", method.to_uppercase()))
        });
        lines.filter(|line| !self.times.keys().any(|name| name.split('?').next() == Some(line))).collect()
    }

    pub async fn finish(self) -> Times {
        assert_eq!(self.routes_left().await, [""; 0], "add these routes to the tour");
        self.times
    }
}
