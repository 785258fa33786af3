//! The consumer that inspects what reached Kafka, whoever wrote it.
//!
//! A monitor is a series of sessions, each one consumer with one set of credentials. In a session,
//! one thread reads and inspects records while another follows the list of topics and the lag.
//!
//! A violation may be reported twice and is never missed, because of two rules:
//! - an offset is committed only once the events before it are acknowledged (`offset_tracker`);
//! - a record that cannot be inspected yet stops its partition, and is read again (`holds`).

mod client;
mod columns;
mod context;
pub mod discovery;
mod error;
mod events;
mod holds;
mod inspect;
mod lag;
pub mod lineage;
mod metrics;
pub mod migrate;
mod offset_tracker;
mod options;
mod page;
mod session;
mod sink;
mod start;
pub mod subject_export;
mod supervisor;
pub mod topic_rows;
mod topics;
pub mod verify;

pub use columns::columns;
pub use error::MonitorError;
pub use options::{Options, SeveralMonitors};
pub use supervisor::run;
