//! The Secret that holds one generation of a key. This is a stored format.
//!
//! Each copy of a generation has an immutable Secret to itself, with no owner, so that neither
//! deleting the EncryptionKey nor uninstalling the chart removes it. Its name means nothing to a
//! reader: a backup can be restored beside the keys of a new cluster.

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::json;
use topicveil_backends::StoredGeneration;

use crate::kubernetes::{Fields, Kind, Object};

/// Marks these Secrets. Its value is the generation's ID.
pub const GENERATION_LABEL: &str = "topicveil.dev/generation";
/// On an EncryptionKey: the ID of a generation that is to be replaced.
pub const ROTATE_ANNOTATION: &str = "topicveil.dev/rotate";
/// On an EncryptionKey: when someone last asked for it to be rewrapped.
pub const REWRAP_ANNOTATION: &str = "topicveil.dev/rewrap";
/// On an EncryptionKey: when it was last exported.
pub const EXPORTED_ANNOTATION: &str = "topicveil.dev/exported";
/// On an imported EncryptionKey: the store of people's secrets that it had when it was exported.
pub const STORE_ANNOTATION: &str = "topicveil.dev/subject-store";
const SECRET_TYPE: &str = "topicveil.dev/generation";
const ENTRY: &str = "generation.json";
/// Leaves room in a Secret's name for the prefix and suffix.
const MAX_NAME_PART: usize = 190;

/// Parse errors are dropped on purpose: they may quote key material.
pub fn read(secret: &Object) -> Option<StoredGeneration> {
    secret.label(GENERATION_LABEL)?;
    serde_json::from_str(secret.secret_data().text(ENTRY)?).ok()
}

/// For the `number`th generation of an EncryptionKey. Replicas that race to make it choose the
/// same name, so exactly one succeeds.
pub fn for_new(key: &Object, number: usize, stored: &StoredGeneration) -> Object {
    secret(&format!("{}-{number}", short_uid(key)), stored)
}

/// Whether [`for_new`] made it for this EncryptionKey.
pub fn is_own(key: &Object, secret: &Object) -> bool {
    let start = format!("{}{}-", prefix(key.name()), short_uid(key));
    secret.name().starts_with(&start)
}

fn short_uid(key: &Object) -> String {
    key.uid().chars().take(8).collect()
}

fn prefix(key: &str) -> String {
    let name: String = key.chars().take(MAX_NAME_PART).collect();
    format!("topicveil-key-{}-", name.trim_end_matches('.'))
}

/// For a generation that is imported, rewrapped, destroyed or declared lost.
pub fn for_copy(stored: &StoredGeneration) -> Object {
    if stored.is_lost() {
        return secret(&format!("{}-lost", stored.id), stored);
    }
    let mut form = json!([stored.kms(), stored.is_destroyed()]).to_string();
    form.extend(stored.rewrapped.map(|it| it.to_string()));
    let form = digest(&SHA256, form.as_bytes());
    let form: String = form.as_ref()[..4]
        .iter()
        .map(|it| format!("{it:02x}"))
        .collect();
    secret(&format!("{}-{form}", stored.id), stored)
}

fn secret(suffix: &str, stored: &StoredGeneration) -> Object {
    let content = base64_simd::STANDARD.encode_to_string(json!(stored).to_string());
    let mut secret = Kind::Secret.object(
        &(prefix(&stored.key) + suffix),
        json!({"type": SECRET_TYPE, "immutable": true, "data": {ENTRY: content}}),
    );
    secret.metadata.labels = Some([(GENERATION_LABEL.to_owned(), stored.id.to_string())].into());
    secret
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn fixture() -> Object {
        serde_json::from_str(include_str!("../tests/fixtures/key-secret-v1.json")).unwrap()
    }

    #[test]
    fn a_secret_of_the_first_format_is_read_and_written_unchanged() {
        let stored = read(&fixture()).unwrap();
        assert_eq!(
            (stored.key.as_str(), stored.is_deterministic()),
            ("cards", Some(false))
        );
        assert_eq!(for_copy(&stored).data, fixture().data);
        assert_eq!(for_copy(&stored).metadata.labels, fixture().metadata.labels);
    }

    #[test]
    fn a_generation_in_a_later_format_is_known_but_not_used() {
        let mut later = fixture();
        let mut content: Value =
            serde_json::from_str(later.secret_data().text(ENTRY).unwrap()).unwrap();
        content["material"] = json!({"wrapped": {"kms": {"another": {}}, "ciphertext": "AAAA"}});
        later.data["data"][ENTRY] =
            json!(base64_simd::STANDARD.encode_to_string(content.to_string()));
        let stored = read(&later).unwrap();
        assert_eq!(
            (stored.key.as_str(), stored.is_deterministic()),
            ("cards", None)
        );
    }
}
