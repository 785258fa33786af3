//! Tells of failures that come again with every retry, without flooding the log.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use topicveil_api::Warning;
use topicveil_runtime::Inspector;

use crate::lock;

const INTERVAL: Duration = Duration::from_secs(10);
/// Of one kind, in one interval.
const MAX_MESSAGES: usize = 16;
/// A warning whose cause has not come again for this long is withdrawn.
const WARNING_LIFETIME: Duration = Duration::from_secs(300);

pub struct Complaints {
    inspector: Arc<Inspector>,
    recent: Mutex<HashMap<&'static str, (Instant, HashSet<String>)>>,
}

impl Complaints {
    pub fn new(inspector: Arc<Inspector>) -> Arc<Self> {
        let complaints = Arc::new(Self {
            inspector,
            recent: Mutex::default(),
        });
        tokio::spawn(withdraw_old(Arc::downgrade(&complaints)));
        complaints
    }

    pub fn log(&self, kind: &'static str, message: &str) {
        if self.is_new(kind, message) {
            tracing::warn!(kind, "{message}");
        }
    }

    /// Also shows it in `topicveil status`.
    pub fn warn(&self, reason: &'static str, message: String) {
        if self.is_new(reason, &message) {
            self.inspector.set_warning(Warning {
                reason: reason.into(),
                message,
            });
        }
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

async fn withdraw_old(complaints: Weak<Complaints>) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let Some(complaints) = complaints.upgrade() else {
            return;
        };
        let mut recent = lock(&complaints.recent);
        for (kind, _) in recent.extract_if(|_, (since, _)| since.elapsed() > WARNING_LIFETIME) {
            complaints.inspector.clear_warning(kind);
        }
    }
}
