//! One connection through the relay. It carries one request at a time, which is how a broker
//! takes them, so a request that gets no answer (`acks=0`) must not be sent.

use std::io;
use std::time::Duration;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};
use topicveil_api::frames::{self, Stream, write};
use topicveil_api::{ControlError, connect_tls};

use super::relay::{Address, HOST, Shared};
use super::wire::{self, Head};

/// Below librdkafka's 30 s, so that the reason is known before it gives up.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);
/// For each message before the password, so that a stranger cannot idle in our place.
const PASSWORD_TIMEOUT: Duration = Duration::from_secs(10);
/// librdkafka tries again at once, and logs each try.
const REFUSAL_DELAY: Duration = Duration::from_secs(1);
/// Above the 300 s that joining a group may take.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(330);
const MAX_LOGIN_BYTES: usize = 64 << 10;
/// librdkafka's own limit on a response.
const MAX_MESSAGE_BYTES: usize = 100_000_000;
const COPY_BYTES: usize = 64 << 10;

struct Link<'a> {
    shared: &'a Shared,
    host: &'a str,
    client: &'a mut TcpStream,
    broker: Box<dyn Stream>,
    log_in_at: Option<Instant>,
}

pub(super) async fn serve(
    shared: &Shared,
    client: &mut TcpStream,
    address: &Address,
) -> io::Result<()> {
    client.set_nodelay(true)?;
    let mut link = Link {
        shared,
        host: &address.0,
        client,
        broker: timeout(CONNECT_TIMEOUT, connect(shared, address)).await??,
        log_in_at: None,
    };
    if !timeout(LOGIN_TIMEOUT, link.admit()).await?? {
        return Ok(());
    }
    while link.has_request().await {
        timeout(ANSWER_TIMEOUT, link.forward()).await??;
    }
    Ok(())
}

async fn connect(shared: &Shared, (host, port): &Address) -> io::Result<Box<dyn Stream>> {
    let stream = TcpStream::connect((host.as_str(), *port)).await?;
    stream.set_nodelay(true)?;
    Ok(match &shared.tls {
        Some(config) => Box::new(connect_tls(stream, host, config.clone()).await?),
        None => Box::new(stream),
    })
}

impl Link<'_> {
    /// Whether the client knew the password, and the broker took our login.
    async fn admit(&mut self) -> io::Result<bool> {
        loop {
            let request = timeout(PASSWORD_TIMEOUT, read(self.client, MAX_LOGIN_BYTES)).await??;
            let head = Head::parse(&request).ok_or_else(malformed)?;
            let response = match head.key {
                wire::API_VERSIONS => {
                    let response = self.call(&request, MAX_LOGIN_BYTES).await?;
                    wire::narrow_versions(head, &response).ok_or_else(malformed)?
                }
                wire::SASL_HANDSHAKE => wire::handshake_acceptance(head),
                wire::SASL_AUTHENTICATE if self.has_password(&request) => {
                    let refusal = self.log_in().await.err().map(|it| it.to_string());
                    if refusal.is_some() {
                        sleep(REFUSAL_DELAY).await;
                    }
                    let response = wire::authenticate_response(head, refusal.as_deref());
                    write(self.client, &response).await?;
                    return Ok(refusal.is_none());
                }
                _ => return Ok(false),
            };
            write(self.client, &response).await?;
        }
    }

    fn has_password(&self, request: &[u8]) -> bool {
        let token = wire::token_in_request(request).unwrap_or_default();
        let given = token.rsplit(|byte| *byte == 0).next().unwrap_or_default();
        verify_slices_are_equal(given, self.shared.password.expose().as_bytes()).is_ok()
    }

    /// False once either side has hung up.
    async fn has_request(&mut self) -> bool {
        let mut first = [0];
        tokio::select! {
            peeked = self.client.peek(&mut first) => matches!(peeked, Ok(1)),
            _ = self.broker.read_u8() => false,
        }
    }

    async fn forward(&mut self) -> io::Result<()> {
        let request = read(self.client, MAX_MESSAGE_BYTES).await?;
        let head = Head::parse(&request).ok_or_else(malformed)?;
        if self.log_in_at.is_some_and(|due| due <= Instant::now()) {
            self.log_in().await?;
        }
        if let wire::METADATA | wire::FIND_COORDINATOR = head.key {
            let response = self.call(&request, MAX_MESSAGE_BYTES).await?;
            let mut failure = malformed();
            let response = wire::replace_addresses(head, &response, HOST, |host, port| {
                let opened = self.shared.local_port(host, port);
                opened.map_err(|error| failure = error).ok()
            });
            return write(self.client, &response.ok_or(failure)?).await;
        }
        write(&mut self.broker, &request).await?;
        let length = self.broker.read_u32().await.map_err(hung_up)?;
        self.client.write_u32(length).await?;
        let response = (&mut self.broker).take(length.into());
        let mut response = BufReader::with_capacity(COPY_BYTES.min(length as usize), response);
        match tokio::io::copy_buf(&mut response, self.client).await? {
            copied if copied == u64::from(length) => Ok(()),
            _ => Err(hung_up(io::ErrorKind::UnexpectedEof.into())),
        }
    }

    async fn log_in(&mut self) -> io::Result<()> {
        let (shared, host, began) = (self.shared, self.host, Instant::now());
        let mechanism = shared.login.mechanism();
        let failed = |error| io::Error::other(format!("cannot log in with {mechanism}: {error}"));
        let refused = |reason: &str| {
            io::Error::other(format!(
                "{host} refused the login in the credentials: {reason}"
            ))
        };
        let begun = shared
            .authenticator
            .begin(&shared.login, &shared.extensions, host);
        let (mut message, mut conversation) = begun.await.map_err(failed)?;

        let request = wire::handshake_request(mechanism);
        let response = self.call(&request, MAX_LOGIN_BYTES).await?;
        if let Err(offered) = wire::handshake_outcome(&response).ok_or_else(malformed)? {
            return Err(refused(&format!("it offers only [{}]", offered.join(", "))));
        }
        loop {
            let request = wire::authenticate_request(&message);
            let response = self.call(&request, MAX_LOGIN_BYTES).await?;
            let outcome = wire::authenticate_outcome(&response).ok_or_else(malformed)?;
            if outcome.is_err() {
                shared.authenticator.note_refusal(host);
            }
            let (challenge, lifetime_ms) = outcome.map_err(refused)?;
            message = match conversation.answer(challenge) {
                Ok(Some(next)) => next,
                Ok(None) => {
                    let lifetime = u64::try_from(lifetime_ms).ok().filter(|ms| *ms > 0);
                    let due = lifetime.map(|ms| Duration::from_millis(ms) / 4 * 3);
                    self.log_in_at = due.and_then(|due| began.checked_add(due));
                    return Ok(());
                }
                Err(ControlError::Refused(reason)) => return Err(refused(&reason)),
                Err(error) => return Err(failed(error)),
            };
        }
    }

    async fn call(&mut self, request: &[u8], limit: usize) -> io::Result<Vec<u8>> {
        write(&mut self.broker, request).await?;
        read(&mut self.broker, limit).await.map_err(hung_up)
    }
}

async fn read(stream: &mut impl Stream, limit: usize) -> io::Result<Vec<u8>> {
    let too_long = "a message is too long, or is not Kafka's: check whether the port wants TLS";
    frames::read(stream, limit, too_long).await
}

fn malformed() -> io::Error {
    io::Error::other("a message is malformed")
}

fn hung_up(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("it hung up"),
        _ => error,
    }
}
