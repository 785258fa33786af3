//! Reading Kubernetes objects as JSON, where absent, null and empty mean the same.
//!
//! This is for what must work on an object that does not parse. Checks read an `Outline` or a `Pod`.

use serde_json::Value;

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn name(named: &Value) -> &str {
    text(&named["name"])
}
