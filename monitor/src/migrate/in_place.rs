//! Appends the copies to the topic itself, and deletes what came before them.
//!
//! The end of a log cannot be cut off, so the only way out of a broken attempt is a new one. That copies
//! every record that no attempt wrote, and deletes the earlier copies along with the originals.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::check::{Check, Checked};
use super::copy::{Copier, Foreign, reconcile};
use super::groups::{groups_of, running};
use super::journal::Journal;
use super::kafka::{Client, Edge, Topic};
use super::reader::length;
use super::settings::Settings;
use super::state::{Entry, InPlace, Migration, Plan, Stage};
use super::survey::Survey;
use super::suspension::restored;
use super::{MigrateError, OWN_OFFSETS, Result, Run, Summary, offset_map};

/// A broker reports a new setting a moment before its logs have it.
const SETTLING_TIME: Duration = Duration::from_millis(500);
const SETTINGS_CHECK_INTERVAL: Duration = Duration::from_secs(2);

impl<'a> Run<'a> {
    pub(super) fn in_place(&mut self, waits: bool) -> Result<Summary> {
        let (client, name) = (self.client, &self.options.topic);
        let topic = client.existing_topic(name)?;
        let (journal, mut migrations) = Journal::open(client, &topic)?;
        let Some(migration) = migrations.remove(name) else {
            return self.attempt(topic, journal, None, waits);
        };
        if migration.stage == Stage::Finished {
            return self.attempt(topic, journal, Some(migration), waits);
        }
        if migration.stage < Stage::Verified || !self.is_still_verified(&migration)? {
            let attempt = self.attempt(topic, journal, Some(migration), waits);
            return attempt.map_err(|error| match error {
                MigrateError::Refused(_) => unfinished_error(name, error),
                other => other,
            });
        }
        if self.options.dry_run {
            return Err(MigrateError::refused(format!(
                "a migration of {name} has made its copies and is unfinished: run this without --dry-run"
            )));
        }
        self.console
            .note("going on with an unfinished migration, whose copies are verified");
        let (ends, settings) = (
            client.offsets(&topic, Edge::End)?,
            restored(client, name, Some(&migration))?,
        );
        let mut copier = Copier {
            client,
            journal,
            migration,
            destination: topic,
            settings,
        };
        if copier.migration.stage < Stage::Deleting {
            self.confirm(copier.migration.copies())?;
        }
        let conclusion = self.finish(&mut copier, &ends, waits)?;
        // Writers may have appended since, or the rules changed.
        self.finished += 1;
        let rest = self
            .in_place(waits)
            .map_err(|it| MigrateError::AfterFinishing(conclusion.clone(), it.into()))?;
        let conclusion = format!("{conclusion}\n{}", rest.conclusion);
        Ok(Summary { conclusion, ..rest })
    }

    /// The keys that the copies were verified under may since have been lost. False if it can start over.
    fn is_still_verified(&mut self, migration: &Migration) -> Result<bool> {
        let settings = restored(self.client, &self.options.topic, Some(migration))?;
        self.protector.set_compacted(settings.is_compacted());
        let step = "checking the copies of an unfinished migration";
        match self.check_copies(migration, |base, _| base, step)?.fault {
            None => Ok(true),
            Some(_) if migration.stage == Stage::Verified && migration.moves.is_empty() => {
                Ok(false)
            }
            Some(fault) => Err(MigrateError::Stopped(format!(
                "{fault}, and readers have been moved to the copies, so this run deletes nothing: \
                 finish the migration with the rules and keys that began it"
            ))),
        }
    }

    /// `earlier` is finished, or has moved no group yet.
    fn attempt(
        &mut self,
        topic: Topic,
        mut journal: Journal<'a>,
        earlier: Option<Migration>,
        waits: bool,
    ) -> Result<Summary> {
        let (client, name) = (self.client, &self.options.topic);
        let (finished, mut unfinished) = match earlier {
            Some(it) if it.stage == Stage::Finished => (Some(it), None),
            other => (None, other),
        };
        let settings = restored(client, name, unfinished.as_ref())?;
        self.protector.set_compacted(settings.is_compacted());
        // A topic that was migrated before may well need nothing, whoever uses it.
        if !self.options.dry_run && finished.is_none() {
            refuse(obstacles(client, name)?)?;
        }
        let ends = client.offsets(&topic, Edge::Stable)?;
        let starts = client.offsets(&topic, Edge::Start)?;
        let ranges: Vec<_> = starts
            .iter()
            .zip(&ends)
            .map(|(&start, &end)| start..end)
            .collect();
        let own_producers = unfinished
            .as_ref()
            .map(Migration::own_producers)
            .unwrap_or_default();
        let survey = self.survey(&ranges, &own_producers, &settings)?;
        refuse(survey.refusals(name))?;
        let mut summary = Summary {
            partitions: survey.counts(),
            is_incomplete: self.warn_about(&survey),
            conclusion: String::new(),
        };
        let (mut partitions, is_sure) =
            self.partitions_to_rewrite(&topic, &survey, &starts, &journal.first_copies)?;
        summary.is_incomplete |= !is_sure;
        partitions.extend(unfinished.iter().flat_map(|it| it.maps.keys()));
        if partitions.is_empty() && ends == client.offsets(&topic, Edge::End)? {
            if let (Some(migration), 0) = (&finished, self.finished) {
                self.write_map(migration)?;
            }
            summary.conclusion = format!("{name} holds nothing that these rules would change");
            return Ok(summary);
        }

        let (suspension, roll) = (settings.suspension(), settings.roll());
        let mut changes = suspension.applying();
        changes.extend(roll.applying());
        client.validate(name, &changes)?;
        let mut obstacles = obstacles(client, name)?;
        if client.offsets(&topic, Edge::Stable)? != ends {
            obstacles.push(format!(
                "records were appended to {name} while it was read: stop its writers"
            ));
        }
        self.console.warn(OWN_OFFSETS);
        if self.options.dry_run {
            obstacles.iter().for_each(|it| self.console.warn(it));
            summary.conclusion = format!(
                "nothing was written; {} partitions of {name} would be rewritten",
                partitions.len()
            );
            return Ok(summary);
        }
        refuse(obstacles)?;
        if let Some(migration) = &mut unfinished
            && !self.can_resume(migration, &ends, &partitions, &settings)?
        {
            unfinished = None;
        }
        let rewritten = partitions
            .iter()
            .filter_map(|&it| survey.partitions.get(it as usize));
        self.confirm(rewritten.map(|it| it.counts.records).sum())?;

        let migration = match unfinished {
            Some(migration) => migration,
            None => {
                self.console.step(
                    &format!(
                        "writing the topic's settings to the journal {}",
                        journal.name
                    ),
                    0,
                );
                let plan = Plan {
                    source_id: topic.id.clone(),
                    destination_id: topic.id.clone(),
                    producer: client.new_producer()?,
                    ends,
                    starts,
                    in_place: Some(InPlace {
                        partitions,
                        abandoned_producers: own_producers,
                        suspension,
                        roll,
                    }),
                };
                journal.begin(&topic, name, plan)?
            }
        };
        let mut copier = Copier {
            client,
            journal,
            migration,
            destination: topic,
            settings,
        };
        self.make_copies(&mut copier, &survey)
            .map_err(|it| unfinished_error(name, it))?;
        let ends = expected_ends(&copier.migration);
        summary.conclusion = self.finish(&mut copier, &ends, waits)?;
        Ok(summary)
    }

    fn confirm(&self, records: u64) -> Result<()> {
        let name = &self.options.topic;
        let question = format!(
            "{records} records of {name} get new offsets, and their originals are deleted for good. \
             What is masked is lost, and what is encrypted is lost without its key."
        );
        match self.console.confirm(&question) {
            true => Ok(()),
            false => Err(MigrateError::refused(
                "deleting cannot be undone: confirm it at a terminal, or pass --yes",
            )),
        }
    }

    /// Whether an attempt can go on, or a new one must replace it.
    fn can_resume(
        &mut self,
        migration: &mut Migration,
        ends: &[i64],
        partitions: &BTreeSet<i32>,
        settings: &Settings,
    ) -> Result<bool> {
        let name = &self.options.topic;
        let is_same =
            ends.len() == migration.plan.ends.len() && partitions.iter().eq(migration.maps.keys());
        let mut reason = (!is_same).then(|| "other partitions now need rewriting".to_owned());
        for (partition, &end) in (0..).zip(ends) {
            if reconcile(self.client, name, migration, partition, end)? != Foreign::None {
                reason = Some(format!(
                    "something else has appended to partition {partition}"
                ));
            }
        }
        let checked = self.check_copies(
            migration,
            |_, copied| copied,
            "checking the copies of an unfinished migration",
        )?;
        let now = self.client.settings(name)?;
        let was_compacting =
            settings.is_compacted() && migration.changes().0.reverted(&now).is_some();
        match reason.or(checked.fault) {
            None => Ok(true),
            Some(reason) if was_compacting && checked.orphans > 0 => {
                Err(MigrateError::refused(format!(
                    "{reason}, and compaction was turned back on and has removed {} originals. Starting over would \
                 lose those records, whose copies remain: this topic must be repaired by hand",
                    checked.orphans
                )))
            }
            Some(reason) => {
                self.console.note(&format!(
                    "starting over, as {reason}; the earlier copies go with the originals"
                ));
                Ok(false)
            }
        }
    }

    /// `end` is given a partition's end before the migration, and how far it has been copied.
    fn check_copies(
        &mut self,
        migration: &Migration,
        end: fn(i64, i64) -> i64,
        step: &str,
    ) -> Result<Checked> {
        let ranges = self.originals(migration, |base, copied| 0..end(base, copied))?;
        self.console
            .step(step, ranges.iter().map(|it| length(&it.1)).sum());
        let check = Check {
            migration,
            destination: &self.options.topic,
            is_compacted: false,
        };
        let mut checked = Checked::default();
        for (partition, range) in ranges {
            self.check(&check, partition, range, &mut checked)?;
        }
        Ok(checked)
    }

    /// For each partition that is rewritten, those of the chosen offsets that are still in the log.
    fn originals(
        &self,
        migration: &Migration,
        choose: impl Fn(i64, i64) -> Range<i64>,
    ) -> Result<Vec<(i32, Range<i64>)>> {
        let ranges = migration.maps.iter().map(|(&partition, map)| {
            let chosen = choose(migration.base(partition), map.next_original());
            let start = self
                .client
                .offset(&self.options.topic, partition, Edge::Start)?;
            Ok((partition, chosen.start.max(start)..chosen.end))
        });
        ranges.collect()
    }

    fn make_copies(&mut self, copier: &mut Copier, survey: &Survey) -> Result<()> {
        let (client, name) = (self.client, &self.options.topic);
        let (_, roll) = copier.migration.changes();
        self.console.step("suspending retention and compaction", 0);
        copier.suspend()?;

        if copier.migration.stage < Stage::Rolled {
            self.console.step("rolling the segments", 0);
            if let Some(reason) = out_of_sync(&client.existing_topic(name)?) {
                return Err(MigrateError::Stopped(reason));
            }
            copier.set(&roll.applying())?;
            std::thread::sleep(SETTLING_TIME);
            for &partition in copier.migration.maps.keys() {
                // A later time would keep the first copies past their retention.
                let times = survey
                    .partitions
                    .get(partition as usize)
                    .and_then(|it| it.times);
                copier.append_filler(partition, times.map_or(0, |it| it.0))?;
            }
            copier.set(&roll.undoing(&client.settings(name)?))?;
            std::thread::sleep(SETTLING_TIME);
            copier.record(Entry::Rolled)?;
        }

        let ranges = self.originals(&copier.migration, |base, copied| copied..base)?;
        self.console.step(
            "appending the copies",
            ranges.iter().map(|it| length(&it.1)).sum(),
        );
        let mut checked_at = Instant::now();
        for (partition, range) in ranges {
            self.copy(copier, partition, range, |copier| {
                if checked_at.elapsed() < SETTINGS_CHECK_INTERVAL {
                    return Ok(());
                }
                checked_at = Instant::now();
                copier.require_suspended()
            })?;
        }
        require_ends(copier, &expected_ends(&copier.migration))?;
        if let Some(fault) = self
            .check_copies(&copier.migration, |base, _| base, "verifying the copies")?
            .fault
        {
            return Err(MigrateError::Stopped(fault));
        }
        copier.require_suspended()?;
        copier.record(Entry::Verified)
    }

    /// The topic must still end at `ends` when the originals are deleted.
    fn finish(&mut self, copier: &mut Copier, ends: &[i64], waits: bool) -> Result<String> {
        let (client, name) = (self.client, &self.options.topic);
        let starts = client.offsets(&copier.destination, Edge::Start)?;
        let mut maps = copier.migration.maps.iter();
        let remains =
            maps.any(|(&partition, map)| starts.get(partition as usize) < Some(&map.first_copy()));
        self.write_map(&copier.migration)?;
        let had_begun = copier.migration.stage == Stage::Deleting;
        // Groups must be moved even if something else has removed the originals.
        if remains || !had_begun {
            let prepared = self.prepare_deletion(copier, ends);
            prepared.map_err(|it| {
                if had_begun {
                    it
                } else {
                    unfinished_error(name, it)
                }
            })?;
            for (&partition, map) in &copier.migration.maps {
                client.delete_before(name, partition, map.first_copy())?;
            }
        }
        let removal = self.restore(copier, &copier.migration.changes().0, waits)?;
        copier.record(Entry::Finished)?;
        Ok(format!(
            "{name} now holds {} copies in place of their originals. {removal}",
            copier.migration.copies()
        ))
    }

    fn prepare_deletion(&self, copier: &mut Copier, ends: &[i64]) -> Result<()> {
        copier.suspend()?;
        self.console.step("moving the groups", 0);
        copier.move_groups_in_place(self.console)?;
        // A reader that joins no group can still commit.
        if copier.move_groups_in_place(self.console)? > 0 {
            return Err(MigrateError::Stopped(
                "a reader is committing offsets: stop it".into(),
            ));
        }
        require_ends(copier, ends)?;
        self.console.step("deleting the originals", 0);
        copier.record(Entry::Deleting)?;
        require_ends(copier, ends)
    }

    fn write_map(&self, migration: &Migration) -> Result<()> {
        let Some(mut path) = self.options.offset_map.clone() else {
            return Ok(());
        };
        if self.finished > 0 {
            path.add_extension((self.finished + 1).to_string());
            self.console.warn(&format!(
                "offsets change once more: after the first map, apply {}",
                path.display()
            ));
        }
        let maps = migration.maps.iter();
        offset_map::write(&path, maps.map(|(&it, map)| (it, map, migration.base(it))))
    }
}

fn obstacles(client: &Client, name: &str) -> Result<Vec<String>> {
    let topic = client.existing_topic(name)?;
    let mut obstacles = running(&groups_of(client, &topic)?);
    let (ends, stable) = (
        client.offsets(&topic, Edge::End)?,
        client.offsets(&topic, Edge::Stable)?,
    );
    if let Some(partition) = stable
        .iter()
        .zip(&ends)
        .position(|(stable, end)| stable < end)
    {
        obstacles.push(format!(
            "a transaction is open in partition {partition}: stop its writer, and let it time out"
        ));
    }
    obstacles.extend(out_of_sync(&topic));
    Ok(obstacles)
}

/// A replica that misses the filler does not roll its segment.
fn out_of_sync(topic: &Topic) -> Option<String> {
    let partition = topic.partitions.iter().position(|it| !it.is_in_sync)?;
    Some(format!(
        "a replica of partition {partition} is out of sync, and would keep the originals on its disk: wait for it"
    ))
}

fn refuse(reasons: Vec<String>) -> Result<()> {
    match reasons.is_empty() {
        true => Ok(()),
        false => Err(MigrateError::Refused(reasons)),
    }
}

fn expected_ends(migration: &Migration) -> Vec<i64> {
    let ends = (0..).zip(&migration.plan.ends);
    ends.map(|(partition, &base)| {
        migration
            .maps
            .get(&partition)
            .map_or(base, |it| it.next_copy())
    })
    .collect()
}

fn require_ends(copier: &Copier, expected: &[i64]) -> Result<()> {
    let topic = copier.client.existing_topic(&copier.destination.name)?;
    if topic.id != copier.destination.id || topic.partitions.len() != expected.len() {
        return Err(MigrateError::Stopped(
            "the topic has been made anew, or given more partitions".into(),
        ));
    }
    let ends = copier.client.offsets(&topic, Edge::End)?;
    match ends
        .iter()
        .zip(expected)
        .position(|(end, expected)| end != expected)
    {
        Some(partition) => Err(copier.foreign(partition as i32, expected[partition])),
        None => Ok(()),
    }
}

fn unfinished_error(topic: &str, cause: MigrateError) -> MigrateError {
    match cause {
        MigrateError::Concurrent(_) => cause,
        cause => MigrateError::Unfinished {
            topic: topic.into(),
            cause: cause.into(),
        },
    }
}
