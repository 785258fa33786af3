use rdkafka::error::KafkaError;
use topicveil_api::{ControlError, CredentialsError};

#[derive(Debug, thiserror::Error)]
pub enum MonitorError {
    #[error(transparent)]
    Credentials(#[from] CredentialsError),

    #[error("cannot make a Kafka client: {0}")]
    Client(String),

    #[error("cannot make a publisher for events: {0}")]
    Publisher(ControlError),

    #[error("the Kafka consumer failed: {0}")]
    Consumer(KafkaError),

    #[error("cannot start a thread: {0}")]
    Thread(std::io::Error),

    #[error("the monitor stopped on an internal error; it resumes from its last commit")]
    Crashed,
}

impl MonitorError {
    pub(crate) fn client(error: KafkaError) -> Self {
        Self::Client(match error {
            // This kind repeats the value, which may be a key.
            KafkaError::ClientConfig(_, _, name, _) => format!("{name} is not valid"),
            other => other.to_string(),
        })
    }
}
