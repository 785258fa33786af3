//! A proxy for Kafka's protocol that applies the rules to records on their way in and out.
//!
//! Each client connection is a *session* with one broker connection of its own. One half of a
//! session inspects and forwards requests, and queues an entry for each; the other half takes the
//! entries in order, and so answers in order whether the broker or the proxy has the answer. Every
//! broker address in a response is replaced by a local port, so only a client's first connection
//! has to be captured. What sessions learn is kept for each *cluster*, and the bytes that they hold
//! are leased from fixed pools, so a stall becomes backpressure.
//!
//! [`Proxy`] listens on an address that it is given; [`pod`] captures a pod's traffic.

pub mod client;
mod cluster;
mod inspect;
mod memory;
mod metrics;
mod net;
pub mod pod;
mod ports;
mod proxy;
mod rate_limited_log;
mod server;
mod session;
mod wire;

pub use proxy::{Proxy, ProxyError, ProxyOptions};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Every lock here guards a cache or a list that stays usable if a holder panicked.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
