//! The lookups of all connections: equal ones are made once, and together they keep to a rate.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{Instant, sleep};
use topicveil_api::ControlError;
use tracing::Instrument;

use super::Inspector;
use super::ask::ask;
use super::request::{Answered, Request};
use crate::lock;

/// Of each kind. A registry's "unknown" is asked again after a pause, so many mostly wait.
const MAX_UNDER_WAY: usize = 256;
const SCHEMAS_PER_SECOND: u32 = 200;
const OTHERS_PER_SECOND: u32 = 1000;
/// So many may start at once after a quiet time.
const BURST: u32 = 32;

type Pending = watch::Receiver<Option<Answered>>;

pub(super) struct Lookups {
    under_way: Mutex<HashMap<Request, Pending>>,
    /// Apart from the rest, so that a slow registry keeps no key waiting.
    registries: Limiter,
    others: Limiter,
}

impl Default for Lookups {
    fn default() -> Self {
        Self {
            under_way: Mutex::default(),
            registries: Limiter::new(SCHEMAS_PER_SECOND),
            others: Limiter::new(OTHERS_PER_SECOND),
        }
    }
}

/// First come, first served. A caller that gives up leaves nothing in the queue.
struct Limiter {
    places: Arc<Semaphore>,
    interval: Duration,
    /// When the lookups so far would have been started, had they come evenly.
    busy_until: tokio::sync::Mutex<Instant>,
}

impl Limiter {
    fn new(per_second: u32) -> Self {
        Self {
            places: Arc::new(Semaphore::new(MAX_UNDER_WAY)),
            interval: Duration::from_secs(1) / per_second,
            busy_until: Instant::now().into(),
        }
    }

    async fn admit(&self) -> Option<OwnedSemaphorePermit> {
        let place = self.places.clone().acquire_owned().await.ok();
        let mut busy_until = self.busy_until.lock().await;
        let ahead = busy_until.saturating_duration_since(Instant::now());
        if let Some(wait) = ahead.checked_sub(self.interval * BURST) {
            sleep(wait).await;
        }
        *busy_until = Instant::now().max(*busy_until) + self.interval;
        place
    }
}

/// Takes a lookup off the list when its task ends, in whatever way.
struct UnderWay(Arc<Inspector>, Request);

impl Drop for UnderWay {
    fn drop(&mut self) {
        lock(&self.0.lookups.under_way).remove(&self.1);
    }
}

impl Inspector {
    /// An answer that holds for records which were here at `arrival`. It is also cached.
    pub(super) async fn look_up(self: &Arc<Self>, request: &Request, arrival: Instant) -> Answered {
        loop {
            let mut pending = self.join_or_start(request).await;
            let answered = pending.wait_for(Option::is_some).await;
            match answered.ok().and_then(|it| it.clone()) {
                Some(stale) if matches!(stale.answer, Ok(None)) && stale.asked_at < arrival => {}
                Some(answered) => return answered,
                None => {
                    let cause = format!("the lookup of {request} was cut short");
                    return Answered {
                        answer: Err(ControlError::Unavailable(cause)),
                        asked_at: arrival,
                    };
                }
            }
        }
    }

    async fn join_or_start(self: &Arc<Self>, request: &Request) -> Pending {
        let lookups = &self.lookups;
        if let Some(pending) = lock(&lookups.under_way).get(request) {
            return pending.clone();
        }
        let place = match request {
            Request::Schema(scope, _) if scope.registry.is_some() => &lookups.registries,
            _ => &lookups.others,
        }
        .admit()
        .await;
        let (sender, pending) = watch::channel(None);
        {
            let mut under_way = lock(&lookups.under_way);
            if let Some(pending) = under_way.get(request) {
                return pending.clone();
            }
            under_way.insert(request.clone(), pending.clone());
        }
        // In a task of its own, it serves the others who wait even if this caller gives up.
        let listed = UnderWay(self.clone(), request.clone());
        let task = async move {
            let answered = listed.0.ask_and_store(&listed.1).await;
            drop((listed, place));
            sender.send_replace(Some(answered));
        };
        tokio::spawn(task.in_current_span());
        pending
    }

    async fn ask_and_store(&self, request: &Request) -> Answered {
        loop {
            let (asked_at, policy) = (Instant::now(), self.rules.load().policy.clone());
            let answer = ask(&*self.control, &policy, &self.compiled, request).await;
            let is_stored = self.change_cache(|cache| {
                // A key may have been destroyed or granted while it was on its way.
                let now = &self.rules.load().policy;
                let holds = matches!(request, Request::Schema(..) | Request::Module(_))
                    || (now.destructions, &now.grants) == (policy.destructions, &policy.grants);
                if holds {
                    cache.store(request, &answer, Instant::now());
                }
                holds
            });
            if is_stored {
                self.warn_about(request, &answer);
                return Answered { answer, asked_at };
            }
        }
    }
}
