//! A local port for each broker.
//!
//! Clients keep these ports, and older ones never go back to the bootstrap address, so a port must
//! mean the same broker after a restart. It is chosen by a hash, and can be remembered in a file.

use std::collections::HashMap;
use std::fmt::Write;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use crate::cluster::Cluster;
use crate::lock;
use crate::net::Address;
use crate::server::{Listener, Server};
use crate::session::{Destination, Route};

const MAX_BROKERS: usize = 480;
/// Clients refresh their metadata every five minutes.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(900);

#[derive(Debug, thiserror::Error)]
#[error(
    "no local port for the broker {0}: each of at most {MAX_BROKERS} brokers needs a free one \
     from {first} to {last}",
    first = .1.start(),
    last = .1.end()
)]
pub struct PortError(Address, RangeInclusive<u16>);

pub struct Ports {
    /// Notified when a broker is first seen.
    pub changed: Notify,
    /// Ports are opened beside this address. Its port keeps two proxies on one host apart.
    base: SocketAddr,
    /// Where each port is opened as well, in the other address family.
    second_ip: Option<IpAddr>,
    range: RangeInclusive<u16>,
    file: Option<PathBuf>,
    open: Mutex<HashMap<(String, Address), OpenPort>>,
}

struct OpenPort {
    listener: Listener,
    _second: Option<Listener>,
    advertised: Instant,
}

impl Ports {
    pub fn new(base: SocketAddr, range: RangeInclusive<u16>, file: Option<PathBuf>) -> Self {
        Self {
            changed: Notify::new(),
            base,
            second_ip: None,
            range,
            file,
            open: Mutex::default(),
        }
    }

    pub fn also_on(self, second_ip: Option<IpAddr>) -> Self {
        Self { second_ip, ..self }
    }

    pub fn open(
        &self,
        server: &Arc<Server>,
        cluster: &Arc<Cluster>,
        broker: Address,
    ) -> Result<u16, PortError> {
        let key = (cluster.name.clone(), broker);
        let mut open = lock(&self.open);
        if let Some(known) = open.get_mut(&key) {
            known.advertised = Instant::now();
            return Ok(known.listener.address.port());
        }
        if open.len() >= MAX_BROKERS.min(self.range.len() * 3 / 4) {
            open.retain(|_, known| known.advertised.elapsed() < FORGOTTEN_AFTER);
        }
        let hash = crc_fast::crc32_iscsi(format!("{} {} {}", self.base, key.0, key.1).as_bytes());
        let count = self.range.len();
        let ports = self
            .range
            .clone()
            .cycle()
            .skip(hash as usize % count.max(1))
            .take(count);
        let opened = ports
            .filter(|_| open.len() < MAX_BROKERS)
            .find_map(|port| self.listen(server, cluster, &key.1, port))
            .ok_or_else(|| PortError(key.1.clone(), self.range.clone()))?;
        let port = opened.listener.address.port();
        tracing::info!(connection = key.0, broker = %key.1, port, "a broker has a local port");
        open.insert(key, opened);
        self.save(server, &open);
        self.changed.notify_one();
        Ok(port)
    }

    fn listen(
        &self,
        server: &Arc<Server>,
        cluster: &Arc<Cluster>,
        broker: &Address,
        port: u16,
    ) -> Option<OpenPort> {
        let route = Route {
            cluster: cluster.clone(),
            destination: Destination::Broker(broker.clone()),
        };
        let listen = |ip: IpAddr| server.listen((ip, port).into(), route.clone());
        Some(OpenPort {
            listener: listen(self.base.ip()).ok()?,
            _second: self.second_ip.map(listen).transpose().ok()?,
            advertised: Instant::now(),
        })
    }

    pub fn brokers(&self, cluster: &Cluster) -> Vec<Address> {
        let open = lock(&self.open);
        let keys = open.keys().filter(|(name, _)| *name == cluster.name);
        keys.map(|(_, broker)| broker.clone()).collect()
    }

    fn save(&self, server: &Server, open: &HashMap<(String, Address), OpenPort>) {
        let Some(file) = &self.file else { return };
        let mut text = String::new();
        for ((connection, broker), OpenPort { listener, .. }) in open {
            let _ = writeln!(text, "{} {connection} {broker}", listener.address.port());
        }
        let draft = file.with_extension("new");
        if let Err(error) = std::fs::write(&draft, text).and_then(|()| std::fs::rename(draft, file))
        {
            let message = format!(
                "cannot remember brokers' ports in {}: {error}",
                file.display()
            );
            server.log.warn("ports", &message);
        }
    }

    /// Opens again the ports that an earlier process gave out.
    pub fn restore(&self, server: &Arc<Server>, clusters: &[Arc<Cluster>]) {
        let saved = self
            .file
            .as_ref()
            .and_then(|file| std::fs::read_to_string(file).ok());
        let reopen = |line: &str| {
            let mut words = line.split(' ');
            let (port, name) = (words.next()?.parse().ok()?, words.next()?);
            let cluster = clusters.iter().find(|cluster| cluster.name == name)?;
            let broker = Address::parse(words.next()?)?;
            let opened = self.listen(server, cluster, &broker, port)?;
            Some(((name.to_owned(), broker), opened))
        };
        let saved = saved.unwrap_or_default();
        lock(&self.open).extend(saved.lines().take(MAX_BROKERS).filter_map(reopen));
    }
}
