//! The entries of ConfigMaps and Secrets. No message here shows a value.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::general_purpose::{GeneralPurpose, PAD};
use omega_cell::limits::MAX_NAME_BYTES;
use omega_cell::{Invalid, kind};
use serde_json::Value;

/// A codec that reads what Kubernetes reads, and writes one spelling for each value.
const BASE64: GeneralPurpose = GeneralPurpose::new(&STANDARD, PAD.with_decode_allow_trailing_bits(true));

/// Checks an object that has passed its schema, and folds a Secret's `stringData` into its `data`.
pub(super) fn check_and_normalize(kind: &str, object: &mut Value) -> Vec<Invalid> {
    let (plain, encoded) = match kind {
        kind::CONFIG_MAP => ("data", "binaryData"),
        kind::SECRET => ("stringData", "data"),
        _ => return Vec::new(),
    };
    let mut faults = Vec::new();
    for field in [plain, encoded] {
        for (key, value) in object.get_mut(field).and_then(Value::as_object_mut).into_iter().flatten() {
            let checked = check_key(key).and_then(|()| if field == encoded { normalize_base64(value) } else { Ok(()) });
            faults.extend(checked.err().map(|invalid| invalid.under(key).under(field)));
        }
    }
    if kind == kind::CONFIG_MAP {
        let keys = object[encoded].as_object().into_iter().flat_map(|entries| entries.keys());
        let twice = |key: &String| Invalid::new("this key is in data too", "keep one").under(key).under(encoded);
        faults.extend(keys.filter(|key| !object[plain][key.as_str()].is_null()).map(twice));
    } else if let Some(Value::Object(texts)) = object.as_object_mut().and_then(|fields| fields.remove(plain)) {
        for (key, text) in texts {
            object[encoded][key] = BASE64.encode(text.as_str().unwrap_or_default()).into();
        }
    }
    faults
}

/// Checks that a key is safe as a file name. A volume keeps its own files under names that start with two dots.
fn check_key(key: &str) -> Result<(), Invalid> {
    let is_spelt = key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    if is_spelt && (1..=MAX_NAME_BYTES).contains(&key.len()) && key != "." && !key.starts_with("..") {
        return Ok(());
    }
    let remedy = "use up to 253 letters, digits, '-', '_' and '.', but not a dot alone or two at the start";
    Err(Invalid::new("this is not a valid key", remedy))
}

fn normalize_base64(value: &mut Value) -> Result<(), Invalid> {
    let remedy = "encode it with `base64`, or give plain text under a Secret's stringData or a ConfigMap's data";
    let decoded = BASE64.decode(value.as_str().unwrap_or_default().replace(['\r', '\n'], ""));
    *value = BASE64.encode(decoded.map_err(|_| Invalid::new("this value is not base64", remedy))?).into();
    Ok(())
}
