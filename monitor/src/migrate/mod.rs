//! Rewrites a topic's history through the rules, into another topic or in place.
//!
//! A run may be killed at any moment, and the next, on any machine, goes on from what Kafka holds:
//! - Each step is written to a `journal` topic before it is taken, and is safe to take again. An entry
//!   counts only if it follows the last that did, so of two runs one stops.
//! - Before a batch of copies is sent, the journal has the offsets that they will get. The end of the
//!   log then says how many arrived.
//! - All runs send as one producer, and a copy's sequence number follows from its offset. So the broker
//!   refuses a batch that a dead run's last request has already stored, and the producer's ID tells
//!   copies from what others append. There are no transactions, whose aborted records most readers see.
//!
//! It speaks Kafka's protocol itself: librdkafka hides producers' IDs, replaces some timestamps, and
//! in Rust can neither change one setting of a topic nor describe the newer kinds of group.

mod check;
mod copy;
mod envelopes;
mod error;
mod expiry;
mod groups;
mod in_place;
mod journal;
mod kafka;
mod merges;
mod offset_map;
mod protect;
mod reader;
mod removal;
mod selection;
mod settings;
mod state;
mod survey;
mod suspension;
mod to_topic;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::SignedDuration;
use tokio::runtime::Handle;
use topicveil_api::Connection;
use topicveil_runtime::Inspector;

pub use error::MigrateError;
pub use survey::Counts;

pub(crate) use kafka::{Client, Edge};
pub(crate) use protect::with_record;
pub(crate) use reader::{Reader, each_batch, unreadable};

use protect::Protector;

type Result<T, E = MigrateError> = std::result::Result<T, E>;

pub struct Options {
    pub topic: String,
    pub mode: Mode,
    /// Stop after the first pass.
    pub dry_run: bool,
    pub allows_merged_keys: bool,
    pub allows_unknown_envelopes: bool,
    /// Where to write which offset became which.
    pub offset_map: Option<PathBuf>,
    /// A folder laid out as a mounted Secret.
    pub credentials: Option<PathBuf>,
}

pub enum Mode {
    /// With `waits`, it ends only once the brokers have removed the originals' files.
    InPlace {
        waits: bool,
    },
    To {
        topic: String,
        follows: bool,
    },
}

/// The person who runs a migration.
pub trait Console {
    /// A step begins, which will go through this many offsets.
    fn step(&self, text: &str, offsets: u64);
    fn advance(&self, offsets: u64);
    fn note(&self, text: &str);
    fn warn(&self, text: &str);
    fn confirm(&self, question: &str) -> bool;
    /// Whether to stop following.
    fn is_interrupted(&self) -> bool;
}

#[derive(Default)]
pub struct Summary {
    /// What the first pass found in each partition.
    pub partitions: Vec<Counts>,
    /// Something remains in clear, unread, uncopied or unmoved, and a warning has said what.
    pub is_incomplete: bool,
    pub conclusion: String,
}

/// What every step needs.
struct Run<'a> {
    options: &'a Options,
    client: &'a Client,
    protector: Protector,
    console: &'a dyn Console,
    /// How many migrations in place this run has finished before the one at hand.
    finished: usize,
}

/// Blocks, on a thread with the engine's stack size.
pub fn run(
    inspector: &Arc<Inspector>,
    connection: &Connection,
    options: &Options,
    console: &dyn Console,
    runtime: Handle,
) -> Result<Summary> {
    let target = match &options.mode {
        Mode::To { topic, .. } => Some(topic.as_str()),
        Mode::InPlace { .. } => None,
    };
    let protector = Protector::new(inspector, connection, &options.topic, target, &runtime)?;
    if let Some(path) = &options.offset_map {
        offset_map::check_writable(path)?;
    }
    let mut run = Run {
        options,
        client: &Client::connect(connection, options.credentials.clone(), runtime)?,
        protector,
        console,
        finished: 0,
    };
    match &options.mode {
        Mode::InPlace { waits } => run.in_place(*waits),
        Mode::To { topic, follows } => run.copy_to(topic, *follows),
    }
}

fn spell(time: Duration) -> String {
    let seconds = time.as_millis().div_ceil(1000).try_into();
    format!(
        "{:#}",
        SignedDuration::from_secs(seconds.unwrap_or(i64::MAX))
    )
}

const OWN_OFFSETS: &str = "Flink, Spark and other readers that keep offsets of their own are not moved: \
    translate their offsets with --offset-map, or start them afresh";
