//! The names of people and their groups, as Kubernetes' authenticators give them.

const MAX_NAME_BYTES: usize = 512;

/// Kubernetes keeps `system:` for service accounts, nodes and its own components.
pub fn check_user(name: &str) -> Result<(), String> {
    check_name(name)?;
    match name.starts_with("system:") {
        true => Err(format!(
            "{name:?} is no person: a service account is granted as namespace/name, under `serviceAccounts`"
        )),
        false => Ok(()),
    }
}

pub fn check_group(name: &str) -> Result<(), String> {
    check_name(name)?;
    match name.starts_with("system:serviceaccounts") {
        true => Err(format!(
            "{name:?} holds no person: a namespace's service accounts are granted as namespace/*, under `serviceAccounts`"
        )),
        false => Ok(()),
    }
}

fn check_name(name: &str) -> Result<(), String> {
    if name.len() > MAX_NAME_BYTES {
        return Err(format!("a name has at most {MAX_NAME_BYTES} bytes"));
    }
    match name.is_empty() || name.trim() != name || name.contains(char::is_control) {
        true => Err(format!(
            "{name:?} is empty, has a control character, or starts or ends with a space"
        )),
        false => Ok(()),
    }
}
