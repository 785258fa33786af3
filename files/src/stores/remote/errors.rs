//! Says what a store's answer means. A request's URL and an answer's text may hold a signature or a
//! token, so only the status and the error's code are repeated.

use std::error::Error;
use std::io::{self, ErrorKind};

use hdfs_native::HdfsError;
use object_store::RetryError;
use object_store::client::HttpError;

use super::location::Kind;

pub(super) fn invalid(message: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, message.into())
}

pub(super) fn changed() -> io::Error {
    io::Error::new(
        ErrorKind::StaleNetworkFileHandle,
        "it changed meanwhile, and is left as it is: run this again",
    )
}

pub(super) fn taken() -> io::Error {
    io::Error::new(
        ErrorKind::AlreadyExists,
        "it exists already, and is left as it is: choose another name",
    )
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::S3 => "S3",
            Self::Gcs => "Cloud Storage",
            Self::Azure => "Azure",
            Self::Hdfs => "HDFS",
        }
    }

    fn credentials(self) -> &'static str {
        match self {
            Self::S3 => "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
            Self::Gcs => "GOOGLE_APPLICATION_CREDENTIALS",
            Self::Azure => "AZURE_STORAGE_CONNECTION_STRING, or AZURE_STORAGE_KEY",
            Self::Hdfs => "HADOOP_USER_NAME, or the ticket from kinit",
        }
    }

    fn address(self) -> &'static str {
        match self {
            Self::S3 => "AWS_REGION and AWS_ENDPOINT_URL",
            Self::Gcs => "STORAGE_EMULATOR_HOST",
            Self::Azure => "the account's name and endpoint",
            Self::Hdfs => "the NameNode's RPC address, as in hdfs://HOST:8020, or HADOOP_CONF_DIR",
        }
    }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&it| it.source())
}

fn cause<'a, T: Error + 'static>(error: &'a (dyn Error + 'static)) -> Option<&'a T> {
    causes(error).find_map(|it| it.downcast_ref())
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    before_path(&causes(error).last().unwrap_or(error).to_string()).into()
}

/// The first line, up to any path or URL in it.
fn before_path(text: &str) -> &str {
    let start = text.split(['\n', '/']).next().unwrap_or_default();
    let start = start.trim_end_matches([' ', ':', '"', '=']);
    start.trim_end_matches(", inode")
}

pub(super) fn explain(kind: Kind, error: &(dyn Error + 'static)) -> io::Error {
    if let Some(error) = cause::<HdfsError>(error) {
        return from_hdfs(error);
    }
    if let Some(failed) = cause::<RetryError>(error) {
        if let Some(status) = failed.status() {
            return from_status(kind, status.as_u16(), failed.body().unwrap_or_default());
        }
        if cause::<HttpError>(error).is_none() {
            return from_status(kind, 301, "");
        }
    }
    if cause::<HttpError>(error).is_some() {
        return unreachable(kind, &root_cause(error));
    }
    match error.downcast_ref() {
        Some(object_store::Error::Precondition { .. }) => changed(),
        Some(object_store::Error::InvalidPath { .. }) => invalid(
            "an object below it has `//`, `.`, `..` or a control character in its name: rename that one",
        ),
        _ => io::Error::other(format!("{} failed: {}", kind.name(), root_cause(error))),
    }
}

pub(super) fn misconfigured(kind: Kind, error: &object_store::Error) -> io::Error {
    let cause = error
        .source()
        .map_or(error.to_string(), |it| it.to_string());
    invalid(format!(
        "the settings for {} cannot be used ({cause}): check {}",
        kind.name(),
        kind.credentials()
    ))
}

pub(super) fn no_credentials(kind: Kind, error: &object_store::Error) -> io::Error {
    let cause = match cause::<RetryError>(error).and_then(RetryError::status) {
        Some(status) => format!("their issuer answered {status}"),
        None => root_cause(error),
    };
    io::Error::other(format!(
        "no credentials for {} were to be had ({cause}): set {}",
        kind.name(),
        kind.credentials()
    ))
}

fn unreachable(kind: Kind, cause: &str) -> io::Error {
    let (name, address) = (kind.name(), kind.address());
    io::Error::other(format!(
        "{name} cannot be reached ({cause}): check the network, and {address}"
    ))
}

pub(super) fn from_status(kind: Kind, status: u16, body: &str) -> io::Error {
    let code = (body.split_once("<Code>").or(body.split_once("\"reason\":")))
        .and_then(|(_, rest)| {
            let mut words = rest.split(|it: char| !it.is_ascii_alphanumeric() && it != '.');
            words.find(|it| !it.is_empty())
        })
        .unwrap_or_default();
    let (class, cure) = match (status, code) {
        (412, _) | (409, "ConditionalRequestConflict") => return changed(),
        (409, "BlobAlreadyExists") => return taken(),
        (_, "InvalidObjectState" | "BlobArchived") => {
            (ErrorKind::Other, "it is archived, so restore it".into())
        }
        (_, "SnapshotsPresent") => (ErrorKind::Other, "delete its snapshots first".into()),
        (_, "RequestTimeTooSkewed") => (ErrorKind::Other, "set this machine's clock".into()),
        (300..=308, _) | (_, "AuthorizationHeaderMalformed") => (
            ErrorKind::Other,
            format!("the bucket is elsewhere, so check {}", kind.address()),
        ),
        (401 | 403, _) | (_, "ExpiredToken" | "InvalidToken") => (
            ErrorKind::PermissionDenied,
            format!("check {}, and their rights here", kind.credentials()),
        ),
        (404, "NoSuchKey" | "NoSuchUpload" | "BlobNotFound") => {
            (ErrorKind::NotFound, "it is gone, so run this again".into())
        }
        (404, _) => (ErrorKind::NotFound, "check the name of the bucket".into()),
        (408 | 429 | 500 | 502.., _) => (ErrorKind::Other, "try again later".into()),
        _ => (ErrorKind::Other, "see the store's log".into()),
    };
    let answer = format!("{status} {code}");
    let message = format!("{} answered {}: {cure}", kind.name(), answer.trim_end());
    io::Error::new(class, message)
}

pub(super) fn from_hdfs(error: &HdfsError) -> io::Error {
    let denied = |cause: &str| {
        let cure = Kind::Hdfs.credentials();
        let message = format!("HDFS refused ({cause}): check {cure}");
        io::Error::new(ErrorKind::PermissionDenied, message)
    };
    match error {
        HdfsError::AlreadyExists(_) => taken(),
        HdfsError::FileNotFound(_) => changed(),
        HdfsError::IOError(_) | HdfsError::InvalidArgument(_) | HdfsError::UrlParseError(_) => {
            unreachable(Kind::Hdfs, &root_cause(error))
        }
        HdfsError::SASLError(_) | HdfsError::GSSAPIError(..) | HdfsError::NoSASLMechanism => {
            denied(&root_cause(error))
        }
        HdfsError::RPCError(class, trace) | HdfsError::FatalRPCError(class, trace) => {
            let message = before_path(trace);
            if class.ends_with("AccessControlException") {
                return denied(message);
            }
            let class = class.rsplit('.').next().unwrap_or(class);
            io::Error::other(format!(
                "HDFS answered {class} ({message}): see the NameNode's log"
            ))
        }
        _ => io::Error::other(format!("HDFS failed: {}", root_cause(error))),
    }
}
