//! The compiled policy and the keys of each recent caller. No two callers share any.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::future::join_all;
use tokio::sync::OnceCell;
use topicveil_api::{Control, ControlError, Workload};
use topicveil_runtime::Inspector;

use crate::{Callers, lock};

/// Past this, the one that has been idle longest ends.
const MAX_SESSIONS: usize = 256;
/// Callers choose their purposes. Past this, one of their own ends, and nobody else's.
const MAX_SESSIONS_PER_CALLER: usize = 16;
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
const START_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SessionKey {
    pub caller: Workload,
    pub purpose: Option<String>,
    pub namespace: Option<String>,
}

pub struct Session {
    pub control: Arc<dyn Control>,
    pub inspector: Arc<Inspector>,
}

struct Slot {
    session: Arc<OnceCell<Arc<Session>>>,
    used_at: Instant,
}

#[derive(Default)]
pub struct Sessions {
    slots: Mutex<HashMap<SessionKey, Slot>>,
    /// Those that get no more requests, and end once their streams have.
    retired: Mutex<Vec<Slot>>,
}

impl Slot {
    fn is_in_use(&self) -> bool {
        let is_shared = |it: &Arc<Session>| Arc::strong_count(it) > 1;
        Arc::strong_count(&self.session) > 1 || self.session.get().is_some_and(is_shared)
    }

    /// Its policy will never change again, as when the token that it was opened with has run out.
    fn is_closed(&self) -> bool {
        let session = self.session.get();
        session.is_some_and(|it| it.control.policies().has_changed().is_err())
    }

    async fn end(self) {
        if let Some(session) = self.session.get() {
            session.inspector.flush().await;
            // The inspector makes the last call only if it has counted something.
            let last = session.control.audit("", &[], true);
            let _ = tokio::time::timeout(Duration::from_secs(2), last).await;
        }
    }
}

impl Sessions {
    pub async fn get(
        &self,
        callers: &dyn Callers,
        key: &SessionKey,
    ) -> Result<Arc<Session>, ControlError> {
        let start = async || {
            let (purpose, namespace) = (key.purpose.as_deref(), key.namespace.as_deref());
            let control = callers.control(&key.caller, purpose, namespace).await?;
            let inspector = Inspector::start(control.clone()).await;
            Ok(Arc::new(Session { control, inspector }))
        };
        let full = || {
            ControlError::Unavailable(
                "too many callers and purposes are in use at once: try again".into(),
            )
        };
        let cell = self.slot(key).ok_or_else(full)?;
        let late =
            |_| ControlError::Unavailable("the caller's policy did not arrive in time".into());
        let started = tokio::time::timeout(START_TIMEOUT, cell.get_or_try_init(start)).await;
        started.map_err(late)?.cloned()
    }

    fn slot(&self, key: &SessionKey) -> Option<Arc<OnceCell<Arc<Session>>>> {
        let mut slots = lock(&self.slots);
        let is_own = |it: &SessionKey| it.caller == key.caller;
        let has_share = slots.keys().filter(|it| is_own(it)).count() >= MAX_SESSIONS_PER_CALLER;
        let leaving = match slots.get(key) {
            Some(slot) => slot.is_closed().then(|| key.clone()),
            None if slots.len() < MAX_SESSIONS && !has_share => None,
            None if lock(&self.retired).len() >= MAX_SESSIONS => return None,
            None => {
                let idle = slots
                    .iter()
                    .filter(|it| !it.1.is_in_use() && (!has_share || is_own(it.0)));
                Some(idle.min_by_key(|it| it.1.used_at)?.0.clone())
            }
        };
        lock(&self.retired).extend(leaving.and_then(|it| slots.remove(&it)));
        let slot = slots.entry(key.clone()).or_insert_with(|| Slot {
            session: Arc::default(),
            used_at: Instant::now(),
        });
        slot.used_at = Instant::now();
        Some(slot.session.clone())
    }

    /// Publishes their audit, and drops their keys.
    pub async fn end_idle(&self) {
        let is_idle = |it: &Slot| it.used_at.elapsed() > IDLE_TIMEOUT && !it.is_in_use();
        let mut idle = Vec::from_iter(lock(&self.retired).extract_if(.., |it| !it.is_in_use()));
        idle.extend(
            lock(&self.slots)
                .extract_if(|_, it| is_idle(it))
                .map(|it| it.1),
        );
        join_all(idle.into_iter().map(Slot::end)).await;
    }

    pub async fn end_all(&self) {
        let mut all = std::mem::take(&mut *lock(&self.retired));
        all.extend(lock(&self.slots).drain().map(|it| it.1));
        join_all(all.into_iter().map(Slot::end)).await;
    }
}
