//! Tells plain 64-bit numbers from framed records.
//!
//! A long from 2^24 to 2^56 begins with a zero byte and four more that pass for a schema ID, so a
//! topic of them names IDs without end. A key or value is taken for a number, with no lookup, only
//! if all of this holds:
//!
//! - it is exactly eight bytes long, which leaves a framed record three for its fields;
//! - its ID is far from zero and from every ID that a registry is known to have given out;
//! - the registry has lately denied several such IDs of this subject and this order of magnitude.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;
use topicveil_engine::SchemaId;

/// How many IDs of one magnitude the registry must have denied.
pub(super) const SAMPLE: usize = 8;
/// Registries count upwards, so a new ID is at most this far from an old one.
const NEARBY: u32 = 4096;
/// No registry counts this far, so here one ID denied again and again is evidence too.
const MAX_PLAUSIBLE_ID: u32 = 1 << 22;
const LIFETIME: Duration = Duration::from_secs(300);

/// What a key or value of eight bytes has in the place of a schema ID.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Prefix(u32);

impl Prefix {
    pub fn of_bytes(bytes: Option<&[u8]>) -> Option<Self> {
        let [0, a, b, c, d, _, _, _] = *bytes? else {
            return None;
        };
        Some(Self(u32::from_be_bytes([a, b, c, d])))
    }

    pub fn of_id(id: &SchemaId) -> Option<Self> {
        match *id {
            SchemaId::Id(id) => Some(Self(id)),
            SchemaId::ApicurioGlobal(id) | SchemaId::ApicurioContent(id) => {
                id.try_into().ok().map(Self)
            }
            _ => None,
        }
    }

    pub fn magnitude(self) -> u32 {
        self.0.leading_zeros()
    }
}

/// The ranges in which schemas have been found.
#[derive(Clone, Default)]
pub(super) struct KnownIdRanges(BTreeSet<u32>);

impl KnownIdRanges {
    pub fn add(&mut self, id: &SchemaId) {
        self.0.extend(Prefix::of_id(id).map(|it| it.0 / NEARBY));
    }

    pub fn are_far_from(&self, Prefix(id): Prefix) -> bool {
        let range = id / NEARBY;
        range > 0 && self.0.range(range - 1..=range + 1).next().is_none()
    }
}

/// One subject's denied IDs by magnitude, each with the time of the first.
#[derive(Clone, Default)]
pub(super) struct DeniedIds(BTreeMap<u32, (Vec<Prefix>, Instant)>);

impl DeniedIds {
    pub fn add_denied(&mut self, prefix: Prefix, now: Instant) {
        let entry = self.0.entry(prefix.magnitude());
        let (denied, _) = entry.or_insert((Vec::new(), now));
        if denied.len() < SAMPLE && (prefix.0 >= MAX_PLAUSIBLE_ID || !denied.contains(&prefix)) {
            denied.push(prefix);
        }
    }

    pub fn include(&self, prefix: Prefix) -> bool {
        let denied = self.0.get(&prefix.magnitude());
        denied.is_some_and(|(denied, _)| denied.len() == SAMPLE)
    }

    pub fn has_old(&self, now: Instant) -> bool {
        self.0.values().any(|(_, since)| now >= *since + LIFETIME)
    }

    pub fn forget_old(&mut self, now: Instant) {
        self.0.retain(|_, (_, since)| now < *since + LIFETIME);
    }
}
