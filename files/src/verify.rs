//! Counts the plaintext in one file. That blocks, and must be done where a Tokio runtime is at hand.

use tokio::runtime::Handle;
use topicveil_engine::UnreadReason;
use topicveil_rules::Detector;
use topicveil_runtime::{BatchOptions, PlaintextCounts, PlaintextFinder, TopicPolicy};

use crate::chunk::{Chunk, State};
use crate::error::Problem;
use crate::formats::Pushdown;
use crate::parallel::in_parallel;
use crate::partitions::{self, FolderRow};
use crate::{FileError, OpenFile};

impl OpenFile<'_> {
    /// Also gives a line about each part of the file that is in no record, and so was not judged.
    pub fn verify(
        self,
        topic: &TopicPolicy,
        detectors: &[Detector],
    ) -> Result<(PlaintextCounts, Vec<String>), FileError> {
        let file = self.input.name.clone();
        let verify = || {
            let names: Vec<_> = topic.rules().names().into_iter().collect();
            let (all, folders) = (Pushdown::default(), FolderRow::of(&self.input.path, &names));
            let source = self.format.open(self.input, self.dialect, &names, &all)?;
            if let Some(hint) = &source.hint {
                self.watcher.tell(&format!("warning: {file}: {hint}"));
            }
            let new_worker = || {
                let (mut topic, runtime) = (topic.clone(), Handle::current());
                let mut finder = PlaintextFinder::new(detectors);
                move |mut chunk: Box<dyn Chunk>| {
                    let size = chunk.size();
                    Ok((size, count(&mut *chunk, &mut topic, &mut finder, &runtime)?))
                }
            };
            let mut total = PlaintextCounts::default();
            for done in in_parallel(source.chunks, new_worker)? {
                let (size, counts) = done?;
                total += &counts;
                self.watcher.advance(size);
            }
            if let Some(folders) = folders {
                add_folders(&folders, topic, detectors, &mut total)?;
            }
            Ok((total, source.warnings))
        };
        verify().map_err(|problem: Problem| problem.in_file(&file))
    }
}

/// The records have not shown what is in the folders' names if they are none, or plain text, or
/// have columns of their own with those names. It is then plaintext in every one of them.
fn add_folders(
    folders: &FolderRow,
    topic: &TopicPolicy,
    detectors: &[Detector],
    total: &mut PlaintextCounts,
) -> Result<(), Problem> {
    let mut finder = PlaintextFinder::new(detectors);
    let own = partitions::drive(topic, |topic| {
        let mut counts = PlaintextCounts::default();
        finder.count_unframed(topic, (1, folders.record()), &mut counts)?;
        Ok(counts)
    })?;
    total.has_met_a_rule |= own.has_met_a_rule;
    for (finding, _) in own.findings {
        if !total
            .findings
            .iter()
            .any(|(it, _)| it.field == finding.field)
        {
            total.plaintext = total.records.max(1);
            total.findings.push((finding, total.plaintext));
        }
    }
    Ok(())
}

fn count(
    chunk: &mut dyn Chunk,
    topic: &mut TopicPolicy,
    finder: &mut PlaintextFinder,
    runtime: &Handle,
) -> Result<PlaintextCounts, Problem> {
    let (records, mut counts) = (chunk.records()?, PlaintextCounts::default());
    let mut waiting: Vec<_> = records.entries.iter().enumerate().collect();
    let driven = topic.drive_blocking(runtime, BatchOptions::without_deadline(), |topic, needs| {
        waiting.retain(|&(index, entry)| match entry.state {
            State::Empty => false,
            State::Malformed(_) => {
                counts.add_unread(UnreadReason::Malformed.name());
                false
            }
            State::Value => {
                let stored = (entry.number, records.value(index));
                let counted = finder.count_unframed(topic, stored, &mut counts);
                needs.check(counted).is_none()
            }
        });
    });
    let first_waiting = waiting.first().map_or(0, |(_, entry)| entry.number);
    driven.map_err(|lack| Problem::at(first_waiting, lack))?;
    Ok(counts)
}
