//! Which partitions a migration in place must rewrite.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use super::kafka::Topic;
use super::reader::each_batch;
use super::survey::Survey;
use super::{Result, Run};

impl Run<'_> {
    /// Also says whether the others are known to need nothing. `first_copies` are the journal's.
    pub(super) fn partitions_to_rewrite(
        &self,
        topic: &Topic,
        survey: &Survey,
        starts: &[i64],
        first_copies: &BTreeMap<i32, i64>,
    ) -> Result<(BTreeSet<i32>, bool)> {
        let sizes = self.client.sizes(topic)?;
        let (mut chosen, mut unknown) = (BTreeSet::new(), 0);
        for (index, (found, &start)) in survey.partitions.iter().zip(starts).enumerate() {
            let partition = index as i32;
            if found.counts.changed > 0 || found.has_aborted_plaintext {
                chosen.insert(partition);
                continue;
            }
            // DeleteRecords leaves on the disk what shares a segment with live records, unless we called it.
            if start == 0 || first_copies.get(&partition) == Some(&start) {
                continue;
            }
            let leader = topic.partitions[index].leader;
            let on_disk = sizes.as_ref().and_then(|it| it.get(index)?.get(&leader));
            let is_live = found.counts.records + found.counts.aborted > 0;
            if on_disk > Some(&found.bytes) || is_live && self.is_within_batch(partition, start)? {
                chosen.insert(partition);
            } else if on_disk.is_none() {
                unknown += 1;
            }
        }
        if unknown > 0 {
            self.console.warn(&format!(
                "{unknown} partitions are left alone, though deleted records may remain in their files: \
                 to see that, give this login Describe on the cluster"
            ));
        }
        Ok((chosen, unknown == 0))
    }

    fn is_within_batch(&self, partition: i32, offset: i64) -> Result<bool> {
        let (topic, mut is_within) = (&self.options.topic, false);
        each_batch(self.client, topic, partition, offset..offset + 1, |it| {
            is_within = it.offsets().start < offset;
            ControlFlow::Break(())
        })?;
        Ok(is_within)
    }
}
