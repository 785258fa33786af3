//! What requests share, and the life of the process.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use topicveil_api::{ControlError, Workload};
use topicveil_telemetry::bindable;

use crate::https::{self, Certificate};
use crate::reloaded::Reloaded;
use crate::seal::{Sealer, random};
use crate::sessions::Sessions;
use crate::sources::Sources;
use crate::{Callers, Code, Failure, lock, metrics};

/// For streams to say why they end, once the time to drain is up.
const LAST_WORDS: Duration = Duration::from_secs(1);

pub struct Options {
    pub listen: SocketAddr,
    pub sources: PathBuf,
    /// A folder with `tls.crt` and `tls.key`. Without it, only loopback is served.
    pub certificate: Option<PathBuf>,
    /// Without it, only this process knows its splits.
    pub split_secret: Option<PathBuf>,
    pub split_lifetime: Duration,
    /// The login with which topics are read, laid out as a mounted Secret.
    pub kafka_credentials: Option<PathBuf>,
    pub max_streams: usize,
    pub max_write_size: u64,
    /// How long a client may take or send nothing in the middle of a body.
    pub client_timeout: Duration,
    pub drain_timeout: Duration,
}

enum Secret {
    Shared(Reloaded<Sealer>),
    Own(Arc<Sealer>),
}

pub(crate) struct Service {
    pub options: Options,
    pub callers: Arc<dyn Callers>,
    pub sources: Reloaded<Sources>,
    pub sessions: Sessions,
    /// True once the time to drain is up.
    pub stopping: watch::Sender<bool>,
    secret: Secret,
    /// How many each caller has.
    streams: Mutex<HashMap<String, usize>>,
}

/// A place among the streams, until it is dropped.
pub(crate) struct Permit(Arc<Service>, String);

impl Drop for Permit {
    fn drop(&mut self) {
        let mut streams = lock(&self.0.streams);
        streams.entry(self.1.clone()).and_modify(|it| *it -= 1);
        streams.retain(|_, count| *count > 0);
        metrics::STREAMS.dec();
    }
}

impl Service {
    pub fn sealer(&self) -> Result<Arc<Sealer>, Failure> {
        match &self.secret {
            Secret::Shared(file) => Ok(file.get()?),
            Secret::Own(sealer) => Ok(sealer.clone()),
        }
    }

    /// One caller cannot take the last quarter.
    pub fn permit(self: &Arc<Self>, caller: &Workload) -> Result<Permit, Failure> {
        let (mut streams, caller) = (lock(&self.streams), caller.to_string());
        let limit = self.options.max_streams;
        let share = limit - limit / 4;
        if streams.values().sum::<usize>() >= limit || streams.get(&caller) >= Some(&share) {
            return Err(Code::Busy.because(format!(
                "a replica serves {limit} streams at once, and {share} for one caller: try again, or raise --max-streams"
            )));
        }
        *streams.entry(caller.clone()).or_default() += 1;
        metrics::STREAMS.inc();
        Ok(Permit(self.clone(), caller))
    }
}

pub struct Server {
    service: Arc<Service>,
    listener: TcpListener,
    certificate: Option<Certificate>,
}

impl Server {
    /// Checks the settings, and listens.
    pub async fn bind(options: Options, callers: Arc<dyn Callers>) -> Result<Self, ControlError> {
        Self::new(options, callers)
            .await
            .map_err(ControlError::Invalid)
    }

    async fn new(options: Options, callers: Arc<dyn Callers>) -> Result<Self, String> {
        let address = options.listen;
        if options.certificate.is_none() && !address.ip().is_loopback() {
            return Err("tokens and plaintext would cross the network in clear: give --certificate, or listen on loopback".into());
        }
        let certificate = options.certificate.as_deref().map(Certificate::read);
        let secret = match &options.split_secret {
            Some(path) => Secret::Shared(Reloaded::new(&[path], Sealer::parse)?),
            None => {
                let secret = random::<64>().map_err(|it| it.message)?;
                Secret::Own(Sealer::parse(&[secret.into()])?.into())
            }
        };
        let service = Service {
            sources: Reloaded::new(&[&options.sources], Sources::parse)?,
            sessions: Sessions::default(),
            stopping: watch::Sender::new(false),
            streams: Mutex::default(),
            secret,
            callers,
            options,
        };
        metrics::initialise();
        Ok(Self {
            service: service.into(),
            certificate: certificate.transpose()?,
            listener: (TcpListener::bind(bindable(address)).await)
                .map_err(|error| format!("cannot listen on {address}: {error}"))?,
        })
    }

    pub fn address(&self) -> std::io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Once `stop` resolves it takes no more requests, lets those under way finish for the time to
    /// drain, ends the rest with an error, and publishes the audit.
    pub async fn run(self, stop: impl Future<Output = ()>) {
        let service = self.service;
        let (closing, is_closing) = watch::channel(false);
        let serving = https::serve(self.listener, self.certificate, service.clone(), is_closing);
        let mut serving = tokio::spawn(serving);
        let mut stop = std::pin::pin!(stop);
        loop {
            tokio::select! {
                () = &mut stop => break,
                () = sleep(Duration::from_secs(1)) => service.sessions.end_idle().await,
            }
        }
        closing.send_replace(true);
        if timeout(service.options.drain_timeout, &mut serving)
            .await
            .is_err()
        {
            service.stopping.send_replace(true);
            let _ = timeout(LAST_WORDS, serving).await;
        }
        service.sessions.end_all().await;
    }
}
