//! An answer other than success.

use hyper::StatusCode;
use serde::{Deserialize, Serialize};
use topicveil_api::ControlError;
use topicveil_files::{FileError, FileSetError};
use topicveil_monitor::migrate::MigrateError;

/// An ending, with every character escaped, then stays within 4,096 bytes.
const MAX_MESSAGE_BYTES: usize = 650;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    Invalid,
    Unauthenticated,
    Forbidden,
    NotFound,
    TooSlow,
    Changed,
    Expired,
    TooLarge,
    Unreadable,
    Blocked,
    Busy,
    Unavailable,
    #[serde(other)]
    Internal,
}

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub code: Code,
    pub message: String,
}

impl Code {
    pub(crate) fn because(self, cause: impl ToString) -> Failure {
        let mut message = cause.to_string();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Failure {
            code: self,
            message,
        }
    }

    pub(crate) fn status(self) -> StatusCode {
        match self {
            Self::Invalid => StatusCode::BAD_REQUEST,
            Self::Unauthenticated => StatusCode::UNAUTHORIZED,
            Self::Forbidden => StatusCode::FORBIDDEN,
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::TooSlow => StatusCode::REQUEST_TIMEOUT,
            Self::Changed => StatusCode::CONFLICT,
            Self::Expired => StatusCode::GONE,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Unreadable | Self::Blocked => StatusCode::UNPROCESSABLE_ENTITY,
            Self::Busy => StatusCode::TOO_MANY_REQUESTS,
            Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Self::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }
}

impl From<ControlError> for Failure {
    fn from(error: ControlError) -> Self {
        match error {
            ControlError::Refused(reason) => Code::Forbidden.because(reason),
            ControlError::Unavailable(reason) => Code::Unavailable.because(reason),
            // It is the service's own settings that are wrong.
            ControlError::Invalid(reason) => Code::Internal.because(reason),
        }
    }
}

/// A store's own errors spell out paths, whose `name=value` folders a rule may hide from this reader.
fn without_partition_values(error: impl ToString) -> String {
    let text = error.to_string();
    let mut parts = text.rsplit('/');
    let last = parts.next().map(String::from);
    let hide = |part: &str| match part.find('=').or(part.find("%3D")) {
        Some(at) => format!("{}=…", &part[..at]),
        None => part.into(),
    };
    let mut parts: Vec<_> = last.into_iter().chain(parts.map(hide)).collect();
    parts.reverse();
    parts.join("/")
}

impl From<FileError> for Failure {
    fn from(error: FileError) -> Self {
        let code = match &error {
            FileError::Changed { .. } => {
                let cure = "a file has changed or gone since the read was opened: open it again";
                return Code::Changed.because(cure);
            }
            FileError::Read { .. } | FileError::Write(_) => Code::Unavailable,
            FileError::Lookup { cause, .. } => Failure::from(cause.clone()).code,
            _ => Code::Unreadable,
        };
        code.because(without_partition_values(error))
    }
}

impl From<FileSetError> for Failure {
    fn from(error: FileSetError) -> Self {
        match error {
            FileSetError::File(error) => error.into(),
            FileSetError::Io { .. } => Code::Unavailable.because(without_partition_values(error)),
            _ => Code::Unreadable.because(without_partition_values(error)),
        }
    }
}

impl From<MigrateError> for Failure {
    fn from(error: MigrateError) -> Self {
        match error {
            MigrateError::NoTopic(_) => Code::NotFound,
            MigrateError::Batch { .. } => Code::Unreadable,
            _ => Code::Unavailable,
        }
        .because(error)
    }
}

/// Runs work that blocks. A decoder's panic costs only its request.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let crashed = |_| {
        Code::Unreadable.because("the data is damaged in a way that its decoder did not foresee")
    };
    tokio::task::spawn_blocking(work).await.map_err(crashed)?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_partition_value_reaches_a_message() {
        assert_eq!(
            without_partition_values("GET s3://b/email=ann%40x/day%3D1/a.csv: status=403"),
            "GET s3://b/email=…/day=…/a.csv: status=403"
        );
    }
}
