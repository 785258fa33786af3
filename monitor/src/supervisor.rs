use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::watch;
use topicveil_api::{Credentials, Warning};
use topicveil_runtime::Inspector;

use crate::session::{ClientSettings, Session};
use crate::start::Start;
use crate::{MonitorError, Options};

const RETRY_DELAY: Duration = Duration::from_secs(1);
/// Within the 30 s that Kubernetes allows a pod by default.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);
const CANNOT_CONNECT: &str = "CannotConnect";

/// Monitors until `stop` resolves. `ready` is true while records are being read and reported.
pub async fn run(
    inspector: Arc<Inspector>,
    options: Options,
    ready: watch::Sender<bool>,
    stop: impl Future<Output = ()>,
) -> Result<(), MonitorError> {
    let supervisor = Arc::new(Supervisor {
        start: Arc::new(Start::new(options.spec.start_from)),
        runtime: Handle::current(),
        stopping: AtomicBool::new(false),
        inspector,
        options,
        ready,
    });
    let mut sessions = tokio::task::spawn_blocking({
        let supervisor = supervisor.clone();
        move || supervisor.run_sessions()
    });
    let ended = tokio::select! {
        ended = &mut sessions => ended,
        () = stop => {
            supervisor.stopping.store(true, Ordering::Relaxed);
            tokio::time::timeout(STOP_TIMEOUT, sessions).await.unwrap_or_else(|_| {
                tracing::warn!("stopping without having left the group: Kafka does not answer");
                Ok(Ok(()))
            })
        }
    };
    ended.map_err(|_| MonitorError::Crashed)?
}

/// What outlives a session.
pub(crate) struct Supervisor {
    pub inspector: Arc<Inspector>,
    pub options: Options,
    pub runtime: Handle,
    pub ready: watch::Sender<bool>,
    pub start: Arc<Start>,
    stopping: AtomicBool,
}

impl Supervisor {
    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    /// Whether there are usable settings that differ. Broken ones leave `current` in use.
    pub fn has_other_settings(&self, current: &ClientSettings) -> bool {
        match self.settings() {
            Ok(settings) => {
                self.inspector.clear_warning(CANNOT_CONNECT);
                settings.is_some_and(|settings| settings != *current)
            }
            Err(error) => {
                self.warn(format!("the last valid credentials stay in use: {error}"));
                false
            }
        }
    }

    fn run_sessions(&self) -> Result<(), MonitorError> {
        let mut has_started = false;
        while !self.is_stopping() {
            let opened = self.settings().and_then(|settings| {
                settings
                    .map(|settings| Session::open(self, settings))
                    .transpose()
            });
            let problem = match opened {
                Ok(Some(session)) => {
                    has_started = true;
                    let Err(error) = session.run() else { continue };
                    error.to_string()
                }
                Ok(None) => format!(
                    "waiting for the KafkaConnection {:?}",
                    self.options.connection
                ),
                Err(error) if has_started => error.to_string(),
                Err(error) => return Err(error),
            };
            self.warn(problem);
            std::thread::sleep(RETRY_DELAY);
        }
        Ok(())
    }

    /// None until the KafkaConnection has been applied.
    fn settings(&self) -> Result<Option<ClientSettings>, MonitorError> {
        let credentials = self
            .options
            .credentials
            .as_deref()
            .map(Credentials::from_folder);
        let credentials = credentials.transpose()?.unwrap_or_default();
        let connection = self.inspector.connection(&self.options.connection);
        Ok(connection.map(|connection| ClientSettings {
            connection,
            credentials,
        }))
    }

    fn warn(&self, message: String) {
        self.inspector.set_warning(Warning {
            reason: CANNOT_CONNECT.into(),
            message,
        });
    }
}
