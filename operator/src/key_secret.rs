//! The Secret that holds one generation of a key. This is a stored format.
//!
//! Each generation has an immutable Secret to itself, with no owner, so that neither deleting the
//! EncryptionKey nor uninstalling the chart removes it. Its name means nothing to a reader: a
//! backup can be restored beside the keys of a new cluster.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use topicveil_engine::{Generation, GenerationId};

use crate::kubernetes::{Fields, Kind, Object};

/// Marks these Secrets. Its value is the generation's ID.
pub const GENERATION_LABEL: &str = "topicveil.dev/generation";
const SECRET_TYPE: &str = "topicveil.dev/generation";
const ENTRY: &str = "generation.json";
const VERSION: u32 = 1;
/// Leaves room in a Secret's name for the prefix and suffix.
const MAX_NAME_PART: usize = 200;

/// The part that every version has, so that any operator knows whose generation it is.
#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    key: String,
    id: GenerationId,
    created: Timestamp,
    /// One entry, named after the way the material is wrapped. `plain` is not wrapped.
    material: Value,
}

#[derive(Clone, Debug)]
pub struct StoredGeneration {
    pub key: String,
    pub id: GenerationId,
    pub created: Timestamp,
    /// `None` if a later version of Topicveil stored it in a way that this one cannot read.
    pub material: Option<Generation>,
}

/// A generation never changes, so its material need not be compared.
impl PartialEq for StoredGeneration {
    fn eq(&self, other: &Self) -> bool {
        (&self.key, self.id, self.material.is_some())
            == (&other.key, other.id, other.material.is_some())
    }
}

impl StoredGeneration {
    /// Parse errors are dropped on purpose: they may quote key material.
    pub fn read(secret: &Object) -> Option<Self> {
        secret.label(GENERATION_LABEL)?;
        let stored: Stored = serde_json::from_str(secret.secret_data().text(ENTRY)?).ok()?;
        let material = Generation::deserialize(&stored.material["plain"])
            .ok()
            .filter(|generation| stored.version == VERSION && generation.id() == stored.id);
        Some(Self {
            key: stored.key,
            id: stored.id,
            created: stored.created,
            material,
        })
    }
}

/// The Secret for the `number`th generation made for an EncryptionKey. Replicas that race to make
/// it choose the same name, so exactly one succeeds.
pub fn secret(key: &Object, number: usize, generation: &Generation, now: Timestamp) -> Object {
    let stored = Stored {
        version: VERSION,
        key: key.name().to_owned(),
        id: generation.id(),
        created: now,
        material: json!({"plain": generation}),
    };
    let name: String = key.name().chars().take(MAX_NAME_PART).collect();
    let uid: String = key.uid().chars().take(8).collect();
    let content = base64_simd::STANDARD.encode_to_string(json!(stored).to_string());
    let mut secret = Kind::Secret.object(
        &format!(
            "topicveil-key-{}-{uid}-{number}",
            name.trim_end_matches('.')
        ),
        json!({"type": SECRET_TYPE, "immutable": true, "data": {ENTRY: content}}),
    );
    secret.metadata.labels = Some([(GENERATION_LABEL.to_owned(), stored.id.to_string())].into());
    secret
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubernetes::example;

    fn fixture() -> Object {
        serde_json::from_str(include_str!("../tests/fixtures/key-secret-v1.json")).unwrap()
    }

    #[test]
    fn a_secret_of_the_first_format_is_read_and_written_unchanged() {
        let stored = StoredGeneration::read(&fixture()).unwrap();
        assert_eq!(stored.key, "cards");
        let key = example("cards", 1, json!({}));
        let again = secret(&key, 1, &stored.material.unwrap(), stored.created);
        assert_eq!(again.data, fixture().data);
        assert_eq!(again.metadata.labels, fixture().metadata.labels);
    }

    #[test]
    fn a_generation_in_a_later_format_is_known_but_not_used() {
        let mut later = fixture();
        let mut content: Value =
            serde_json::from_str(later.secret_data().text(ENTRY).unwrap()).unwrap();
        content["material"] = json!({"vault": {"ciphertext": "vault:v1:AAAA"}});
        later.data["data"][ENTRY] =
            json!(base64_simd::STANDARD.encode_to_string(content.to_string()));
        let stored = StoredGeneration::read(&later).unwrap();
        assert_eq!(
            (stored.key.as_str(), stored.material.is_none()),
            ("cards", true)
        );
    }
}
