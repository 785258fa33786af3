//! Asks a Kafka cluster which topics exist, and creates none.

use std::error::Error;
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{FutureProducer, Producer};
use topicveil_api::{Connection, ControlError, Credentials};

use crate::KafkaContext;

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TopicPresence {
    Present,
    Absent,
    /// The login may not describe that name, whether or not a topic has it.
    Hidden,
}

/// Its methods block.
pub struct TopicChecker {
    /// A producer, since its own thread serves the requests for OAuth tokens.
    client: FutureProducer<QuietContext>,
}

impl TopicChecker {
    pub fn new(connection: &Connection, credentials: &Credentials) -> Result<Self, ControlError> {
        let (mut config, context) = KafkaContext::configure(connection, credentials)?;
        let client = config
            .set("allow.auto.create.topics", "false")
            .create_with_context(QuietContext(context))
            // The error may repeat a setting's value, which may be a key.
            .map_err(|_| ControlError::Invalid("its TLS or login settings are not valid".into()))?;
        Ok(Self { client })
    }

    /// The topics that the login may describe.
    pub fn list(&self) -> Result<Vec<String>, ControlError> {
        let metadata = self.client.client().fetch_metadata(None, TIMEOUT);
        let metadata = metadata.map_err(unavailable)?;
        let names = metadata.topics().iter().map(|it| it.name().to_owned());
        Ok(names.collect())
    }

    /// Unlike [`Self::list`], it tells a topic that is absent from one that is hidden.
    pub fn presence(&self, name: &str) -> Result<TopicPresence, ControlError> {
        let metadata = self.client.client().fetch_metadata(Some(name), TIMEOUT);
        let metadata = metadata.map_err(unavailable)?;
        let error = metadata.topics().first().map(|it| it.error());
        Ok(match error.map(|it| it.map(RDKafkaErrorCode::from)) {
            Some(Some(RDKafkaErrorCode::TopicAuthorizationFailed)) => TopicPresence::Hidden,
            Some(None | Some(RDKafkaErrorCode::LeaderNotAvailable)) => TopicPresence::Present,
            _ => TopicPresence::Absent,
        })
    }
}

fn unavailable(error: KafkaError) -> ControlError {
    ControlError::Unavailable(error.to_string())
}

/// The caller reports a failure once, where librdkafka would at every attempt to connect.
#[derive(Clone)]
struct QuietContext(KafkaContext);

impl ClientContext for QuietContext {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn log(&self, _: RDKafkaLogLevel, _: &str, message: &str) {
        tracing::debug!("librdkafka: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!("librdkafka: {error}: {reason}");
    }

    fn generate_oauth_token(
        &self,
        config: Option<&str>,
    ) -> Result<rdkafka::client::OAuthToken, Box<dyn Error>> {
        self.0.generate_oauth_token(config)
    }
}
