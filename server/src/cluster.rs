//! Callers in Kubernetes. The operator says whose a token is, and gives each caller's policy and keys
//! only against that token, so the service has no right of its own.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;
use topicveil_api::{Control, ControlError, Hidden, ServiceClient, Workload};

use crate::{Callers, lock};

/// How long the operator's word on a token is taken without asking again.
const FRESH: Duration = Duration::from_secs(5);
/// And while it does not answer, as when a replica of it restarts.
const STALE: Duration = Duration::from_secs(15);
const MAX_TOKENS: usize = 4096;
const MAX_REFUSALS: usize = 1024;
/// Strangers queue here, so that the operator's own queue stays short for known callers.
const CONCURRENT_STRANGERS: usize = 4;
/// As many as the operator takes.
const MAX_TOKEN_BYTES: usize = 12 << 10;

pub struct ClusterCallers {
    operator: ServiceClient,
    known: Mutex<Known>,
    strangers: Semaphore,
}

/// What the operator has said of tokens.
struct Known {
    tokens: HashMap<String, (Workload, Instant)>,
    /// The token that each caller last showed, with which its controls ask the operator.
    latest: HashMap<Workload, (watch::Sender<Hidden>, Instant)>,
    refusals: HashMap<String, (ControlError, Instant)>,
    swept: Instant,
}

impl Known {
    fn new(now: Instant) -> Self {
        Self {
            tokens: HashMap::new(),
            latest: HashMap::new(),
            refusals: HashMap::new(),
            swept: now,
        }
    }

    fn caller(&self, token: &str, max_age: Duration, now: Instant) -> Option<Workload> {
        let (caller, accepted) = self.tokens.get(token)?;
        (now.duration_since(*accepted) < max_age).then(|| caller.clone())
    }

    fn accept(&mut self, token: &str, caller: &Workload, now: Instant) {
        if now.duration_since(self.swept) > FRESH {
            let is_recent = |at: &Instant| now.duration_since(*at) < STALE;
            self.tokens.retain(|_, (_, at)| is_recent(at));
            self.latest
                .retain(|_, (token, at)| is_recent(at) || !token.is_closed());
            self.swept = now;
        }
        if self.tokens.len() < MAX_TOKENS || self.tokens.contains_key(token) {
            self.tokens.insert(token.into(), (caller.clone(), now));
        }
        self.prefer(token, caller, now);
    }

    fn refusal(&self, token: &str, now: Instant) -> Option<ControlError> {
        let (refusal, at) = self.refusals.get(token)?;
        (now.duration_since(*at) < FRESH).then(|| refusal.clone())
    }

    fn refuse(&mut self, token: &str, refusal: &ControlError, now: Instant) {
        self.refusals
            .retain(|_, (_, at)| now.duration_since(*at) < FRESH);
        if self.refusals.len() < MAX_REFUSALS {
            self.refusals.insert(token.into(), (refusal.clone(), now));
        }
        let Some((caller, _)) = self.tokens.remove(token) else {
            return;
        };
        let others = self.tokens.iter().filter(|it| it.1.0 == caller);
        if let Some(other) = others.max_by_key(|it| it.1.1).map(|it| it.0.clone()) {
            self.prefer(&other, &caller, now);
        }
    }

    fn prefer(&mut self, token: &str, caller: &Workload, now: Instant) {
        let new = || (watch::Sender::new(token.into()), now);
        let (latest, at) = self.latest.entry(caller.clone()).or_insert_with(new);
        latest.send_replace(token.into());
        *at = now;
    }
}

impl ClusterCallers {
    pub fn from_env() -> Result<Self, ControlError> {
        Ok(Self {
            operator: ServiceClient::from_env()?,
            known: Mutex::new(Known::new(Instant::now())),
            strangers: Semaphore::new(CONCURRENT_STRANGERS),
        })
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        lock(&self.known)
    }
}

#[async_trait]
impl Callers for ClusterCallers {
    async fn identify(&self, token: &str) -> Result<Workload, ControlError> {
        if token.len() > MAX_TOKEN_BYTES || !token.bytes().all(|it| it.is_ascii_graphic()) {
            return Err(ControlError::Refused(format!(
                "a token is at most {MAX_TOKEN_BYTES} ASCII characters, with no spaces"
            )));
        }
        let is_stranger = {
            let (mut known, now) = (self.known(), Instant::now());
            if let Some(caller) = known.caller(token, FRESH, now) {
                // Each running split comes here every second, so a dead pod's token soon gives way.
                known.prefer(token, &caller, now);
                return Ok(caller);
            }
            if let Some(refusal) = known.refusal(token, now) {
                return Err(refusal);
            }
            !known.tokens.contains_key(token)
        };
        let busy =
            |_| ControlError::Unavailable("too many new tokens are waiting for review".into());
        let _turn = match is_stranger {
            true => Some(
                timeout(FRESH, self.strangers.acquire())
                    .await
                    .map_err(busy)?,
            ),
            false => None,
        };
        match self.operator.identify(token).await {
            Ok(caller) => {
                self.known().accept(token, &caller, Instant::now());
                Ok(caller)
            }
            Err(outage @ ControlError::Unavailable(_)) => {
                (self.known().caller(token, STALE, Instant::now())).ok_or(outage)
            }
            Err(refusal) => {
                self.known().refuse(token, &refusal, Instant::now());
                Err(refusal)
            }
        }
    }

    async fn control(
        &self,
        caller: &Workload,
        purpose: Option<&str>,
        namespace: Option<&str>,
    ) -> Result<Arc<dyn Control>, ControlError> {
        // Were all rules to hold, any tenant's would act on what everybody reads and writes.
        let namespace = namespace.ok_or_else(|| {
            ControlError::Invalid(
                "in Kubernetes, give each source the `namespace` whose rules hold for it".into(),
            )
        })?;
        let token = self.known().latest.get(caller).map(|it| it.0.subscribe());
        let token = token.ok_or_else(|| {
            ControlError::Unavailable("the request took too long: try again".into())
        })?;
        Ok(self
            .operator
            .control(caller, token, purpose, namespace)
            .await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_is_remembered_only_while_recent_or_in_use_and_its_controls_get_its_new_token() {
        let start = Instant::now();
        let mut known = Known::new(start);
        let account = |number: usize| Workload::account("hr", number.to_string());
        (0..2 * MAX_TOKENS).for_each(|it| known.accept(&it.to_string(), &account(it), start));
        assert_eq!(known.tokens.len(), MAX_TOKENS);
        assert_eq!(known.caller("1", STALE, start + FRESH), Some(account(1)));
        assert_eq!(known.caller("1", STALE, start + STALE), None);

        let in_use = known.latest[&account(1)].0.subscribe();
        known.accept("other", &account(2), start + 2 * STALE);
        assert_eq!((known.tokens.len(), known.latest.len()), (1, 2));
        known.accept("renewed", &account(1), start + 2 * STALE);
        assert_eq!(in_use.borrow().expose(), "renewed");
    }

    #[test]
    fn a_refused_token_gives_way_to_another_of_its_caller_and_is_remembered_briefly() {
        let (now, job) = (Instant::now(), Workload::account("hr", "job"));
        let (mut known, refusal) = (Known::new(now), ControlError::Refused("expired".into()));
        known.accept("alive", &job, now);
        known.accept("dead", &job, now);
        known.refuse("dead", &refusal, now);
        assert_eq!(known.latest[&job].0.borrow().expose(), "alive");
        assert_eq!(known.refusal("dead", now), Some(refusal.clone()));
        assert_eq!(known.refusal("dead", now + FRESH), None);
        (0..2 * MAX_REFUSALS).for_each(|it| known.refuse(&it.to_string(), &refusal, now));
        assert_eq!(known.refusals.len(), MAX_REFUSALS);
    }
}
