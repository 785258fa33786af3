//! The journal's entries, and the state of a migration that follows from them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::offset_map::OffsetMap;
use super::settings::Changes;

/// These are stored, so later releases must read them.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// Replaces any earlier migration to the same destination.
    Begin(Plan),
    /// Replaces the plan's, as someone has changed the topic's settings since.
    Suspending(Changes),
    /// Each partition has a new segment, and the settings that made it are undone.
    Rolled,
    /// These originals, as first offsets and counts, are about to be copied from `offset` on.
    Copying {
        partition: i32,
        offset: i64,
        originals: Vec<(i64, i64)>,
    },
    /// Copying to another topic has come this far in the source, past the last record that it copied.
    Read {
        partition: i32,
        offset: i64,
    },
    /// From here on, groups may point at the copies.
    Verified,
    Moving {
        group: String,
        moves: BTreeMap<i32, Move>,
    },
    Deleting,
    Finished,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    pub source_id: String,
    pub destination_id: String,
    pub producer: i64,
    /// Where each partition of the destination ended.
    pub ends: Vec<i64>,
    /// Where each partition of the source began.
    pub starts: Vec<i64>,
    pub in_place: Option<InPlace>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct InPlace {
    /// The others hold nothing to protect, and are left alone.
    pub partitions: BTreeSet<i32>,
    /// Those of earlier attempts, whose copies are deleted with the originals.
    pub abandoned_producers: BTreeSet<i64>,
    pub suspension: Changes,
    pub roll: Changes,
}

/// A group's offset in one partition of the destination.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Move {
    pub from: Option<i64>,
    pub to: i64,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Stage {
    Begun,
    Rolled,
    Verified,
    Deleting,
    Finished,
}

pub struct Migration {
    pub plan: Plan,
    pub stage: Stage,
    /// The last copies in each may never have been stored, until `copy::reconcile` has looked.
    pub maps: BTreeMap<i32, OffsetMap>,
    pub moves: BTreeMap<String, BTreeMap<i32, Move>>,
    /// In each partition of the source, nothing before this is left to copy.
    pub read: BTreeMap<i32, i64>,
}

impl Migration {
    pub fn new(plan: Plan) -> Self {
        let maps = (0..)
            .zip(&plan.ends)
            .filter_map(|(partition, &end)| match &plan.in_place {
                None => Some((partition, OffsetMap::new(end))),
                // The record that rolls the segment comes first.
                Some(it) if it.partitions.contains(&partition) => {
                    Some((partition, OffsetMap::new(end + 1)))
                }
                Some(_) => None,
            });
        Self {
            maps: maps.collect(),
            read: (0..).zip(plan.starts.iter().copied()).collect(),
            plan,
            stage: Stage::Begun,
            moves: BTreeMap::new(),
        }
    }

    pub fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Begin(plan) => *self = Self::new(plan),
            Entry::Copying {
                partition,
                offset,
                originals,
            } => {
                if let Some(map) = self.maps.get_mut(&partition) {
                    map.truncate(offset);
                    originals
                        .into_iter()
                        .for_each(|(first, count)| map.push(first, count));
                }
            }
            Entry::Moving { group, moves } => self.moves.entry(group).or_default().extend(moves),
            Entry::Suspending(changes) => {
                if let Some(it) = &mut self.plan.in_place {
                    it.suspension = changes;
                }
            }
            Entry::Read { partition, offset } => drop(self.read.insert(partition, offset)),
            Entry::Rolled => self.stage = Stage::Rolled,
            Entry::Verified => self.stage = Stage::Verified,
            Entry::Deleting => self.stage = Stage::Deleting,
            Entry::Finished => self.stage = Stage::Finished,
        }
    }

    /// Where the partition of the destination ended before this migration.
    pub fn base(&self, partition: i32) -> i64 {
        self.plan
            .ends
            .get(partition as usize)
            .copied()
            .unwrap_or_default()
    }

    /// Those whose records in the source are not originals.
    pub fn own_producers(&self) -> BTreeSet<i64> {
        let of = |it: &InPlace| &it.abandoned_producers | &BTreeSet::from([self.plan.producer]);
        self.plan.in_place.as_ref().map(of).unwrap_or_default()
    }

    /// The suspension and the roll.
    pub fn changes(&self) -> (Changes, Changes) {
        let InPlace {
            suspension, roll, ..
        } = self.plan.in_place.clone().unwrap_or_default();
        (suspension, roll)
    }

    pub fn copies(&self) -> u64 {
        self.maps
            .values()
            .map(|it| it.next_copy().abs_diff(it.first_copy()))
            .sum()
    }
}
