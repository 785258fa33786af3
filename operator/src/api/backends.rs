//! Clients of registries and brokers. Each is made on first use, and again when its connection or
//! Secret changes, which is how credentials rotate without a restart.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use topicveil_api::{AuditEvent, Connection, ControlError, Credentials, Event, Violation};
use topicveil_backends::{KafkaPublisher, Registry};

use crate::metrics;
use crate::model::{ConnectionState, Model, NotReady, RegistrySettings};
use crate::server::Failure;

#[derive(Default)]
pub struct Backends {
    registries: Clients<RegistrySettings, Registry>,
    publishers: Clients<(Connection, Credentials), KafkaPublisher>,
}

/// By connection: a client, and the settings it was made from.
struct Clients<S, C>(Mutex<HashMap<String, (S, Arc<C>)>>);

impl<S, C> Default for Clients<S, C> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<S: PartialEq, C> Clients<S, C> {
    fn get(
        &self,
        model: &Model,
        connection: &str,
        settings: S,
        make: impl FnOnce(&S) -> Result<C, ControlError>,
    ) -> Result<Arc<C>, Failure> {
        let mut clients = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        clients.retain(|name, _| model.connections.contains_key(name));
        if let Some((_, client)) = clients
            .get(connection)
            .filter(|(made_from, _)| *made_from == settings)
        {
            return Ok(client.clone());
        }
        let client = Arc::new(make(&settings).map_err(Failure::unavailable)?);
        clients.insert(connection.to_owned(), (settings, client.clone()));
        Ok(client)
    }
}

fn connection<'a>(model: &'a Model, name: &str) -> Result<&'a ConnectionState, Failure> {
    let missing = || {
        Failure::unavailable(format!(
            "the KafkaConnection {name} does not exist or is not ready"
        ))
    };
    model.connections.get(name).ok_or_else(missing)
}

fn not_ready(name: &str, problem: NotReady) -> Failure {
    Failure::unavailable(format!(
        "the KafkaConnection {name} is not ready: {}",
        problem.message
    ))
}

impl Backends {
    /// `None` if the connection has no registry.
    pub fn registry(&self, model: &Model, name: &str) -> Result<Option<Arc<Registry>>, Failure> {
        let Some(access) = connection(model, name)?.registry.clone() else {
            return Ok(None);
        };
        let access = access.map_err(|problem| not_ready(name, problem))?;
        let make =
            |it: &RegistrySettings| Registry::new(&it.spec, it.ca.as_deref(), &it.credentials);
        self.registries.get(model, name, access, make).map(Some)
    }

    /// Returns once the brokers have acknowledged the events, or they are in the log.
    pub async fn publish(
        &self,
        model: &Model,
        name: &str,
        events: &[Violation],
    ) -> Result<(), Failure> {
        let state = connection(model, name)?;
        let (result, outcome) = match &state.violations_topic {
            None => {
                topicveil_api::log_events(events);
                ("logged", Ok(()))
            }
            Some(topic) => match self.produce(model, state, topic, events).await {
                Ok(()) => ("published", Ok(())),
                Err(failure) => {
                    tracing::warn!(
                        connection = name,
                        topic,
                        error = failure.1,
                        "cannot publish events"
                    );
                    ("failed", Err(failure))
                }
            },
        };
        metrics::EVENTS
            .get_or_create(&vec![("result", result.to_owned())])
            .inc_by(events.len() as u64);
        outcome
    }

    pub async fn audit(
        &self,
        model: &Model,
        name: &str,
        events: &[AuditEvent],
    ) -> Result<(), ControlError> {
        let state = model.connections.get(name);
        let Some((state, topic)) = state.and_then(|it| Some((it, it.audit_topic.as_ref()?))) else {
            topicveil_api::log_events(events);
            return Ok(());
        };
        self.produce(model, state, topic, events)
            .await
            .map_err(|failure| ControlError::Unavailable(failure.1))
    }

    async fn produce(
        &self,
        model: &Model,
        state: &ConnectionState,
        topic: &str,
        events: &[impl Event],
    ) -> Result<(), Failure> {
        let name = &state.served.name;
        let credentials = state
            .credentials
            .clone()
            .map_err(|problem| not_ready(name, problem))?;
        let make = |(connection, credentials): &(Connection, Credentials)| {
            KafkaPublisher::new(connection, credentials)
        };
        let publisher =
            self.publishers
                .get(model, name, (state.served.clone(), credentials), make)?;
        publisher
            .publish(topic, events)
            .await
            .map_err(Failure::unavailable)
    }
}
