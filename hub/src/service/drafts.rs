//! A subscription that is previewed without being saved. Its chains may hold scripts as text.

use serde_json::value::to_raw_value;

use super::prelude::*;
use crate::{
    plugin::Drafts,
    subscription::{Digest, Hook, Members, from_json},
};

pub struct Draft {
    pub document: Document,
    pub scripts: Drafts,
}

impl Draft {
    /// Takes a document, with or without a sink, and pins its plugins as saving it would. Its entries keep the secrets
    /// that they have in `saved`.
    pub async fn read(
        plugins: &Host,
        caller: &Caller,
        text: &[u8],
        saved: Option<&Document>,
    ) -> Result<Self> {
        let tenant = caller.require_reader()?;
        let mut members: Members = from_json(text)?;
        let sources = take_scripts(&mut members)?;
        // Nothing is sent to this sink. A pull sink would refuse a `rate_limit`.
        let any_sink = || raw(&serde_json::json!({"kind": "webhook", "url": "https://example.com"}));
        members.entry("sink".into()).or_insert_with(any_sink);
        let blank = Document::parse(br#"{"types": ["*"], "sink": {"kind": "pull"}}"#)?;
        let mut document = blank.patched(raw(&members).get().as_bytes())?;
        document.keep_secrets(saved)?;
        let (mut checked, mut scripts) = (blank, Drafts::new());
        for (hook, index, source) in sources {
            let links = document.chains().into_iter().find(|(of, _)| *of == hook).unwrap_or_default().1;
            let link = links[index].clone();
            let module = plugins.check_draft(tenant, hook, (&source, &link), &hook.place(index)).await?;
            scripts.insert(Digest::of(source.as_bytes()), module);
            match hook {
                Hook::Match => checked.r#match.push(link),
                Hook::Transform | Hook::Validate => checked.transform.push(link),
                Hook::Request => checked.request = Some(link),
                Hook::Response => checked.response = Some(link),
            }
        }
        plugins.pin((tenant, &caller.standing().rules), &mut document, Some(&checked)).await?;
        Ok(Self { document, scripts })
    }
}

/// Makes each entry with a `script` an ordinary link, and returns the scripts with their places.
fn take_scripts(document: &mut Members) -> Result<Vec<(Hook, usize, String)>> {
    let mut scripts = Vec::new();
    for hook in [Hook::Match, Hook::Transform, Hook::Request, Hook::Response] {
        let Some(chain) = document.get_mut(hook.as_str()) else { continue };
        // What is wrong with any other shape is said when the document is read.
        let list = if hook.is_chain() { chain.get().to_owned() } else { format!("[{chain}]") };
        let Ok(mut links) = serde_json::from_str::<Vec<Members>>(&list) else { continue };
        for (index, link) in links.iter_mut().enumerate() {
            let Some(script) = link.remove("script") else { continue };
            let invalid = |why| Error::invalid(&format!("{}.script", hook.place(index)), why);
            let script: String = serde_json::from_str(script.get()).map_err(|_| invalid("must be text"))?;
            if link.insert("plugin".into(), raw("script")).is_some() {
                return Err(invalid("cannot stand beside `plugin`"));
            }
            link.insert("digest".into(), raw(&Digest::of(script.as_bytes())));
            scripts.push((hook, index, script));
        }
        *chain = if hook.is_chain() { raw(&links) } else { raw(&links[0]) };
    }
    Ok(scripts)
}

fn raw(value: &(impl Serialize + ?Sized)) -> Box<RawValue> {
    to_raw_value(value).expect("text and JSON always serialize")
}
