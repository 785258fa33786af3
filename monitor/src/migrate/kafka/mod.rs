//! A blocking Kafka client, with one request under way at a time.

mod groups;
mod log;
mod topics;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use tokio::runtime::Handle;
use topicveil_api::Connection;
use topicveil_rules::split_address;
use topicveil_sidecar::client::{BrokerConnection, Dialer};

pub use groups::{Group, Position};
pub use log::{Edge, Fetched};
pub use topics::Topic;

use super::{MigrateError, Result};

/// Long enough for a new leader or coordinator to take over.
const RETRY_PERIOD: Duration = Duration::from_secs(90);
/// A wrong address or login should not take as long to show.
const FIRST_RETRY_PERIOD: Duration = Duration::from_secs(3);
/// What a broker may take over one request.
const TIMEOUT_MS: i32 = 30_000;

type Address = (String, u16);

pub struct Client {
    runtime: Handle,
    dialer: Dialer,
    retry_period: Duration,
    bootstrap: Vec<Address>,
    links: RefCell<HashMap<Address, Link>>,
    brokers: RefCell<BTreeMap<i32, Address>>,
    /// Each topic's, by partition. Forgotten after any error.
    leaders: RefCell<HashMap<String, Vec<i32>>>,
}

struct Link {
    connection: BrokerConnection,
    versions: HashMap<i16, (i16, i16)>,
}

impl Client {
    pub fn connect(
        connection: &Connection,
        credentials: Option<PathBuf>,
        runtime: Handle,
    ) -> Result<Self> {
        let addresses = connection.bootstrap.iter().flat_map(|it| split_address(it));
        let client = Self {
            runtime,
            retry_period: RETRY_PERIOD,
            dialer: Dialer::new(connection.tls.clone(), credentials),
            bootstrap: addresses.map(|(host, port)| (host.into(), port)).collect(),
            links: RefCell::default(),
            brokers: RefCell::default(),
            leaders: RefCell::default(),
        };
        client.retry_for(FIRST_RETRY_PERIOD, || client.broker_ids())?;
        Ok(client)
    }

    pub fn retrying_for(self, retry_period: Duration) -> Self {
        Self {
            retry_period,
            ..self
        }
    }

    fn retry<T>(&self, attempt: impl FnMut() -> Result<T>) -> Result<T> {
        self.retry_for(self.retry_period, attempt)
    }

    fn retry_for<T>(&self, period: Duration, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let (began, mut pause) = (Instant::now(), Duration::from_millis(20));
        loop {
            match attempt() {
                Err(error) if error.is_transient() && began.elapsed() < period => {
                    self.leaders.borrow_mut().clear();
                    std::thread::sleep(pause);
                    pause = (pause * 2).min(Duration::from_secs(1));
                }
                outcome => return outcome,
            }
        }
    }

    /// `newest` is the last version in which the request means what the caller expects.
    fn ask<R: Request>(&self, broker: i32, newest: i16, request: &R) -> Result<R::Response> {
        let address = self.brokers.borrow().get(&broker).cloned();
        let gone = || {
            failure(
                format!("reach broker {broker}"),
                ResponseError::LeaderNotAvailable,
            )
        };
        self.ask_at(&address.ok_or_else(gone)?, newest, request)
    }

    fn ask_any<R: Request>(&self, newest: i16, request: &R) -> Result<R::Response> {
        let mut addresses: Vec<_> = self.brokers.borrow().values().cloned().collect();
        addresses.extend(self.bootstrap.iter().cloned());
        addresses.sort_by_key(|it| !self.links.borrow().contains_key(it));
        let mut outcome = Err(MigrateError::refused("name the brokers with --bootstrap"));
        for address in &addresses {
            outcome = self.ask_at(address, newest, request);
            if !matches!(outcome, Err(MigrateError::Connection(_))) {
                break;
            }
        }
        outcome
    }

    fn ask_at<R: Request>(
        &self,
        address: &Address,
        newest: i16,
        request: &R,
    ) -> Result<R::Response> {
        let held = self.links.borrow_mut().remove(address);
        let mut link = held.map_or_else(|| self.open(address), Ok)?;
        let version = link.versions.get(&R::KEY).and_then(|&(oldest, latest)| {
            let version = latest.min(newest).min(R::VERSIONS.max);
            (version >= oldest.max(R::VERSIONS.min)).then_some(version)
        });
        let response = match version {
            Some(version) => Ok(self.exchange(&mut link.connection, version, request)?),
            None => Err(MigrateError::Unsupported(
                ApiKey::try_from(R::KEY).map_or(R::KEY.to_string(), |it| format!("{it:?}")),
            )),
        };
        self.links.borrow_mut().insert(address.clone(), link);
        response
    }

    fn open(&self, (host, port): &Address) -> Result<Link> {
        let mut connection = self.runtime.block_on(self.dialer.connect(host, *port))?;
        let offered = self.exchange(&mut connection, 0, &ApiVersionsRequest::default())?;
        let versions = offered.api_keys.iter();
        let versions = versions.map(|it| (it.api_key, (it.min_version, it.max_version)));
        Ok(Link {
            connection,
            versions: versions.collect(),
        })
    }

    fn exchange<R: Request>(
        &self,
        connection: &mut BrokerConnection,
        version: i16,
        request: &R,
    ) -> Result<R::Response> {
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_client_id(Some("topicveil".into()));
        let mut bytes = Vec::new();
        (header.encode(&mut bytes, R::header_version(version)))
            .and_then(|()| request.encode(&mut bytes, version))
            .map_err(|error| MigrateError::Protocol(error.to_string()))?;
        let mut response = Bytes::from(self.runtime.block_on(connection.call(&bytes))?);
        ResponseHeader::decode(&mut response, R::Response::header_version(version))
            .and_then(|_| R::Response::decode(&mut response, version))
            .map_err(|error| MigrateError::Protocol(error.to_string()))
    }
}

fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.into()).into()
}

fn failure(doing: String, error: ResponseError) -> MigrateError {
    MigrateError::Broker {
        doing,
        error,
        message: String::new(),
    }
}

fn check(code: i16, doing: &str) -> Result<()> {
    check_with(code, &None, doing)
}

fn check_with(code: i16, message: &Option<StrBytes>, doing: &str) -> Result<()> {
    ResponseError::try_from_code(code).map_or(Ok(()), |error| {
        Err(MigrateError::Broker {
            doing: doing.into(),
            error,
            message: message.as_deref().unwrap_or_default().into(),
        })
    })
}

/// A broker leaves out the entry that was asked for when it throttles a client.
fn only<T>(entries: impl IntoIterator<Item = T>, doing: &str) -> Result<T> {
    let missing = || failure(doing.into(), ResponseError::RequestTimedOut);
    entries.into_iter().next().ok_or_else(missing)
}
