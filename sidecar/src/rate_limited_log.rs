//! Logs failures that recur with every retry, without flooding the log.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use topicveil_api::{Violation, Warning};
use topicveil_runtime::Inspector;

use crate::lock;
use crate::wire::batch::BatchError;

/// Appears in JSON logs and in users' log filters, so it does not follow this module's name.
const LOG_TARGET: &str = "topicveil_sidecar::complaints";
const INTERVAL: Duration = Duration::from_secs(10);
/// Of one kind, in one interval.
const MAX_MESSAGES: usize = 16;
/// A warning whose cause has not come again for this long is cleared.
const WARNING_LIFETIME: Duration = Duration::from_secs(300);

pub struct RateLimitedLog {
    inspector: Arc<Inspector>,
    recent: Mutex<HashMap<&'static str, (Instant, HashSet<String>)>>,
}

impl RateLimitedLog {
    pub fn new(inspector: Arc<Inspector>) -> Arc<Self> {
        let log = Arc::new(Self {
            inspector,
            recent: Mutex::default(),
        });
        tokio::spawn(clear_old_warnings(Arc::downgrade(&log)));
        log
    }

    pub fn warn(&self, kind: &'static str, message: &str) {
        if self.is_new(kind, message) {
            tracing::warn!(target: LOG_TARGET, kind, "{message}");
        }
    }

    /// Logs the message, and shows it in `topicveil status`.
    pub fn warn_in_status(&self, reason: &'static str, message: String) {
        if self.is_new(reason, &message) {
            self.inspector.set_warning(Warning {
                reason: reason.into(),
                message,
            });
        }
    }

    pub fn warn_too_large(&self, topic: &str, error: BatchError) {
        self.warn_in_status("MessageTooLarge", format!("{topic}: {error}"));
    }

    pub fn warn_blocked(&self, topic: &str, rule: &str) {
        self.warn("blocked", &Violation::describe_block(topic, rule));
    }

    fn is_new(&self, kind: &'static str, message: &str) -> bool {
        let mut recent = lock(&self.recent);
        let (since, messages) = recent
            .entry(kind)
            .or_insert_with(|| (Instant::now(), HashSet::new()));
        if since.elapsed() > INTERVAL {
            *since = Instant::now();
            messages.clear();
        }
        messages.len() < MAX_MESSAGES && messages.insert(message.into())
    }
}

async fn clear_old_warnings(log: Weak<RateLimitedLog>) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let Some(log) = log.upgrade() else {
            return;
        };
        let mut recent = lock(&log.recent);
        for (kind, _) in recent.extract_if(|_, (since, _)| since.elapsed() > WARNING_LIFETIME) {
            log.inspector.clear_warning(kind);
        }
    }
}
