//! Moves groups to the copies of the records at which they stand.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;

use super::copy::Copier;
use super::kafka::{Client, Edge, Group, Position, Topic};
use super::state::{Entry, Move};
use super::{Console, MigrateError, Result};

/// A group that has offsets in a topic, or a member that subscribes to it.
pub struct TopicGroup {
    pub group: Group,
    positions: BTreeMap<i32, Position>,
}

pub fn groups_of(client: &Client, topic: &Topic) -> Result<Vec<TopicGroup>> {
    let mut groups = Vec::new();
    for group in client.groups()?.into_iter().filter(|it| !is_monitor(it)) {
        let positions = client.positions(&group, topic)?;
        if !positions.is_empty() || group.is_running && client.subscribes(&group, &topic.name)? {
            groups.push(TopicGroup { group, positions });
        }
    }
    Ok(groups)
}

/// A monitor should read the copies like any other new records, so it is neither stopped nor moved.
fn is_monitor(group: &Group) -> bool {
    group.name.split('.').next() == Some("topicveil-monitor")
}

/// A sentence for each.
pub fn running(groups: &[TopicGroup]) -> Vec<String> {
    let running = groups.iter().filter(|it| it.group.is_running);
    running
        .map(|it| format!("the group {:?} is running: stop its members. One that has not left, as Kafka Streams does not, counts until its session times out", it.group.name))
        .collect()
}

impl Copier<'_> {
    /// Moves those that still stand among the originals. Returns how many.
    pub fn move_groups_in_place(&mut self, console: &dyn Console) -> Result<usize> {
        let groups = groups_of(self.client, &self.destination)?;
        if let Some(running) = running(&groups).pop() {
            return Err(MigrateError::Stopped(running));
        }
        let starts = self.client.offsets(&self.destination, Edge::Start)?;
        let mut count = 0;
        for TopicGroup { group, positions } in &groups {
            let (mut moves, mut saw_copies) = (BTreeMap::new(), false);
            for (partition, &Position { offset, .. }) in positions {
                let Some(map) = self.migration.maps.get(partition) else {
                    continue;
                };
                let was_moved = self
                    .migration
                    .moves
                    .get(&group.name)
                    .is_some_and(|it| it.contains_key(partition));
                let is_deleted = starts.get(*partition as usize) >= Some(&map.first_copy());
                let to = match offset < map.first_copy() {
                    true => map.translate(offset),
                    false if was_moved || is_deleted => continue,
                    // It ran in the meantime, and read on past the last original.
                    false => offset.max(map.next_copy()),
                };
                saw_copies |= offset >= map.first_copy();
                let from = Some(offset);
                moves.insert(*partition, Move { from, to });
            }
            if saw_copies {
                console.warn(&format!(
                    "the group {:?} has read past the last original, and may have seen records twice: it goes on after the last copy",
                    group.name
                ));
            }
            if !moves.is_empty() {
                self.move_group(group, positions, moves, console)?;
                count += 1;
            }
        }
        Ok(count)
    }

    /// `groups` must have been listed before the source was copied up to `ends`. Returns why some are not moved.
    pub fn move_groups_to_target(
        &mut self,
        groups: &[TopicGroup],
        ends: &[i64],
        console: &dyn Console,
    ) -> Result<Vec<String>> {
        let mut unmoved = Vec::new();
        for TopicGroup { group, positions } in groups {
            let (name, in_target) = (
                &group.name,
                self.client.positions(group, &self.destination)?,
            );
            let earlier = self.migration.moves.get(name);
            let has_read_target = in_target.iter().any(|(partition, now)| {
                let earlier = earlier.and_then(|it| it.get(partition));
                earlier.is_none_or(|it| it.to != now.offset && it.from != Some(now.offset))
            });
            if has_read_target {
                if earlier.is_none() {
                    let target = &self.destination.name;
                    unmoved.push(format!(
                        "the group {name:?} is not moved, as it has offsets of its own in {target}"
                    ));
                }
                continue;
            }
            let moves = positions.iter().filter_map(|(partition, position)| {
                let to = self
                    .migration
                    .maps
                    .get(partition)?
                    .translate(position.offset);
                let from = in_target.get(partition).map(|it| it.offset);
                (from != Some(to)).then_some((*partition, Move { from, to }))
            });
            let moves: BTreeMap<_, _> = moves.collect();
            let is_ahead = positions
                .iter()
                .any(|(&partition, it)| ends.get(partition as usize) < Some(&it.offset));
            let running = || {
                format!(
                    "the group {name:?} is running, and is not moved: stop it, and run this again"
                )
            };
            if is_ahead {
                unmoved.push(format!(
                    "the group {name:?} is past what has been copied, and is not moved: run this again once open transactions have ended"
                ));
            } else if group.is_running && (positions.is_empty() || !moves.is_empty()) {
                unmoved.push(running());
            } else if !moves.is_empty() {
                match self.move_group(group, positions, moves, console) {
                    Err(error)
                        if matches!(
                            error.code(),
                            Some(ResponseError::UnknownMemberId | ResponseError::NonEmptyGroup)
                        ) =>
                    {
                        unmoved.push(running());
                    }
                    moved => moved?,
                }
            }
        }
        Ok(unmoved)
    }

    fn move_group(
        &mut self,
        group: &Group,
        positions: &BTreeMap<i32, Position>,
        moves: BTreeMap<i32, Move>,
        console: &dyn Console,
    ) -> Result<()> {
        let moved = positions.iter().filter_map(|(&partition, position)| {
            let (offset, metadata) = (moves.get(&partition)?.to, position.metadata.clone());
            Some((partition, Position { offset, metadata }))
        });
        let moved = moved.collect();
        self.record(Entry::Moving {
            group: group.name.clone(),
            moves,
        })?;
        self.client
            .set_positions(group, &self.destination.name, &moved)?;
        console.note(&format!("moved the group {:?}", group.name));
        if group.is_share_group() {
            console.warn("that is a share group, of which brokers tell only the start offset: it gets the records that it acknowledged last again");
        }
        Ok(())
    }
}
