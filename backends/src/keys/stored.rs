//! One generation as Secrets, keyrings and exports hold it. This is a stored format.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use topicveil_crds::KmsSpec;
use topicveil_engine::{Generation, GenerationId};

pub(super) const VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredGeneration {
    version: u32,
    pub key: String,
    pub id: GenerationId,
    pub created: Timestamp,
    pub material: Material,
    /// When this copy was made from another. It is later than that one's, whatever the clocks say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rewrapped: Option<Timestamp>,
    /// It was stored before the key had a KMS, so some backup may hold it in clear.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exposed: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Material {
    Plain(Generation),
    Wrapped {
        kms: KmsSpec,
        ciphertext: String,
        deterministic: bool,
    },
    /// Kept for ever, so that a restored backup cannot bring the generation back.
    Destroyed {
        at: Timestamp,
        by: String,
    },
    /// Stands in for material that nobody has, so that readers stop waiting. Any other copy
    /// replaces it.
    Lost {
        at: Timestamp,
        by: String,
    },
    /// Written by a later release, and passed on as it is.
    #[serde(untagged)]
    Later(serde_json::Value),
}

/// `now`, or just after `earlier` if another clock was ahead. Generations and copies are ordered by time.
pub fn later_than(earlier: Option<Timestamp>, now: Timestamp) -> Timestamp {
    let after = earlier.and_then(|it| it.checked_add(Duration::from_micros(1)).ok());
    after.map_or(now, |it| it.max(now))
}

impl StoredGeneration {
    pub fn new(key: &str, id: GenerationId, created: Timestamp, material: Material) -> Self {
        Self {
            version: VERSION,
            key: key.into(),
            id,
            created,
            material,
            rewrapped: None,
            exposed: false,
        }
    }

    /// The copy that is to replace this one.
    pub fn rewrapped_as(&self, material: Material) -> Self {
        Self {
            rewrapped: Some(later_than(self.rewrapped, Timestamp::now())),
            exposed: self.exposed || self.kms().is_none(),
            ..Self::new(&self.key, self.id, self.created, material)
        }
    }

    /// Nobody knows when it was made, so it counts as the oldest.
    pub fn lost(key: &str, id: GenerationId, by: &str, at: Timestamp) -> Self {
        let material = Material::Lost { at, by: by.into() };
        Self::new(key, id, Timestamp::UNIX_EPOCH, material)
    }

    /// Why readers wait for a generation that is known and not stored.
    pub fn missing_message(key: &str, id: impl std::fmt::Display) -> String {
        format!(
            "generation {id} of the key {key} is missing: import it from an export or, if none holds it, run `topicveil keys declare-lost {key} {id}`"
        )
    }

    /// For a copy that a working KMS refuses.
    pub fn unreadable_message(
        key: &str,
        id: GenerationId,
        cause: impl std::fmt::Display,
    ) -> String {
        format!(
            "the KMS no longer opens generation {id} of the key {key} ({cause}): let it decrypt with its earlier key again, or import a later export"
        )
    }

    /// For a policy's `destructions`. A loss can be undone, so each weighs by its ID: one that is
    /// recovered while another is declared must not cancel out.
    pub fn withdrawals<'a>(generations: impl IntoIterator<Item = &'a Self>) -> usize {
        let weights = generations.into_iter().map(|it| match it.material {
            Material::Destroyed { .. } => 1,
            Material::Lost { .. } => {
                let id = it.id.to_string();
                1 + usize::from_str_radix(id.get(..8).unwrap_or(&id), 16).unwrap_or_default()
            }
            _ => 0,
        });
        weights.fold(0, usize::wrapping_add)
    }

    /// None if its material is gone, or is in a form that this release cannot read.
    pub fn is_deterministic(&self) -> Option<bool> {
        match &self.material {
            _ if self.version != VERSION => None,
            Material::Plain(generation) if generation.id() == self.id => {
                Some(generation.is_deterministic())
            }
            Material::Wrapped { deterministic, .. } => Some(*deterministic),
            _ => None,
        }
    }

    pub fn is_destroyed(&self) -> bool {
        matches!(self.material, Material::Destroyed { .. })
    }

    pub fn is_lost(&self) -> bool {
        matches!(self.material, Material::Lost { .. })
    }

    /// Destroyed or lost: readers get its envelopes as they are.
    pub fn is_gone(&self) -> bool {
        self.is_destroyed() || self.is_lost()
    }

    pub fn kms(&self) -> Option<&KmsSpec> {
        match &self.material {
            Material::Wrapped { kms, .. } => Some(kms),
            _ => None,
        }
    }

    pub fn tombstone(&self, by: &str, at: Timestamp) -> Self {
        Self::new(
            &self.key,
            self.id,
            self.created,
            Material::Destroyed { at, by: by.into() },
        )
    }

    /// Of several copies of one generation, the one that ranks highest counts.
    pub fn rank(&self, wanted: Option<&KmsSpec>) -> impl Ord + use<> {
        (
            self.is_destroyed(),
            !self.is_lost(),
            self.is_deterministic().is_some(),
            self.kms().is_some(),
            self.kms() == wanted,
            self.rewrapped,
        )
    }
}

/// A generation never changes, so its material need not be compared.
impl PartialEq for StoredGeneration {
    fn eq(&self, other: &Self) -> bool {
        (&self.key, self.id, self.kms()) == (&other.key, other.id, other.kms())
            && self.rewrapped == other.rewrapped
            && (self.is_destroyed(), self.is_lost(), self.is_deterministic())
                == (
                    other.is_destroyed(),
                    other.is_lost(),
                    other.is_deterministic(),
                )
    }
}
