//! Gives a topic its settings back once the originals are deleted, and says when they leave the disks.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::copy::Copier;
use super::kafka::Edge;
use super::reader::each_batch;
use super::settings::{COMPACTION_LAGS, Changes};
use super::{MigrateError, Result, Run, spell};

/// Kafka's defaults, for a login that may not read the brokers' settings.
const RETENTION_CHECK: (&str, u64) = ("log.retention.check.interval.ms", 300_000);
const CLEANER_BACKOFF: (&str, u64) = ("log.cleaner.backoff.ms", 15_000);
const DELETE_DELAY: (&str, u64) = ("file.delete.delay.ms", 60_000);
/// Beyond the brokers' own interval, for a cleaner that is busy with other topics.
const PATIENCE: Duration = Duration::from_secs(600);
const POLL_INTERVAL: Duration = Duration::from_millis(500);

impl Run<'_> {
    /// Returns a sentence on the originals' files.
    pub(super) fn restore(
        &self,
        copier: &Copier,
        suspension: &Changes,
        waits: bool,
    ) -> Result<String> {
        let (client, name) = (self.client, &self.options.topic);
        let is_compacted = copier.settings.is_compacted();
        self.console.step("restoring the topic's settings", 0);
        // The cleaner would merge deleted segments with live ones, and keep their records for good. So it
        // may first only drop them, which it does far sooner than retention would.
        let (lags, others): (BTreeMap<_, _>, _) =
            (suspension.undoing(&client.settings(name)?).into_iter())
                .partition(|(name, _)| COMPACTION_LAGS.contains(name));
        copier.set(&others)?;

        let (setting, default) = if is_compacted {
            CLEANER_BACKOFF
        } else {
            RETENTION_CHECK
        };
        let leader = copier
            .destination
            .partitions
            .first()
            .map_or(0, |it| it.leader);
        let interval = client
            .broker_settings(leader)
            .ok()
            .and_then(|it| it.limit(setting));
        let interval = Duration::from_millis(interval.unwrap_or(default));
        let delay = Duration::from_millis(
            copier
                .settings
                .limit(DELETE_DELAY.0)
                .unwrap_or(DELETE_DELAY.1),
        );
        let mut is_dropped = false;
        if is_compacted || waits {
            let step = format!(
                "waiting for the brokers to drop the originals' segments, which they check every {}",
                spell(interval)
            );
            self.console.step(&step, 0);
            is_dropped = self.wait_until_dropped(copier, interval)?;
            copier.set(&lags)?;
        }
        let mut sentence = if !is_dropped {
            format!(
                "The brokers unlink the originals' files within {} ({setting} and {})",
                spell(interval + delay),
                DELETE_DELAY.0
            )
        } else if waits {
            self.console.step(
                &format!(
                    "waiting {} for the brokers to unlink the files",
                    spell(delay)
                ),
                0,
            );
            std::thread::sleep(delay);
            format!(
                "Every replica has dropped the originals' segments, and {} has passed",
                DELETE_DELAY.0
            )
        } else {
            format!(
                "Every replica has dropped the originals' segments, and will unlink the files within {} ({})",
                spell(delay),
                DELETE_DELAY.0
            )
        };
        if copier.settings.get("remote.storage.enable") == Some("true") {
            sentence += ". Segments in tiered storage are deleted later, as the brokers' remote log manager gets to them";
        }
        Ok(sentence + ".")
    }

    /// Until no replica is larger than the log from the filler on. False if that cannot be seen.
    fn wait_until_dropped(&self, copier: &Copier, interval: Duration) -> Result<bool> {
        let (client, name, began) = (self.client, &self.options.topic, Instant::now());
        for (&partition, map) in &copier.migration.maps {
            let (mut counted, mut live) =
                (map.first_copy(), super::settings::SMALLEST_SEGMENT as u64);
            loop {
                let topic = client.existing_topic(name)?;
                let Some(sizes) = client.sizes(&topic)? else {
                    self.console.warn(
                        "this login may not describe the cluster, so the segments' removal cannot be seen: waiting for two of the brokers' checks instead",
                    );
                    std::thread::sleep(interval * 2);
                    return Ok(false);
                };
                // Clients may be writing again.
                let end = client.offset(name, partition, Edge::End)?;
                each_batch(client, name, partition, counted..end, |batch| {
                    live += batch.size() as u64;
                    ControlFlow::Continue(())
                })?;
                counted = end;
                let replicas = topic
                    .partitions
                    .get(partition as usize)
                    .map(|it| &it.replicas);
                let is_late = |broker: &&i32| {
                    let size = sizes.get(partition as usize).and_then(|it| it.get(broker));
                    size.is_none_or(|&it| it > live)
                };
                match replicas.into_iter().flatten().find(is_late) {
                    None => break,
                    Some(_) if began.elapsed() < interval + PATIENCE => {
                        std::thread::sleep(POLL_INTERVAL)
                    }
                    Some(broker) => {
                        return Err(MigrateError::Stopped(format!(
                            "the originals are deleted and clients may start, but broker {broker} still has those of \
                             partition {partition} on its disk, or is down. Check it and its log cleaner, and run the same \
                             command again. Until then {name} is not compacted"
                        )));
                    }
                }
            }
        }
        Ok(true)
    }
}
