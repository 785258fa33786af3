//! How much longer than the broker's a response may be, by what its client has asked for.

use crate::wire::fetch::{Partition, Request};

/// Every client's default. It shares a fetch between partitions, and no client refuses more, as the
/// first batch may always pass it. So only a lower one, which somebody has chosen, binds.
const USUAL_PARTITION_MAX_BYTES: usize = 1 << 20;

/// The default allows nothing.
#[derive(Clone, Copy, Default)]
pub struct FetchLimits {
    response: usize,
    partition: usize,
}

impl FetchLimits {
    /// A fetch session repeats only the partitions that have changed.
    pub fn update(&mut self, request: &Request) {
        self.response = request.max_bytes();
        if request.share_group.is_some() {
            self.partition = usize::MAX;
        } else if let Some(limit) = request.partition_max_bytes {
            self.partition = limit;
        }
    }

    pub fn room(self, response_size: usize, partitions: &[Partition]) -> usize {
        let sizes = partitions.iter().map(|it| it.records.value.len());
        let of_partitions = match self.partition {
            USUAL_PARTITION_MAX_BYTES.. => usize::MAX,
            limit => room(limit, sizes.max().unwrap_or(0)),
        };
        room(self.response, response_size).min(of_partitions)
    }
}

/// With a margin, since the batches that stay compressed may come out longer than they were.
fn room(limit: usize, size: usize) -> usize {
    (limit - limit / 8).saturating_sub(2 * size)
}
