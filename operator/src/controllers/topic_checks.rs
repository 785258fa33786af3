//! Asks each connection's brokers whether the topics that resources name exist.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use topicveil_api::ControlError;
use topicveil_backends::{TopicChecker, TopicPresence};
use topicveil_rules::glob_matches;

use super::Controllers;
use super::references::{MAX_CHECKED_TOPICS, named_topics};
use crate::kubernetes::Kind;
use crate::model::ConnectionState;

const TICK: Duration = Duration::from_millis(500);
const INTERVAL: Duration = Duration::from_secs(60);
/// While some topic is absent, or the brokers do not answer.
const SHORT_INTERVAL: Duration = Duration::from_secs(15);
/// Of an answer about a name that is not listed: a broker logs each question that it refuses.
const ANSWER_LIFETIME: Duration = Duration::from_secs(600);
/// Names that a round has no time to ask about wait for the next.
const ROUND_TIME: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Known(TopicPresence),
    Unreachable,
    Pending,
}

/// By connection.
#[derive(Default)]
pub struct TopicChecks(Mutex<BTreeMap<String, Arc<Round>>>);

/// What one visit to a connection's brokers found.
struct Round {
    connection: ConnectionState,
    ended: Instant,
    /// By name or glob, with when it was learnt. `None` if the brokers did not answer.
    found: Option<Found>,
}

impl TopicChecks {
    fn rounds(&self) -> MutexGuard<'_, BTreeMap<String, Arc<Round>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn answer(&self, connection: &str, pattern: &str) -> Answer {
        match self.rounds().get(connection).map(|round| &round.found) {
            None => Answer::Pending,
            Some(None) => Answer::Unreachable,
            Some(Some(found)) => found
                .get(pattern)
                .map_or(Answer::Pending, |(presence, _)| Answer::Known(*presence)),
        }
    }
}

impl Round {
    fn is_outdated(&self, connection: &ConnectionState, patterns: &BTreeSet<String>) -> bool {
        let age = self.ended.elapsed();
        let is_due = |pattern: &String| match self.found.as_ref().map(|it| it.get(pattern)) {
            Some(None) => true,
            None | Some(Some((TopicPresence::Absent, _))) => age > SHORT_INTERVAL,
            Some(Some(_)) => age > INTERVAL,
        };
        self.connection != *connection || patterns.iter().any(is_due)
    }

    fn run(connection: ConnectionState, patterns: BTreeSet<String>, last: Option<&Self>) -> Self {
        let last = last.filter(|it| it.connection == connection);
        let found = ask(&connection, patterns, last.and_then(|it| it.found.as_ref()));
        if let Err(error) = &found
            && last.is_none_or(|it| it.found.is_some())
        {
            tracing::info!(connection = connection.served.name, %error, "cannot list topics");
        }
        Self {
            connection,
            ended: Instant::now(),
            found: found.ok(),
        }
    }
}

type Found = HashMap<String, (TopicPresence, Instant)>;

fn ask(
    connection: &ConnectionState,
    patterns: BTreeSet<String>,
    earlier: Option<&Found>,
) -> Result<Found, ControlError> {
    let credentials = connection.credentials.as_ref();
    let credentials = credentials.map_err(|it| ControlError::Invalid(it.message.clone()))?;
    let checker = TopicChecker::new(&connection.served, credentials)?;
    let topics: BTreeSet<String> = checker.list()?.into_iter().collect();
    let (now, mut found) = (Instant::now(), Found::new());
    for pattern in patterns {
        let is_listed = match pattern.contains(['*', '?']) {
            true => topics.iter().any(|topic| glob_matches(&pattern, topic)),
            false => topics.contains(&pattern),
        };
        let answer = match earlier.and_then(|it| it.get(&pattern)) {
            _ if is_listed => (TopicPresence::Present, now),
            Some(&(presence, at))
                if presence != TopicPresence::Present && at.elapsed() < ANSWER_LIFETIME =>
            {
                (presence, at)
            }
            _ if now.elapsed() > ROUND_TIME => continue,
            // A list leaves out what the login may not describe. One name stands for a glob's.
            _ => (checker.presence(&pattern.replace(['*', '?'], "x"))?, now),
        };
        found.insert(pattern, answer);
    }
    Ok(found)
}

impl Controllers {
    /// Never returns. Brokers that do not answer delay only their own connection.
    pub(super) async fn check_topics(self: Arc<Self>) {
        let (mut store, mut models) = (self.store.clone(), self.models.clone());
        let (mut running, mut busy) = (JoinSet::new(), HashMap::new());
        loop {
            store.mark_seen();
            let served = models.borrow_and_update().clone();
            let connections = &served.model.connections;
            let mut wanted = BTreeMap::<&str, BTreeSet<String>>::new();
            for kind in Kind::OURS {
                for object in store.all(kind) {
                    let named = named_topics(kind, &object);
                    if named.patterns.len() > MAX_CHECKED_TOPICS {
                        continue;
                    }
                    for connection in named.connections(&served.model) {
                        let patterns = named.patterns.iter().map(|(_, it)| it.clone());
                        wanted.entry(connection).or_default().extend(patterns);
                    }
                }
            }
            wanted.retain(|_, patterns| !patterns.is_empty());
            let checks = &self.topic_checks;
            checks
                .rounds()
                .retain(|name, _| wanted.contains_key(name.as_str()));
            for (name, patterns) in wanted {
                let (last, connection) = (checks.rounds().get(name).cloned(), &connections[name]);
                let is_due = |it: &Arc<Round>| it.is_outdated(connection, &patterns);
                if last.as_ref().is_none_or(is_due) && !busy.values().any(|it| it == name) {
                    let connection = connection.clone();
                    let round = move || Round::run(connection, patterns, last.as_deref());
                    busy.insert(running.spawn_blocking(round).id(), name.to_owned());
                }
            }
            drop(served);
            tokio::select! {
                Some(ended) = running.join_next_with_id() => match ended {
                    Ok((id, round)) => {
                        checks.rounds().extend(busy.remove(&id).zip(Some(Arc::new(round))));
                        self.checked.notify_waiters();
                    }
                    Err(error) => drop(busy.remove(&error.id())),
                },
                Ok(()) = store.changed() => {}
                Ok(()) = models.changed() => {}
                () = tokio::time::sleep(super::RETRY) => {}
            }
            tokio::time::sleep(TICK).await;
        }
    }
}
