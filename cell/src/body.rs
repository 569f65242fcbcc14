//! JSON in canonical form, shared between all that hold it and parsed at most once.

use std::fmt;
use std::sync::{Arc, LazyLock, OnceLock};

use serde::Deserialize;
use serde_json::Value;

use crate::fields::Invalid;
use crate::limits::{MAX_NESTING, MAX_OBJECT_BYTES};
use crate::pod::{PodStatus, Template};

/// The hash that addresses a body by its content.
pub type Digest = [u8; 32];

/// A JSON map with sorted keys and no white space, so that equal values have equal bytes. The default is `{}`.
///
/// ```
/// use omega_client::Body;
///
/// let body = Body::from_json(r#"{"spec": {"size": 3}, "apiVersion": "v1"}"#).unwrap();
/// assert_eq!(body.json(), r#"{"apiVersion":"v1","spec":{"size":3}}"#);
/// assert_eq!(body.to_value()["spec"]["size"], 3);
/// assert!(body.parse::<String>().is_err());
/// assert!(Body::default().is_empty());
/// ```
#[derive(Clone)]
pub struct Body(Arc<Shared>);

struct Shared {
    json: Box<str>,
    digest: OnceLock<Digest>,
    as_template: OnceLock<Result<Arc<Template>, Box<Invalid>>>,
    as_pod_status: OnceLock<Result<PodStatus, Box<Invalid>>>,
}

static EMPTY: LazyLock<Body> = LazyLock::new(|| Body::wrap("{}".into()));

impl Body {
    fn wrap(json: Box<str>) -> Body {
        Body(Arc::new(Shared {
            json,
            digest: OnceLock::new(),
            as_template: OnceLock::new(),
            as_pod_status: OnceLock::new(),
        }))
    }

    /// Takes bytes that a store has already made canonical.
    #[doc(hidden)]
    pub fn from_canonical(json: impl Into<Box<str>>) -> Body {
        let json = json.into();
        if matches!(&*json, "" | "{}") { Body::default() } else { Body::wrap(json) }
    }

    /// Reads any JSON map that is within the limits.
    pub fn from_json(json: &str) -> Result<Body, Invalid> {
        if json.len() > MAX_OBJECT_BYTES {
            return Err(too_large(json.len()));
        }
        // The parser gives up at twice our limit of levels, with an error of the same type as any other.
        let value: Value = serde_json::from_str(json).map_err(|error| {
            Invalid::new(format!("is not JSON ({error})"), format!("send a JSON map of at most {MAX_NESTING} levels"))
        })?;
        if !value.is_object() {
            return Err(Invalid::new("is not a map", "send a JSON map"));
        }
        if nests_deeper(&value, MAX_NESTING) {
            return Err(Invalid::new(format!("nests deeper than the limit of {MAX_NESTING} levels"), "flatten it"));
        }
        Ok(value.into())
    }

    /// Returns the canonical bytes.
    pub fn json(&self) -> &str {
        &self.0.json
    }

    /// Whether this is `{}`.
    pub fn is_empty(&self) -> bool {
        self.json() == "{}"
    }

    /// Reads the body into a type of the caller's.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_str(self.json())
    }

    /// Returns the body as a tree.
    pub fn to_value(&self) -> Value {
        self.parse().unwrap_or_default()
    }

    /// Returns the hash of its content, which is the same for equal bodies.
    pub fn digest(&self) -> &Digest {
        self.0.digest.get_or_init(|| blake3::hash(self.json().as_bytes()).into())
    }

    pub(crate) fn is_shared_with(&self, other: &Body) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn as_template(&self) -> Result<&Arc<Template>, &Invalid> {
        let parse = || Template::from_body(&self.to_value()).map(Arc::new).map_err(Box::new);
        self.0.as_template.get_or_init(parse).as_ref().map_err(|invalid| &**invalid)
    }

    pub(crate) fn as_pod_status(&self) -> Result<PodStatus, &Invalid> {
        let parsed = self.0.as_pod_status.get_or_init(|| PodStatus::read(&self.to_value()).map_err(Box::new));
        parsed.as_ref().copied().map_err(|invalid| &**invalid)
    }
}

pub(crate) fn too_large(bytes: usize) -> Invalid {
    Invalid::new(
        format!("the object takes {bytes} bytes, and the limit is {MAX_OBJECT_BYTES} (1 MiB)"),
        "split it or keep the bulk outside the cell",
    )
}

fn nests_deeper(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels == 0 || items.iter().any(|item| nests_deeper(item, levels - 1)),
        Value::Object(map) => levels == 0 || map.values().any(|item| nests_deeper(item, levels - 1)),
        _ => false,
    }
}

impl From<Value> for Body {
    fn from(mut value: Value) -> Body {
        if value.is_null() {
            return Body::default();
        }
        // Another crate in the build may have turned on serde_json's `preserve_order`.
        value.sort_all_objects();
        Body::from_canonical(value.to_string())
    }
}

impl Default for Body {
    fn default() -> Body {
        EMPTY.clone()
    }
}

impl PartialEq for Body {
    fn eq(&self, other: &Body) -> bool {
        self.is_shared_with(other) || self.json() == other.json()
    }
}

impl Eq for Body {}

impl std::hash::Hash for Body {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write(&self.digest()[..16]);
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.json())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_have_equal_bytes() {
        let body = Body::from_json(r#"{ "b": [1, {"z": 1, "y": 2}], "a": "\u0078" }"#).unwrap();
        assert_eq!(body.json(), r#"{"a":"x","b":[1,{"y":2,"z":1}]}"#);
    }

    #[test]
    fn refuses_what_is_past_a_limit() {
        let nested = |levels: usize| format!("{}1{}", r#"{"a":"#.repeat(levels), "}".repeat(levels));
        assert!(Body::from_json(&nested(MAX_NESTING)).is_ok());
        for (json, expected) in [
            (nested(MAX_NESTING + 1), "64 levels"),
            (nested(10_000), "64 levels"),
            ("{".into(), "not JSON"),
            ("[]".into(), "not a map"),
            (format!(r#"{{"a":"{}"}}"#, "x".repeat(MAX_OBJECT_BYTES)), "1 MiB"),
        ] {
            assert!(Body::from_json(&json).unwrap_err().to_string().contains(expected), "{expected}");
        }
    }
}
