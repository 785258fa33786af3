//! librdkafka clients that log in as a connection and its credentials say.

mod link;
mod relay;
mod wire;

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rdkafka::consumer::ConsumerContext;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, ClientContext};
use topicveil_api::{Connection, ControlError, Credentials, Event, Login, OAuthToken};
use topicveil_rules::split_address;

use relay::Relay;

const CLIENT_ID: &str = "topicveil";
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(10);

/// The settings for what librdkafka does by itself. [`KafkaContext::configure`] serves every login.
pub fn kafka_config(connection: &Connection, credentials: &Credentials) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", connection.bootstrap.join(","));
    config.set("client.id", CLIENT_ID);
    let protocol = match (&credentials.login, &connection.tls) {
        (None, None) => "PLAINTEXT",
        (None, Some(_)) => "SSL",
        (Some(_), None) => "SASL_PLAINTEXT",
        (Some(_), Some(_)) => "SASL_SSL",
    };
    config.set("security.protocol", protocol);
    if let Some(tls) = &connection.tls {
        match &tls.ca {
            Some(pem) => config.set("ssl.ca.pem", pem),
            None => config.set("ssl.ca.location", "probe"),
        };
        if let Some(identity) = &credentials.identity {
            config.set("ssl.certificate.pem", &identity.certificate);
            config.set("ssl.key.pem", identity.key.expose());
        }
    }
    if let Some(login) = &credentials.login {
        config.set("sasl.mechanism", login.mechanism());
        if let Login::Plain { username, password }
        | Login::Scram {
            username, password, ..
        } = login
        {
            config
                .set("sasl.username", username)
                .set("sasl.password", password.expose());
        }
    }
    config
}

/// Gives librdkafka fresh OAuth tokens, or keeps the relay that logs in for it.
#[derive(Clone, Default)]
pub struct KafkaContext {
    login: Option<Login>,
    /// Some broker's name.
    host: String,
    relay: Option<Arc<Relay>>,
}

impl KafkaContext {
    /// To go with [`kafka_config`].
    pub fn new(credentials: &Credentials) -> Self {
        Self {
            login: credentials.login.clone(),
            ..Self::default()
        }
    }

    /// The settings and the context from which to create a client. A producer must ask for acks.
    pub fn configure(
        connection: &Connection,
        credentials: &Credentials,
    ) -> Result<(ClientConfig, Self), ControlError> {
        let mut context = Self::new(credentials);
        let first = connection.bootstrap.iter().find_map(|it| split_address(it));
        context.host = first.map(|(host, _)| host.into()).unwrap_or_default();
        let needs_relay = |login: &&Login| {
            matches!(login, Login::Kerberos(_)) || !credentials.extensions.is_empty()
        };
        let Some(login) = credentials.login.as_ref().filter(needs_relay) else {
            return Ok((kafka_config(connection, credentials), context));
        };
        let relay = Relay::start(connection, credentials, login)?;
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &relay.bootstrap)
            .set("client.id", CLIENT_ID)
            .set("security.protocol", "SASL_PLAINTEXT")
            .set("sasl.mechanism", "PLAIN")
            .set("sasl.username", CLIENT_ID)
            .set("sasl.password", relay.password());
        context.relay = Some(Arc::new(relay));
        Ok((config, context))
    }
}

impl fmt::Debug for KafkaContext {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("KafkaContext")
            .finish_non_exhaustive()
    }
}

impl ClientContext for KafkaContext {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn error(&self, error: rdkafka::error::KafkaError, reason: &str) {
        // librdkafka reports the end of a partition as an error.
        if error.rdkafka_error_code() != Some(rdkafka::error::RDKafkaErrorCode::PartitionEOF) {
            tracing::error!("librdkafka: {error}: {reason}");
        }
        if let Some(problem) = self.relay.as_deref().and_then(Relay::take_problem) {
            tracing::error!("{problem}");
        }
    }

    fn generate_oauth_token(
        &self,
        _: Option<&str>,
    ) -> Result<rdkafka::client::OAuthToken, Box<dyn Error>> {
        let login = self.login.as_ref().ok_or("the credentials hold no login")?;
        let token = token_blocking(login, &self.host)?;
        let expires = (SystemTime::now() + token.lifetime).duration_since(UNIX_EPOCH)?;
        Ok(rdkafka::client::OAuthToken {
            token: token.value.expose().into(),
            principal_name: "topicveil".into(),
            lifetime_ms: expires.as_millis().try_into()?,
        })
    }
}

impl ConsumerContext for KafkaContext {}

/// librdkafka calls back on whichever thread polls it, and an async one must not start a runtime.
fn token_blocking(login: &Login, host: &str) -> Result<OAuthToken, Box<dyn Error>> {
    let request = || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        std::io::Result::Ok(runtime.block_on(login.token(host)))
    };
    let joined = std::thread::scope(|scope| scope.spawn(request).join());
    Ok(joined.map_err(|_| "fetching an OAuth token failed")???)
}

/// Writes events to Kafka, keyed by the topic that they are about.
#[derive(Clone)]
pub struct KafkaPublisher {
    producer: FutureProducer<KafkaContext>,
}

impl KafkaPublisher {
    pub fn new(connection: &Connection, credentials: &Credentials) -> Result<Self, ControlError> {
        let (mut config, context) = KafkaContext::configure(connection, credentials)?;
        let producer = config
            .set("acks", "all")
            .set(
                "message.timeout.ms",
                DELIVERY_TIMEOUT.as_millis().to_string(),
            )
            .set("queue.buffering.max.kbytes", "16384")
            .create_with_context(context)
            .map_err(|error| {
                // This kind of error repeats the value, which may be a key.
                let cause = match error {
                    rdkafka::error::KafkaError::ClientConfig(_, _, name, _) => {
                        format!("{name} is not valid")
                    }
                    other => other.to_string(),
                };
                ControlError::Invalid(format!("connection {}: {cause}", connection.name))
            })?;
        Ok(Self { producer })
    }

    /// Returns once every event is acknowledged. After an error some may have been written.
    pub async fn publish(&self, topic: &str, events: &[impl Event]) -> Result<(), ControlError> {
        let deliveries = events.iter().map(|event| async move {
            let json = event.to_json();
            let record = FutureRecord::to(topic).key(event.about()).payload(&json);
            self.producer.send(record, DELIVERY_TIMEOUT).await.map_err(|(error, _)| {
                ControlError::Unavailable(format!("cannot publish events to {topic}: {error}; check that it exists and may be written"))
            })
        });
        futures::future::try_join_all(deliveries).await.map(drop)
    }
}
