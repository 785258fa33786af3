//! Reading Kubernetes objects as JSON, where absent, null and empty mean the same.
//!
//! This is for what must work on an object that does not parse. Checks read a typed `Pod`.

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

pub fn service_account(pod: &Value) -> &str {
    let spec = &pod["spec"];
    let given = [&spec["serviceAccountName"], &spec["serviceAccount"]].map(text);
    given
        .into_iter()
        .find(|it| !it.is_empty())
        .unwrap_or("default")
}
