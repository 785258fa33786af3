use std::io;

use topicveil_api::CredentialsError;

use super::login::LoginError;
use crate::net::{FrameError, TlsError};
use crate::ports::PortError;
use crate::wire::WireError;

/// Why a connection was closed. No text here quotes a record.
#[derive(Debug, thiserror::Error)]
pub enum SessionError {
    #[error("a client's connection was closed: {0}")]
    Client(FrameError),
    /// While its request was on the way to the broker, which can now be sent nothing more.
    #[error("a client's connection was closed: {0}")]
    Interrupted(FrameError),
    #[error("a broker's connection was closed: {0}")]
    Broker(FrameError),
    #[error("a client sent a malformed request: {0}")]
    Request(WireError),
    #[error("a broker sent a malformed response: {0}")]
    Response(#[from] WireError),
    #[error("a broker sent a response out of turn")]
    UnexpectedResponse,
    #[error(
        "a client sent request {0} in version {1}, which the proxy cannot read and did not offer: \
         let the client negotiate versions, or upgrade Topicveil"
    )]
    Unsupported(i16, i16),
    #[error("cannot reach the broker {0}: {1}")]
    Unreachable(String, io::Error),
    #[error("the broker's address {0} is the proxy's own: listen on another port")]
    Loop(String),
    #[error("the KafkaConnection {0} has not been applied")]
    NoConnection(String),
    #[error(
        "the application dialled {0}, which is no known broker of the connection {1}, so it was \
         not sent the login: add the name that the application uses to the connection's bootstrap"
    )]
    UnknownBroker(std::net::SocketAddr, String),
    #[error("more than {0} connections are open: close some, or run another proxy")]
    TooMany(u32),
    #[error("cannot read the credentials: {0}")]
    Credentials(#[from] CredentialsError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Login(#[from] LoginError),
    #[error(transparent)]
    Port(#[from] PortError),
}

impl SessionError {
    pub(super) fn client(error: io::Error) -> Self {
        Self::Client(error.into())
    }

    pub(super) fn broker(error: io::Error) -> Self {
        Self::Broker(error.into())
    }

    /// A metric's label and, if only a change of configuration will help, the reason of a warning.
    pub fn classify(&self) -> (&'static str, Option<&'static str>) {
        match self {
            Self::Client(FrameError::Stalled) | Self::Broker(FrameError::Stalled) => {
                ("stalled", None)
            }
            Self::Client(FrameError::TooLarge(_)) | Self::Broker(FrameError::TooLarge(_)) => {
                ("too_large", Some("MessageTooLarge"))
            }
            Self::Tls(TlsError::Broker(..)) | Self::Broker(FrameError::Tls) => {
                ("broker_tls", Some("BrokerTlsFailed"))
            }
            Self::Tls(_) => ("client_tls", Some("ApplicationUsesTls")),
            Self::Client(_) | Self::Interrupted(_) | Self::Request(_) => ("client", None),
            Self::Broker(_) | Self::Response(_) | Self::UnexpectedResponse => ("broker", None),
            Self::Unsupported(..) => ("unsupported", Some("UnsupportedRequest")),
            Self::Unreachable(..) | Self::Loop(_) | Self::NoConnection(_) => ("unreachable", None),
            Self::UnknownBroker(..) => ("unknown_broker", Some("UnknownBroker")),
            Self::TooMany(_) => ("too_many", Some("TooManyConnections")),
            Self::Credentials(_) | Self::Login(_) => ("login", Some("LoginFailed")),
            Self::Port(_) => ("no_port", Some("NoFreePort")),
        }
    }
}
