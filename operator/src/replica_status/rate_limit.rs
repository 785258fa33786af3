//! How many requests one pod may make.

use std::time::Instant;

/// Each pod may make this many requests at once, and `REQUESTS_PER_SECOND` from then on.
const BURST: f64 = 1000.0;
const REQUESTS_PER_SECOND: f64 = 100.0;
/// As many as a sidecar allows itself. They have a limit of their own, since records that name
/// unknown schemas cause any number, and must not keep their pod from its keys or from sending events.
const SCHEMAS_PER_SECOND: f64 = 200.0;
/// Each batch that names a new person is one, however small it is.
const SUBJECT_BATCHES_PER_SECOND: f64 = 1000.0;

pub(super) struct TokenBucket {
    tokens: f64,
    per_second: f64,
    refilled: Instant,
}

impl TokenBucket {
    pub fn for_requests(now: Instant) -> Self {
        Self::full(REQUESTS_PER_SECOND, now)
    }

    pub fn for_schemas(now: Instant) -> Self {
        Self::full(SCHEMAS_PER_SECOND, now)
    }

    pub fn for_subjects(now: Instant) -> Self {
        Self::full(SUBJECT_BATCHES_PER_SECOND, now)
    }

    fn full(per_second: f64, now: Instant) -> Self {
        Self {
            tokens: BURST,
            per_second,
            refilled: now,
        }
    }

    /// Takes `cost` tokens, if there are that many.
    pub fn take(&mut self, cost: u32, now: Instant) -> bool {
        let seconds = now.duration_since(self.refilled).as_secs_f64();
        self.tokens = BURST.min(self.tokens + seconds * self.per_second);
        self.refilled = now;
        let has_enough = self.tokens >= f64::from(cost);
        if has_enough {
            self.tokens -= f64::from(cost);
        }
        has_enough
    }
}
