//! Notices that compaction has removed what was found, which moves no offset. If the last record in
//! clear, or the last unread one, is gone, its partition is counted again.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::mpsc::{Receiver, RecvTimeoutError, TryRecvError};
use std::time::{Duration, Instant};

use super::Session;
use crate::client::Partition;
use crate::discovery::{SampleError, Sampler};

/// Between rounds, and before the first look at a record. Each later wait is twice the last.
const FIRST_WAIT: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_secs(600);
/// Each costs a fetch.
const LOOKS_PER_ROUND: usize = 16;

#[derive(Clone, Copy)]
struct Schedule {
    due: Instant,
    wait: Duration,
}

impl Schedule {
    fn after(wait: Duration) -> Self {
        let wait = wait.min(LONGEST_WAIT);
        let due = Instant::now() + wait;
        Self { due, wait }
    }
}

impl Session<'_> {
    /// Returns when the sender of `session` is dropped.
    pub(super) fn follow_compaction(&self, session: Receiver<()>) {
        let mut schedules = BTreeMap::<(Partition, i64), Schedule>::new();
        let mut sampler = None;
        let go_on = || match session.try_recv() {
            Err(TryRecvError::Disconnected) => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        };
        while session.recv_timeout(FIRST_WAIT) == Err(RecvTimeoutError::Timeout) {
            let scheduled = self.last_found().into_iter().map(|record| {
                let schedule = schedules.get(&record).copied();
                (record, schedule.unwrap_or(Schedule::after(FIRST_WAIT)))
            });
            schedules = scheduled.collect();
            let mut due: Vec<_> = schedules.iter_mut().collect();
            due.retain(|(_, it)| it.due <= Instant::now());
            due.sort_by_key(|(_, it)| it.due);
            for ((partition, offset), schedule) in due.into_iter().take(LOOKS_PER_ROUND) {
                *schedule = Schedule::after(schedule.wait * 2);
                let looked = self
                    .sampler(&mut sampler)
                    .and_then(|it| it.is_compacted_away(partition, *offset, &go_on));
                match looked {
                    _ if go_on().is_break() => return,
                    Ok(true) => self.tracker().assignment.count_again(partition),
                    Ok(false) => {}
                    Err(error) => {
                        tracing::warn!(%error, "cannot tell whether compaction has removed a record");
                    }
                }
            }
            // Nothing polls it between rounds.
            sampler = None;
        }
    }

    fn last_found(&self) -> Vec<(Partition, i64)> {
        let tracker = self.tracker();
        let found = tracker.assignment.progress().flat_map(|(partition, it)| {
            let offsets = it.plaintext.last.into_iter().chain(it.unread.last);
            offsets.map(|offset| (partition.clone(), offset))
        });
        found.collect()
    }

    fn sampler<'s>(&self, made: &'s mut Option<Sampler>) -> Result<&'s Sampler, SampleError> {
        let sampler = match made.take() {
            Some(sampler) => sampler,
            None => Sampler::for_monitor(&self.settings, self.supervisor.runtime.clone())?,
        };
        Ok(made.insert(sampler))
    }
}
