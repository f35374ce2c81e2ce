//! What a `request` plugin may change. The operator's rules judge a subscription by its URL, so no request may go to
//! another origin or above that URL's path, however its receiver or a proxy reads it.

use std::{collections::BTreeMap, sync::LazyLock};

use http::Method;
use percent_encoding::percent_decode;
use regex::bytes::Regex;
use url::Url;

use super::{MAX_URL_BYTES, Webhook, headers};

const METHODS: [Method; 4] = [Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
/// Some servers and proxies route a request by these, and not by its request line.
const ROUTING_HEADERS: &str = "forwarded x-original-url x-original-uri x-original-host x-rewrite-url x-override-url \
    x-host x-http-host-override x-http-method x-http-method-override x-method-override x-envoy-original-path \
    x-middleware-rewrite destination";

/// As a plugin returned them.
#[derive(Default)]
pub struct RequestChanges {
    pub method: Option<String>,
    pub path: Option<String>,
    pub headers: Vec<(String, String)>,
}

/// A request's head, once the changes have been checked.
pub struct Shape {
    pub method: Method,
    /// As the plugin gave it.
    pub path: String,
    pub url: Url,
    pub headers: BTreeMap<String, String>,
}

impl Webhook {
    pub fn shape(&self, RequestChanges { method, path, headers }: RequestChanges) -> Result<Shape, String> {
        let method = method.as_deref().unwrap_or("POST").trim();
        let method = METHODS.into_iter().find(|known| known.as_str().eq_ignore_ascii_case(method));
        let method = method.ok_or("`method` must be POST, PUT, PATCH or DELETE")?;
        let path = path.unwrap_or_default();
        let url = below(&self.url, &path).map_err(|why| format!("`path` {why}"))?;

        let (count, mut headers) = (headers.len(), BTreeMap::from_iter(headers));
        if headers.len() < count {
            return Err("`headers` has a name twice".into());
        }
        headers::clean("headers", &mut headers, |_| false).map_err(|refusal| refusal.to_string())?;
        for name in headers.keys() {
            // Servers that pass headers as variables make no difference between `-` and `_`.
            let plain = name.to_ascii_lowercase().replace('_', "-");
            let signed = self.signing.iter().flat_map(|signing| signing.headers.keys());
            let mut own = self.headers.keys().chain(signed);
            if own.any(|own| own.eq_ignore_ascii_case(name))
                || (self.oauth2.is_some() && plain == "authorization")
            {
                return Err(format!("headers.{name}: is set by the subscription"));
            } else if plain.starts_with("x-forwarded-")
                || ROUTING_HEADERS.split(' ').any(|known| known == plain)
            {
                return Err(format!("headers.{name}: could take the request elsewhere"));
            }
        }
        Ok(Shape { method, path, url, headers })
    }
}

/// `base` with `suffix` after its path, and with the query of `suffix` after its own.
pub fn below(base: &Url, suffix: &str) -> Result<Url, &'static str> {
    let (path, query) = suffix.split_once('?').unwrap_or((suffix, ""));
    if suffix.len() > MAX_URL_BYTES {
        return Err("is too long");
    } else if suffix.contains(|c: char| c.is_control() || c == '#') || path.contains('\\') {
        return Err("may not have `#`, `\\` or a control character: escape what comes from an event");
    } else if path.contains("//") {
        return Err("may not have `//`: it is appended to the subscription's URL");
    } else if may_climb(path) {
        return Err(
            "may not have `.` or `..` as a segment, in any encoding, nor what decodes to `%uXXXX` or to overlong UTF-8",
        );
    }
    let mut url = base.clone();
    if !path.is_empty() {
        let parent = base.path().strip_suffix('/').unwrap_or(base.path());
        url.set_path(&format!("{parent}/{}", path.trim_start_matches('/')));
    }
    if !query.is_empty() {
        let names = |query: &str| {
            let pairs = query.replace(';', "&");
            Vec::from_iter(url::form_urlencoded::parse(pairs.as_bytes()).map(|(name, _)| name.to_lowercase()))
        };
        let own = base.query().unwrap_or_default();
        if names(own).iter().any(|name| names(query).contains(name)) {
            return Err("may not repeat a name of the URL's own query");
        }
        url.set_query(Some(&if own.is_empty() { query.into() } else { format!("{own}&{query}") }));
    }
    url.as_str().parse::<http::Uri>().map(|_| url).map_err(|_| "has a character that HTTP cannot carry")
}

/// Whether some server would find a segment of dots in the path. Each proxy on the way may decode it once more.
fn may_climb(path: &str) -> bool {
    /// IIS reads `%u002e` as a dot, and old decoders take UTF-8 that is longer than it need be.
    static DISGUISED: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?i-u)%u[0-9a-f]{4}|[\xC0\xC1]|\xE0[\x80-\x9F]|\xF0[\x80-\x8F]|[\xF8\xFC]\x80";
        Regex::new(pattern).expect("the pattern is valid")
    });
    let mut bytes = path.as_bytes().to_vec();
    loop {
        let decoded = Vec::from_iter(percent_decode(&bytes));
        if DISGUISED.is_match(&bytes) {
            return true;
        } else if decoded == bytes {
            break;
        }
        bytes = decoded;
    }
    // Unicode's normal forms make ASCII of these slashes and dots. A servlet ends a segment at `;`, and Windows
    // drops the spaces after a name.
    let is_dot = |c| matches!(c, '.' | '．' | '․' | '‥' | '…' | '﹒' | '︰' | '。');
    String::from_utf8_lossy(&bytes).split(['/', '\\', '／', '＼', '﹨', '∕']).any(|segment| {
        let name = segment.split([';', '；', '?', '#', '\0']).next().unwrap_or_default();
        name.contains(is_dot)
            && name.chars().all(|c| is_dot(c) || c.is_whitespace() || c.is_control() || c == '+')
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_appended_to_the_url() {
        for (base, suffix, expected) in [
            ("https://a.test/v1", "", "https://a.test/v1"),
            ("https://a.test/v1/", "/accounts/br%2F7", "https://a.test/v1/accounts/br%2F7"),
            ("https://a.test/v1", "-admin", "https://a.test/v1/-admin"),
            ("https://a.test", "@b.test/São Paulo", "https://a.test/@b.test/S%C3%A3o%20Paulo"),
            ("https://a.test/v1?k=1", "/10%25de/a..b?n=../x", "https://a.test/v1/10%25de/a..b?k=1&n=../x"),
            ("https://a.test/v1", "?n=1", "https://a.test/v1?n=1"),
        ] {
            assert_eq!(below(&base.parse().unwrap(), suffix).unwrap().as_str(), expected);
        }
        assert!(below(&"https://a.test/?token=1".parse().unwrap(), "/x?n=1&%54oken=2").is_err());
    }

    /// The segments that a careless server ends up with, after it has decoded the path this many times.
    fn resolved(path: &str, decodings: usize) -> Vec<String> {
        let mut path = path.to_owned();
        for _ in 0..decodings {
            let overlong = path.replace("%c0%ae", ".").replace("%c0%af", "/").replace("%u002e", ".");
            path =
                percent_decode(overlong.as_bytes()).decode_utf8_lossy().replace('．', ".").replace('／', "/");
        }
        let mut segments = Vec::new();
        for segment in path.split(['/', '\\']) {
            match segment.split([';', '\0']).next().unwrap().trim_end() {
                ".." => _ = segments.pop(),
                "." | "" => {}
                name => segments.push(name.to_owned()),
            }
        }
        segments
    }

    #[test]
    fn no_request_leaves_its_url_however_it_is_read() {
        let pieces = Vec::from_iter(
            ".,..,/,/,/,//,\\,@,b.test,:81,https:,a,%,%25,2e,2f,%2e,%2E,%2f,%5c,%252e,%c0%ae,%c0%af,%u002e,．,／,;,;x,?,#,\
             %00,%20, ,\t,\n,%0d%0a,é"
                .split(','),
        );
        let (mut random, mut accepted) = (fastrand::Rng::with_seed(7), 0);
        for _ in 0..30_000 {
            let base: Url =
                ["https://a.test/v1/pix", "https://a.test/v1/pix/?k=1"][random.usize(..2)].parse().unwrap();
            let suffix =
                String::from_iter((0..random.usize(1..8)).map(|_| pieces[random.usize(..pieces.len())]));
            let Ok(url) = below(&base, &suffix) else { continue };
            accepted += 1;
            let sent: http::Uri = url.as_str().parse().unwrap();
            assert_eq!((sent.scheme_str(), sent.authority().unwrap().as_str()), (Some("https"), "a.test"));
            assert!(sent.query().unwrap_or_default().starts_with(base.query().unwrap_or_default()));
            for decodings in 0..4 {
                assert!(
                    resolved(sent.path(), decodings).starts_with(&["v1".into(), "pix".into()]),
                    "{suffix:?}"
                );
            }
        }
        assert!(accepted > 5000, "{accepted}");
    }
}
