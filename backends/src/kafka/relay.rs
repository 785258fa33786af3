//! Logs in for librdkafka where it cannot: rust-rdkafka passes no SASL extensions, and Cyrus SASL
//! knows one Kerberos identity for a whole process.
//!
//! Each broker gets a port on loopback. There librdkafka logs in with a password that only this
//! process knows, and the relay makes the real connection and login.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustls::ClientConfig;
use tokio::sync::{Semaphore, mpsc, oneshot};
use topicveil_api::{
    Authenticator, Connection, ControlError, Credentials, Extensions, Hidden, Login, broker_tls,
};
use topicveil_rules::split_address;

use super::link;
use crate::lock;

/// 127.0.0.1, spelled so that librdkafka resolves it on a host with only IPv6 as well.
pub(super) const HOST: &str = "::ffff:127.0.0.1";
const MAX_BROKERS: usize = 1024;
const MAX_CONNECTIONS_PER_BROKER: usize = 32;
/// Far above the longest pause after a refusal.
const UNUSED_LOGIN_LIFETIME: Duration = Duration::from_secs(3600);

/// Clients are made anew for each check of topics and each session. Their tickets outlive them here,
/// and so does the pause after a refusal, without which an outdated keytab locks its account.
static LOGINS: Mutex<Vec<KeptLogin>> = Mutex::new(Vec::new());

pub(super) type Address = (String, u16);

struct KeptLogin {
    bootstrap: Vec<String>,
    login: Login,
    authenticator: Arc<Authenticator>,
    used: Instant,
}

fn authenticator_for(connection: &Connection, login: &Login) -> Arc<Authenticator> {
    let mut logins = lock(&LOGINS);
    let is_same = |it: &&mut KeptLogin| it.bootstrap == connection.bootstrap && it.login == *login;
    if let Some(kept) = logins.iter_mut().find(is_same) {
        kept.used = Instant::now();
        return kept.authenticator.clone();
    }
    logins.retain(|it| {
        Arc::strong_count(&it.authenticator) > 1 || it.used.elapsed() < UNUSED_LOGIN_LIFETIME
    });
    let authenticator = Arc::<Authenticator>::default();
    logins.push(KeptLogin {
        bootstrap: connection.bootstrap.clone(),
        login: login.clone(),
        authenticator: authenticator.clone(),
        used: Instant::now(),
    });
    authenticator
}

/// Stops when it is dropped.
pub(super) struct Relay {
    shared: Arc<Shared>,
    pub bootstrap: String,
    _running: oneshot::Sender<()>,
}

pub(super) struct Shared {
    pub tls: Option<Arc<ClientConfig>>,
    pub login: Login,
    pub extensions: Extensions,
    pub authenticator: Arc<Authenticator>,
    pub password: Hidden,
    ports: Mutex<HashMap<Address, u16>>,
    opened: mpsc::UnboundedSender<(TcpListener, Address)>,
    problem: Mutex<Option<String>>,
}

impl Relay {
    pub fn start(
        connection: &Connection,
        credentials: &Credentials,
        login: &Login,
    ) -> Result<Self, ControlError> {
        let failed = |error: io::Error| {
            ControlError::Unavailable(format!(
                "cannot start the login's relay on loopback: {error}"
            ))
        };
        let mut password = [0; 32];
        aws_lc_rs::rand::fill(&mut password).map_err(|it| failed(io::Error::other(it)))?;
        let password = base64_simd::STANDARD.encode_to_string(password);
        let trust = connection.tls.as_ref();
        let tls = trust.map(|trust| broker_tls(trust, credentials.identity.as_ref()));
        let (opened, listeners) = mpsc::unbounded_channel();
        let shared = Arc::new(Shared {
            tls: tls.transpose()?,
            login: login.clone(),
            extensions: credentials.extensions.clone(),
            authenticator: authenticator_for(connection, login),
            password: password.as_str().into(),
            ports: Mutex::default(),
            opened,
            problem: Mutex::default(),
        });
        let mut bootstrap = Vec::new();
        for (host, port) in connection.bootstrap.iter().flat_map(|it| split_address(it)) {
            let port = shared.local_port(host, port).map_err(failed)?;
            bootstrap.push(format!("[{HOST}]:{port}"));
        }
        // On a thread of its own, since librdkafka's callers block theirs.
        let (running, dropped) = oneshot::channel();
        let (thread, own) = (std::thread::Builder::new(), shared.clone());
        let run = move || run(&own, listeners, dropped);
        thread
            .name("kafka-relay".into())
            .spawn(run)
            .map_err(failed)?;
        Ok(Self {
            shared,
            bootstrap: bootstrap.join(","),
            _running: running,
        })
    }

    pub fn password(&self) -> &str {
        self.shared.password.expose()
    }

    /// Why a connection last failed, if one has since the last call. librdkafka sees only a hang-up.
    pub fn take_problem(&self) -> Option<String> {
        lock(&self.shared.problem).take()
    }
}

impl Shared {
    pub fn local_port(&self, host: &str, port: u16) -> io::Result<u16> {
        let (address, mut ports) = ((host.to_owned(), port), lock(&self.ports));
        if let Some(&port) = ports.get(&address) {
            return Ok(port);
        } else if ports.len() >= MAX_BROKERS {
            return Err(io::Error::other(format!(
                "the cluster has named more than {MAX_BROKERS} brokers: restart this process"
            )));
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let port = listener.local_addr()?.port();
        ports.insert(address.clone(), port);
        // This fails only once the relay has stopped.
        let _ = self.opened.send((listener, address));
        Ok(port)
    }

    fn note(&self, (host, port): &Address, problem: io::Error) {
        *lock(&self.problem) = Some(format!("broker {host}:{port}: {problem}"));
    }
}

fn run(
    shared: &Arc<Shared>,
    mut listeners: mpsc::UnboundedReceiver<(TcpListener, Address)>,
    dropped: oneshot::Receiver<()>,
) {
    let serve = async {
        while let Some((listener, broker)) = listeners.recv().await {
            tokio::spawn(accept(shared.clone(), listener, broker));
        }
    };
    match tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
    {
        Ok(runtime) => runtime.block_on(async {
            tokio::select! {
                () = serve => {}
                _ = dropped => {}
            }
        }),
        Err(error) => tracing::error!("cannot start the login's relay: {error}"),
    }
}

async fn accept(shared: Arc<Shared>, listener: TcpListener, broker: Address) {
    let listener = match tokio::net::TcpListener::from_std(listener) {
        Ok(listener) => listener,
        Err(error) => return shared.note(&broker, error),
    };
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS_PER_BROKER));
    while let Ok(permit) = room.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((mut client, _)) => {
                let (shared, broker) = (shared.clone(), broker.clone());
                tokio::spawn(async move {
                    // The client hangs on until the problem is there to be read.
                    if let Err(problem) = link::serve(&shared, &mut client, &broker).await {
                        shared.note(&broker, problem);
                    }
                    drop((client, permit));
                });
            }
            Err(error) => {
                shared.note(&broker, error);
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use topicveil_api::OAuth;

    use super::*;

    #[test]
    fn a_login_outlives_its_client_until_the_settings_change() {
        let authenticator = |broker: &str, token: &str| {
            let connection = Connection {
                bootstrap: vec![broker.into()],
                ..Connection::default()
            };
            let login = Login::OAuthBearer(OAuth::Token(token.into()));
            let relay = Relay::start(&connection, &Credentials::default(), &login).unwrap();
            Arc::downgrade(&relay.shared.authenticator)
        };
        let first = authenticator("127.0.0.1:1", "old");
        assert!(!first.ptr_eq(&authenticator("127.0.0.1:1", "new")));
        assert!(!first.ptr_eq(&authenticator("127.0.0.1:2", "old")));
        assert!(first.ptr_eq(&authenticator("127.0.0.1:1", "old")));
    }
}
