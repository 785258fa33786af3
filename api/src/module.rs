use aws_lc_rs::digest::{SHA256, digest};

use crate::ControlError;

/// Whether these are the very bytes that a processor is pinned to.
pub fn check_module(bytes: &[u8], sha256: &str) -> Result<(), ControlError> {
    let actual: String = digest(&SHA256, bytes)
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    if actual == sha256 {
        return Ok(());
    }
    Err(ControlError::Unavailable(
        "the module does not have the processor's sha256: restore it, or pin the new one".into(),
    ))
}
