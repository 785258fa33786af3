//! Copies a topic into another, which nothing else may write to meanwhile. The source is not changed.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::check::{Check, Checked};
use super::copy::{Copier, Foreign, reconcile};
use super::groups::groups_of;
use super::journal::{Journal, now};
use super::kafka::{Edge, Topic};
use super::reader::length;
use super::settings::{KEEPS_TIMES, Setting, Settings};
use super::state::{Entry, Migration, Plan, Stage};
use super::survey::Survey;
use super::{MigrateError, OWN_OFFSETS, Result, Run, Summary, offset_map};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How often a follower verifies its new copies, and looks for groups that have stopped.
const GROUP_INTERVAL: Duration = Duration::from_secs(5);

/// By partition of the source.
struct Progress {
    copied: Vec<i64>,
    verified: Vec<i64>,
    surveyed: Vec<i64>,
    /// Of the records that came after the first pass.
    late: Survey,
    /// Offsets were deleted from the source before they could be copied.
    has_missed: bool,
}

impl Run<'_> {
    pub(super) fn copy_to(&mut self, name: &str, follows: bool) -> Result<Summary> {
        let client = self.client;
        let source = client.existing_topic(&self.options.topic)?;
        let (mut journal, mut migrations) = Journal::open(client, &source)?;
        if migrations
            .get(&source.name)
            .is_some_and(|it| it.stage < Stage::Finished)
        {
            return Err(MigrateError::refused(format!(
                "{} is being migrated in place: finish that first",
                source.name
            )));
        }
        let (target, source_settings) = (client.topic(name)?, client.settings(&source.name)?);
        let is_for_target = |it: &Migration| {
            target
                .as_ref()
                .is_some_and(|target| target.id == it.plan.destination_id)
        };
        let mut earlier = migrations.remove(name).filter(is_for_target);
        let (starts, ends) = (
            client.offsets(&source, Edge::Start)?,
            client.offsets(&source, Edge::Stable)?,
        );
        let mut settings = match &target {
            Some(target) => {
                self.require_usable(&source, target, earlier.as_mut())?;
                client.settings(name)?
            }
            None => source_settings.clone(),
        };

        self.protector.set_compacted(settings.is_compacted());
        let ranges: Vec<_> = starts
            .iter()
            .zip(&ends)
            .map(|(&start, &end)| start..end)
            .collect();
        let survey = self.survey(&ranges, &BTreeSet::new(), &settings)?;
        let mut refusals = survey.refusals(if target.is_some() { name } else { &source.name });
        let timing = settings_that_refuse_times(&settings, &survey);
        if target.is_some() {
            let refusal = |(setting, value)| {
                format!("the records' times cannot be kept: set {setting} of {name} to {value}")
            };
            refusals.extend(timing.iter().copied().map(refusal));
            refusals.extend(losses(&source_settings, &settings, name, &survey));
        }
        let mut progress = Progress {
            copied: starts.clone(),
            verified: starts,
            surveyed: ends,
            late: Survey::default(),
            has_missed: false,
        };
        if let Some(migration) = &earlier {
            refusals.extend(self.resume(migration, name, &settings, &mut progress)?);
        }
        if !refusals.is_empty() {
            return Err(MigrateError::Refused(refusals));
        }
        let mut summary = Summary {
            partitions: survey.counts(),
            is_incomplete: self.warn_about(&survey),
            conclusion: format!(
                "nothing was written; {} can be copied to {name}",
                source.name
            ),
        };
        self.advise(name);
        if self.options.dry_run {
            return Ok(summary);
        }

        let destination = match target {
            Some(target) => target,
            None => self.create_target(&source, name, &mut settings, &timing)?,
        };
        let migration = match earlier {
            Some(migration) => migration,
            None => {
                self.console
                    .step(&format!("beginning the journal {}", journal.name), 0);
                let plan = Plan {
                    source_id: source.id.clone(),
                    destination_id: destination.id.clone(),
                    producer: client.new_producer()?,
                    ends: client.offsets(&destination, Edge::Start)?,
                    starts: progress.copied.clone(),
                    in_place: None,
                };
                journal.begin(&source, name, plan)?
            }
        };
        let mut copier = Copier {
            client,
            journal,
            migration,
            destination,
            settings,
        };
        let mut unfinished = self.catch_up(&mut copier, &source, &mut progress, true)?;
        if follows {
            unfinished = self.follow(&mut copier, &source, &mut progress, unfinished)?;
        }
        if client.offsets(&source, Edge::End)? != progress.copied {
            unfinished.push(format!(
                "{} has newer records or an open transaction, which are not copied: run this again once its writers have stopped",
                source.name
            ));
        }
        unfinished.iter().for_each(|it| self.console.warn(it));
        if progress.late.total(|it| it.left_in_clear + it.unread) > 0 {
            self.console
                .note("among the records that came after the first pass:");
        }
        summary.is_incomplete |=
            self.warn_about(&progress.late) | progress.has_missed | !unfinished.is_empty();
        summary.conclusion = format!(
            "{name} has been given {} copies. {} keeps its plaintext until you delete it.",
            copier.migration.copies(),
            source.name
        );
        Ok(summary)
    }

    fn require_usable(
        &self,
        source: &Topic,
        target: &Topic,
        earlier: Option<&mut Migration>,
    ) -> Result<()> {
        let (name, count) = (&target.name, source.partitions.len());
        if target.partitions.len() != count
            || earlier.as_ref().is_some_and(|it| it.maps.len() != count)
        {
            return Err(MigrateError::refused(format!(
                "{name} must have the {count} partitions of {} from the start: delete it, or name a new topic",
                source.name
            )));
        }
        let ends = self.client.offsets(target, Edge::End)?;
        let Some(migration) = earlier else {
            return match self.client.offsets(target, Edge::Start)? == ends {
                true => Ok(()),
                false => Err(MigrateError::refused(format!(
                    "{name} holds records, and no journal says that they are copies of {}: name an empty or a new topic",
                    source.name
                ))),
            };
        };
        for (partition, end) in (0..).zip(ends) {
            // What follows the copies is in the way only if there is more to copy.
            if let Foreign::Among(offset) = reconcile(self.client, name, migration, partition, end)?
            {
                return Err(MigrateError::refused(format!(
                    "something else wrote among the copies in {name}, partition {partition}, at offset {offset}: name a new topic"
                )));
            }
        }
        Ok(())
    }

    /// Checks the copies of earlier runs. Returns why it cannot go on from them.
    fn resume(
        &mut self,
        migration: &Migration,
        name: &str,
        settings: &Settings,
        progress: &mut Progress,
    ) -> Result<Option<String>> {
        for ((&partition, map), copied) in migration.maps.iter().zip(&mut progress.copied) {
            let read = migration.read.get(&partition).copied().unwrap_or_default();
            let read = read.max(map.next_original());
            if read < *copied {
                self.warn_of_missed(partition, copied.abs_diff(read));
                progress.has_missed = true;
            }
            *copied = map.next_original().max(*copied);
        }
        self.console.step(
            "checking the copies of an earlier run",
            remaining(&progress.verified, &progress.copied),
        );
        let fault = self.verify(migration, name, settings, progress)?;
        Ok(fault.map(|fault| {
            format!(
                "{fault}: use the rules and keys of the earlier run, or delete {name} to start over"
            )
        }))
    }

    fn verify(
        &mut self,
        migration: &Migration,
        name: &str,
        settings: &Settings,
        progress: &mut Progress,
    ) -> Result<Option<String>> {
        let check = Check {
            migration,
            destination: name,
            is_compacted: settings.is_compacted(),
        };
        let mut checked = Checked::default();
        for (partition, range) in ranges(&progress.verified, &progress.copied) {
            self.check(&check, partition, range, &mut checked)?;
        }
        progress.verified.clone_from(&progress.copied);
        Ok(checked.fault)
    }

    fn warn_of_missed(&self, partition: i32, offsets: u64) {
        self.console.warn(&format!(
            "{offsets} offsets of partition {partition} were deleted from the source before they could be copied"
        ));
    }

    fn advise(&self, name: &str) {
        self.console.warn(OWN_OFFSETS);
        if !self.protector.covers_destination() {
            self.console.warn(&format!(
                "no rule protects what is later written to {name}: add it to the rules' `topics`"
            ));
        }
        if self.protector.has_registry {
            self.console.warn(&format!(
                "copies keep their schema IDs, and no subject is registered for {name}: before writers move, \
                 register the source's schemas as {name}-value and {name}-key, and do not delete the source's subjects"
            ));
        }
    }

    fn create_target(
        &self,
        source: &Topic,
        name: &str,
        settings: &mut Settings,
        timing: &[(&str, &str)],
    ) -> Result<Topic> {
        self.console.step(
            &format!(
                "creating {name} with the partitions and settings of {}",
                source.name
            ),
            0,
        );
        for &(setting, value) in timing {
            let before = settings.get(setting).unwrap_or_default();
            self.console.warn(&format!(
                "{name} gets {setting}={value}, so that the copies keep their times: set it to {before} when its writers move"
            ));
            settings.0.insert(
                setting.into(),
                Setting {
                    value: value.into(),
                    is_own: true,
                },
            );
        }
        // A throttle names the brokers of the source's replicas.
        let copied = settings
            .0
            .iter()
            .filter(|(name, it)| it.is_own && !name.ends_with(".throttled.replicas"));
        let copied: Vec<_> = copied
            .map(|(name, it)| (name.as_str(), it.value.as_str()))
            .collect();
        self.client.create_topic(
            name,
            source.partitions.len(),
            source.replication_factor(),
            &copied,
        )
    }

    /// Copies and verifies what is committed, and moves the stopped groups. Returns why some are not moved.
    fn catch_up(
        &mut self,
        copier: &mut Copier,
        source: &Topic,
        progress: &mut Progress,
        shows_steps: bool,
    ) -> Result<Vec<String>> {
        let (console, name) = (self.console, copier.destination.name.clone());
        let step = |text: &str, offsets: u64| {
            if shows_steps {
                console.step(text, offsets);
            }
        };
        let now = self.client.existing_topic(&source.name)?;
        if now.id != source.id || now.partitions.len() != source.partitions.len() {
            return Err(MigrateError::Stopped(format!(
                "{} has been made anew, or given more partitions: start over with a new topic",
                source.name
            )));
        }
        let groups = groups_of(self.client, source)?;
        let ends = self.client.offsets(source, Edge::Stable)?;
        step(
            &format!("copying to {name}"),
            remaining(&progress.copied, &ends),
        );
        self.copy_up_to(copier, progress, ends)?;
        step(
            "verifying the copies",
            remaining(&progress.verified, &progress.copied),
        );
        if let Some(fault) = self.verify(&copier.migration, &name, &copier.settings, progress)? {
            return Err(MigrateError::Stopped(format!(
                "{fault}: delete {name}, and start over"
            )));
        }
        if let Some(path) = &self.options.offset_map {
            let maps = copier.migration.maps.iter().zip(&progress.copied);
            offset_map::write(
                path,
                maps.map(|((&partition, map), &end)| (partition, map, end)),
            )?;
        }
        step("moving the stopped groups", 0);
        copier.move_groups_to_target(&groups, &progress.copied, console)
    }

    fn copy_up_to(
        &mut self,
        copier: &mut Copier,
        progress: &mut Progress,
        ends: Vec<i64>,
    ) -> Result<()> {
        self.survey_late(copier, progress, &ends)?;
        for (partition, range) in ranges(&progress.copied, &ends) {
            let missed = self.copy(copier, partition, range.clone(), |_| Ok(())).map_err(|error| match error {
                MigrateError::ForeignAppend { topic, partition, offset } => MigrateError::Stopped(format!(
                    "something else has appended to {topic}, partition {partition}, at offset {offset}, so the rest \
                     cannot be copied in order: start over with a new topic, and move the writers only after the last run"
                )),
                other => other,
            })?;
            progress.copied[partition as usize] = range.end;
            let map = copier.migration.maps.get(&partition);
            if map.is_some_and(|it| it.next_original() < range.end) {
                let offset = range.end;
                copier.record(Entry::Read { partition, offset })?;
            }
            if missed > 0 {
                self.warn_of_missed(partition, missed);
                progress.has_missed = true;
            }
        }
        Ok(())
    }

    /// Gives the records that have come since the first pass one of their own.
    fn survey_late(
        &mut self,
        copier: &Copier,
        progress: &mut Progress,
        ends: &[i64],
    ) -> Result<()> {
        let starts = progress.surveyed.iter();
        let ranges: Vec<_> = starts.zip(ends).map(|(&start, &end)| start..end).collect();
        let survey = self.survey_quietly(&ranges, &BTreeSet::new(), &copier.settings)?;
        if let Some(refusal) = survey.refusals(&copier.destination.name).pop() {
            return Err(MigrateError::Stopped(refusal));
        }
        let left = |it: &Survey| it.total(|it| it.left_in_clear + it.unread);
        if left(&progress.late) == 0 && left(&survey) > 0 {
            self.warn_about(&survey);
        }
        progress.late.add_later(survey);
        progress.surveyed = ends.into();
        Ok(())
    }

    fn follow(
        &mut self,
        copier: &mut Copier,
        source: &Topic,
        progress: &mut Progress,
        mut unmoved: Vec<String>,
    ) -> Result<Vec<String>> {
        unmoved.iter().for_each(|it| self.console.note(it));
        self.console
            .step("following the writers, until Ctrl-C or SIGTERM", 0);
        let mut caught_up_at = Instant::now();
        while !self.console.is_interrupted() {
            if caught_up_at.elapsed() > GROUP_INTERVAL {
                let now = self.catch_up(copier, source, progress, false)?;
                now.iter()
                    .filter(|it| !unmoved.contains(it))
                    .for_each(|it| self.console.note(it));
                (unmoved, caught_up_at) = (now, Instant::now());
            }
            self.copy_up_to(copier, progress, self.client.offsets(source, Edge::Stable)?)?;
            std::thread::sleep(POLL_INTERVAL);
        }
        self.catch_up(copier, source, progress, true)
    }
}

/// Those that are not empty, with their partitions.
fn ranges(starts: &[i64], ends: &[i64]) -> Vec<(i32, Range<i64>)> {
    let ranges = starts.iter().zip(ends).map(|(&start, &end)| start..end);
    (0..).zip(ranges).filter(|(_, it)| !it.is_empty()).collect()
}

fn remaining(starts: &[i64], ends: &[i64]) -> u64 {
    ranges(starts, ends).iter().map(|(_, it)| length(it)).sum()
}

/// How far the oldest record's time is behind the clock, and the newest's ahead of it.
fn time_spread(survey: &Survey) -> (u64, u64) {
    let (times, now) = (
        survey.partitions.iter().filter_map(|it| it.times),
        now().as_millis() as u64,
    );
    let spread = times.map(|(oldest, newest)| {
        (
            now.saturating_sub(oldest as u64),
            (newest as u64).saturating_sub(now),
        )
    });
    spread.fold((0, 0), |most, it| (most.0.max(it.0), most.1.max(it.1)))
}

/// Each with the value that it needs.
fn settings_that_refuse_times(
    settings: &Settings,
    survey: &Survey,
) -> Vec<(&'static str, &'static str)> {
    let (_, lead) = time_spread(survey);
    let refuses = |&(name, wanted): &(&str, &str)| match name {
        "message.timestamp.after.max.ms" => settings.limit(name).is_some_and(|it| it < lead),
        // Records age while they are copied, so any bound on their age may come to refuse one.
        _ => settings.get(name).is_some_and(|it| it != wanted),
    };
    KEEPS_TIMES.into_iter().filter(refuses).collect()
}

/// Why the target would drop records that the source keeps.
fn losses(source: &Settings, target: &Settings, name: &str, survey: &Survey) -> Vec<String> {
    let mut losses = Vec::new();
    if target.is_compacted() && !source.is_compacted() {
        losses.push(format!("{name} is compacted and the source is not, so records would be dropped: set its cleanup.policy to delete"));
    }
    let (age, _) = time_spread(survey);
    let largest = survey
        .partitions
        .iter()
        .map(|it| it.bytes)
        .max()
        .unwrap_or_default();
    for (setting, needed) in [("retention.ms", age), ("retention.bytes", largest)] {
        let kept = source
            .retention(setting)
            .map_or(needed, |it| it.min(needed));
        if target.retention(setting).is_some_and(|it| it < kept) {
            losses.push(format!(
                "{name} would drop records that the source keeps: raise its {setting}"
            ));
        }
    }
    losses
}
