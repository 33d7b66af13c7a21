//! Reading an inference request for what it may cost, and for features that make the provider reach out.
//!
//! The JSON is walked and not built, so memory stays flat and a repeated key hides nothing.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::text::is_among;

/// The starts of the types of tools that run in the guest. Any other type is taken to run at the provider.
const LOCAL_TOOLS: &str =
    "function custom namespace local_shell apply_patch bash_ text_editor_ computer memory_ tool_search";
/// The starts of the names of Google's remote tools, which are keys and not types.
const GOOGLE_TOOLS: &str = "google url code file retrieval enterprise mcp exaai parallel";
/// Fields that attach servers, containers, searches or stored state, as the walk spells them.
const REMOTE_FIELDS: &str = "mcpservers container searchparameters plugins datasources prompt cachedcontent previousresponseid conversation";
/// Fields whose value the provider fetches, unless it is a `data:` URL.
const FETCHED: &str = "imageurl fileurl videourl audiourl fileuri fileid filedata";
/// Fields that hold the agent's own data, which the provider does not act on.
const OPAQUE: &str = "inputschema parameters parametersjsonschema schema responseschema responsejsonschema args response input";
const ORDINARY_TIERS: &str = "auto default standard standard_only flex";
const MAX_NAME_CHARS: usize = 100;

#[derive(Debug, Default, PartialEq)]
pub struct Request {
    pub model: Option<String>,
    pub max_output: Option<u64>,
    /// Whether it asks for a faster and dearer service.
    pub is_premium: bool,
    /// The first remote feature that it asks for.
    pub remote: Option<String>,
}

impl Request {
    pub fn read(body: &[u8]) -> serde_json::Result<Self> {
        let (mut request, mut json) = (Self::default(), serde_json::Deserializer::from_slice(body));
        json.deserialize_map(Walk { request: &mut request, path: &mut Vec::new() })?;
        json.end().map(|()| request)
    }

    fn flag(&mut self, feature: &str) {
        self.remote.get_or_insert_with(|| feature.chars().take(MAX_NAME_CHARS).collect());
    }

    fn see_key(&mut self, path: &[String], key: &str) {
        let is_remote = match path {
            [.., parent, last] if parent == "tools" => {
                GOOGLE_TOOLS.split(' ').any(|start| last.starts_with(start))
            }
            // Even when it is empty.
            [top] => top == "websearchoptions",
            _ => false,
        };
        if is_remote {
            self.flag(key);
        }
    }

    fn see_value(&mut self, path: &[String], value: &str) {
        let path = path.iter().map(String::as_str).collect::<Vec<_>>();
        let is_inline = value.is_empty() || value.starts_with("data:");
        match path[..] {
            ["model"] if self.model.is_some() => self.flag("a second model"),
            ["model"] => {
                self.model = Some(value.chars().take(MAX_NAME_CHARS).collect());
                // These search the web whatever the request says.
                if ["-search", "-research", ":online"].iter().any(|mark| value.contains(mark)) {
                    self.flag(value);
                }
            }
            ["maxtokens" | "maxoutputtokens" | "maxcompletiontokens"]
            | ["generationconfig", "maxoutputtokens"] => {
                self.max_output = self.max_output.max(value.parse().ok());
            }
            ["servicetier" | "speed"] => self.is_premium |= !is_among(ORDINARY_TIERS, value),
            ["background"] if value != "false" => self.flag("background"),
            [top, ..] if is_among(REMOTE_FIELDS, top) => self.flag(top),
            [.., "tools" | "tool", "type"]
                if !LOCAL_TOOLS.split(' ').any(|start| value.starts_with(start)) =>
            {
                self.flag(value);
            }
            ["input", "type"] if value == "item_reference" => self.flag(value),
            [.., "source", "type"] if matches!(value, "url" | "file") => {
                self.flag(&format!("a {value} source"))
            }
            [.., "filedata"] if !value.contains("://") => {}
            [.., field, "url"] | [.., field] if is_among(FETCHED, field) && !is_inline => {
                self.flag("a file by its address")
            }
            _ => {}
        }
    }
}

struct Walk<'a> {
    request: &'a mut Request,
    /// The keys down to here, without case or underscores, since servers differ in how they match them.
    path: &'a mut Vec<String>,
}

impl Walk<'_> {
    fn inner(&mut self) -> Walk<'_> {
        Walk { request: self.request, path: self.path }
    }

    fn see<E>(self, value: &str) -> Result<(), E> {
        self.request.see_value(self.path, value);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            // Through upper case, which also folds the long s that Go's servers take for an s.
            let name = key.chars().filter(|&letter| letter != '_').take(MAX_NAME_CHARS).collect::<String>();
            let name = name.to_uppercase().to_lowercase();
            if !self.path.is_empty() && is_among(OPAQUE, &name) && !is_among(REMOTE_FIELDS, &self.path[0]) {
                map.next_value::<IgnoredAny>()?;
                continue;
            }
            self.path.push(name);
            self.request.see_key(self.path, &key);
            map.next_value_seed(self.inner())?;
            self.path.pop();
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self.inner())?.is_some() {}
        Ok(())
    }

    fn visit_str<E>(self, value: &str) -> Result<(), E> {
        self.see(value)
    }

    fn visit_bool<E>(self, value: bool) -> Result<(), E> {
        self.see(&value.to_string())
    }

    fn visit_u64<E>(self, value: u64) -> Result<(), E> {
        self.see(&value.to_string())
    }

    fn visit_i64<E>(self, value: i64) -> Result<(), E> {
        self.see(&value.to_string())
    }

    fn visit_f64<E>(self, value: f64) -> Result<(), E> {
        self.see(&value.to_string())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REMOTE: &str = r#""tools": [{"type": "web_search_20250305", "name": "web_search"}]
        "tools": [{"name": "a", "input_schema": {}}, {"type": "code_execution_20250825"}]
        "tools": [{"type": "namespace", "tools": [{"type": "mcp", "server_url": "https://a.test"}]}]
        "tools": [{"type": "shell", "environment": {"type": "container_auto"}}]
        "input": [{"type": "additional_tools", "tools": [{"type": "web_search"}]}]
        "TOOLſ": [{"Type": "file_search"}]
        "tools": [{"googleSearch": {}}]
        "tools": {"url_context": {}}
        "mcp_servers": [{"url": "https://a.test"}]
        "web_search_options": {}
        "background": true
        "previous_response_id": "r"
        "model": "gpt-5-search-api"
        "messages": [{"content": [{"type": "image", "source": {"type": "url", "url": "https://a.test"}}]}]
        "messages": [{"content": [{"content": [{"source": {"type": "file", "file_id": "f"}}]}]}]
        "messages": [{"content": [{"image_url": {"url": "https://a.test"}}]}]
        "input": [{"content": [{"type": "input_image", "image_url": "https://a.test"}]}]
        "input": [{"output": [{"type": "input_file", "file_url": "https://a.test"}]}]
        "contents": [{"parts": [{"fileData": {"fileUri": "https://a.test"}}]}]
        "contents": [{"parts": [{"functionResponse": {"parts": [{"file_data": {"file_uri": "gs://a"}}]}}]}]"#;
    const LOCAL: &str = r#""tools": [{"name": "fetch", "input_schema": {"properties": {"image_url": {"type": "string"}}}}]
        "tools": [{"type": "function", "function": {"name": "web_search", "parameters": {"tools": {"type": "array"}}}}]
        "tools": [{"functionDeclarations": [{"name": "f"}]}, {"type": "text_editor_20250728"}]
        "messages": [{"content": [{"type": "tool_use", "input": {"image_url": "https://a.test"}}]}]
        "messages": [{"content": "see \"image_url\": \"https://a.test\""}]
        "messages": [{"content": [{"source": {"type": "base64", "data": "AA=="}}]}]
        "input": [{"content": [{"image_url": "data:image/png;base64,AA=="}, {"file_data": "AA=="}]}]
        "contents": [{"parts": [{"functionCall": {"args": {"file_id": "7"}}}]}]
        "mcp_servers": [], "container": null, "background": false, "tools": []"#;

    #[test]
    fn one_remote_feature_is_found_among_any_local_ones() {
        let mut rng = fastrand::Rng::with_seed(11);
        let local = LOCAL.lines().collect::<Vec<_>>();
        for remote in REMOTE.lines().map(Some).chain([None]).cycle().take(2000) {
            let mut fields = (0..rng.usize(..5)).map(|_| local[rng.usize(..local.len())]).collect::<Vec<_>>();
            fields.extend(remote);
            rng.shuffle(&mut fields);
            let body = format!("{{{}}}", fields.join(","));
            assert_eq!(Request::read(body.as_bytes()).unwrap().remote.is_some(), remote.is_some(), "{body}");
        }
    }

    #[test]
    fn what_sets_the_cost_is_read() {
        let request = Request::read(br#"{"model": "m", "max_tokens": 9, "speed": "fast"}"#).unwrap();
        let expected =
            Request { model: Some("m".into()), max_output: Some(9), is_premium: true, remote: None };
        assert_eq!(request, expected);
    }

    #[test]
    fn what_a_lenient_server_might_read_otherwise_is_an_error() {
        let deep = format!("{{\"a\": {}", "[".repeat(100_000));
        for body in ["", "[]", "{tools: []}", "{} {}", "\u{feff}{}", &deep] {
            assert!(Request::read(body.as_bytes()).is_err(), "{body:.20}");
        }
    }
}
