//! Names in scripts that have no capital letters.

/// Whether the whole of `value` is a name in a script that has no capital letters.
#[allow(dead_code)]
pub(crate) fn is_name_in_another_script(_value: &str) -> bool {
    false
}
