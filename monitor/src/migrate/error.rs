use std::path::PathBuf;

use kafka_protocol::ResponseError;
use topicveil_runtime::Lack;
use topicveil_sidecar::client::{BatchError, ConnectionError};

/// No text here quotes a record.
#[derive(Debug, thiserror::Error)]
pub enum MigrateError {
    #[error("{0}; check the address, TLS and the credentials")]
    Connection(#[from] ConnectionError),

    #[error("cannot {doing}: {}", explain(*.error, .message))]
    Broker {
        doing: String,
        error: ResponseError,
        message: String,
    },

    #[error("cannot speak to the broker: {0}")]
    Protocol(String),

    #[error(
        "the brokers lack Kafka's request {0}, in a version that Topicveil can use: upgrade them"
    )]
    Unsupported(String),

    #[error("cannot read {topic}, partition {partition}, at offset {offset}: {cause}")]
    Batch {
        topic: String,
        partition: i32,
        offset: i64,
        cause: BatchError,
    },

    #[error("cannot encode a batch: {0}")]
    Encoding(BatchError),

    #[error("cannot apply the rules: {0}")]
    Lookup(Box<Lack>),

    #[error("the topic {0} does not exist, or this login may not describe it")]
    NoTopic(String),

    /// Before this run has written anything.
    #[error("refused, before changing anything:\n  {}", .0.join("\n  "))]
    Refused(Vec<String>),

    /// Something changed under a migration that is under way.
    #[error("stopped: {0}")]
    Stopped(String),

    #[error(
        "stopped: something else has appended to {topic}, partition {partition}, at offset {offset}"
    )]
    ForeignAppend {
        topic: String,
        partition: i32,
        offset: i64,
    },

    #[error(
        "stopped: another migration of {0} is running. Let it finish, or end it and run this again"
    )]
    Concurrent(String),

    #[error("the journal {topic} cannot be used: {problem}")]
    Journal { topic: String, problem: String },

    #[error("cannot write the map of offsets to {}: {cause}", .path.display())]
    MapFile {
        path: PathBuf,
        cause: std::io::Error,
    },

    #[error(
        "{cause}\nThe migration of {topic} is unfinished, and no original has been deleted. Keep its clients \
         stopped, as readers would see some records twice, and run the same command again to finish it"
    )]
    Unfinished { topic: String, cause: Box<Self> },

    #[error(
        "{0}\nThat migration is finished, but looking for what was written since then failed: {1}"
    )]
    AfterFinishing(String, Box<Self>),
}

impl MigrateError {
    pub(super) fn refused(reason: impl Into<String>) -> Self {
        Self::Refused(vec![reason.into()])
    }

    pub(super) fn code(&self) -> Option<ResponseError> {
        match self {
            Self::Broker { error, .. } => Some(*error),
            _ => None,
        }
    }

    pub(super) fn is_transient(&self) -> bool {
        match self {
            Self::Connection(error) => error.is_transient(),
            _ => self.code().is_some_and(|it| it.is_retriable()),
        }
    }
}

fn explain(error: ResponseError, message: &str) -> String {
    use ResponseError::*;
    let cure = match error {
        TopicAuthorizationFailed | GroupAuthorizationFailed | ClusterAuthorizationFailed => {
            "; this login lacks the ACL for that"
        }
        MessageTooLarge => "; raise the topic's max.message.bytes",
        UnknownMemberId | NonEmptyGroup => "; the group has members: stop them",
        _ => "",
    };
    match message {
        "" => format!("{error}{cure}"),
        _ => format!("{error} ({message}){cure}"),
    }
}
