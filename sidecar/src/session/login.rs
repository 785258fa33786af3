//! SASL: the client's own login passes through, or the proxy logs in with its credentials.

use std::time::Duration;

use topicveil_api::ControlError;

use super::upstream::Upstream;
use super::{Handling, Pending, SessionError};
use crate::cluster::BrokerAuth;
use crate::wire::api::{self, Head};
use crate::wire::code;
use crate::wire::sasl::{self, Challenge, Handshake};

#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    #[error("the broker does not take {0} on this port; it offers [{1}]")]
    Mechanism(&'static str, String),
    #[error("the broker refused the login in the credentials: {0}")]
    Refused(String),
    #[error("cannot log in with {0}: {1}")]
    Failed(&'static str, ControlError),
    #[error(
        "the application logs in with SASL, and so does the proxy: set the application's \
         security.protocol to PLAINTEXT, or take the login out of the credentials"
    )]
    Twice,
    #[error(
        "the application logs in with {0}, which is bound to the broker's host name and cannot \
         pass a proxy: set its security.protocol to PLAINTEXT, and give the proxy credentials with \
         that `mechanism`"
    )]
    HostBound(&'static str),
}

/// A connection on which the steps of a login can be taken.
pub trait Exchange {
    async fn answer(&mut self, head: Head, request: &[u8]) -> Result<Vec<u8>, SessionError>;
}

impl Exchange for Upstream<'_> {
    async fn answer(&mut self, head: Head, request: &[u8]) -> Result<Vec<u8>, SessionError> {
        Ok(self.exchange(head, &[request]).await?.bytes)
    }
}

/// Logs in to the broker named `host`, or does so again. Returns how long the login lasts, unless
/// that is for ever.
pub async fn log_in(
    auth: &BrokerAuth,
    host: &str,
    upstream: &mut impl Exchange,
) -> Result<Option<Duration>, SessionError> {
    let credentials = auth.credentials()?;
    let Some(login) = &credentials.login else {
        return Ok(None);
    };
    let failed = |error| LoginError::Failed(login.mechanism(), error);
    let begun = auth
        .authenticator
        .begin(login, &credentials.extensions, host);
    let (mut message, mut conversation) = begun.await.map_err(failed)?;
    handshake(upstream, login.mechanism()).await?;
    loop {
        let challenge = authenticate(upstream, &message).await?;
        if challenge.error != code::NONE {
            auth.authenticator.note_refusal(host);
            return Err(LoginError::Refused(challenge.message).into());
        }
        message = match conversation.answer(&challenge.token) {
            Ok(Some(next)) => next,
            Ok(None) => {
                let lifetime = u64::try_from(challenge.lifetime_ms).ok();
                return Ok(lifetime.filter(|ms| *ms > 0).map(Duration::from_millis));
            }
            Err(ControlError::Refused(reason)) => return Err(LoginError::Refused(reason).into()),
            Err(error) => return Err(failed(error).into()),
        };
    }
}

async fn handshake(
    upstream: &mut impl Exchange,
    mechanism: &'static str,
) -> Result<(), SessionError> {
    let head = Head::internal(api::SASL_HANDSHAKE, 1);
    let response = upstream
        .answer(head, &sasl::handshake_request(head, mechanism))
        .await?;
    match Handshake::parse(head, &response)? {
        Handshake {
            error: code::NONE, ..
        } => Ok(()),
        Handshake { offered, .. } => {
            Err(LoginError::Mechanism(mechanism, offered.join(", ")).into())
        }
    }
}

async fn authenticate(
    upstream: &mut impl Exchange,
    token: &[u8],
) -> Result<Challenge, SessionError> {
    let head = Head::internal(api::SASL_AUTHENTICATE, 1);
    let request = sasl::authenticate_request(head, token);
    let response = upstream.answer(head, &request).await?;
    Ok(Challenge::parse(head, &response)?)
}

/// Forwards a client's SaslHandshake. Returns how many of its next frames are bare tokens.
pub async fn pass_handshake(
    upstream: &mut Upstream<'_>,
    head: Head,
    request: &[u8],
) -> Result<u8, SessionError> {
    let mechanism = sasl::requested_mechanism(head, request).map_err(SessionError::Request)?;
    let host_bound = ["GSSAPI", "AWS_MSK_IAM"]
        .into_iter()
        .find(|name| *name == mechanism);
    let problem = upstream.logs_in.then_some(LoginError::Twice);
    let problem = problem.or(host_bound.map(LoginError::HostBound));
    let tokens = match (problem, head.version, mechanism) {
        (None, 1.., _) => {
            upstream
                .send(&[request], Some(Pending::Response(head, Handling::Relay)))
                .await?;
            return Ok(0);
        }
        (None, _, "PLAIN" | "OAUTHBEARER") => 1,
        (None, _, "SCRAM-SHA-256" | "SCRAM-SHA-512") => 2,
        // With another mechanism there is no telling where tokens end and requests begin.
        (problem, ..) => {
            if let Some(problem) = problem {
                upstream.session.server.failed(&problem.into());
            }
            upstream
                .enqueue(Pending::Local(sasl::handshake_refusal(head)))
                .await?;
            return Ok(0);
        }
    };
    // Frames may pass unread only if the broker, too, will take them for tokens.
    let response = upstream.call(head, &[request]).await?.bytes;
    let is_accepted = Handshake::parse(head, &response)?.error == code::NONE;
    upstream.enqueue(Pending::Local(response)).await?;
    Ok(if is_accepted { tokens } else { 0 })
}
