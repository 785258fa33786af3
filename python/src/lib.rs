//! `topicveil._native`: the engine inside a Python process. `package/topicveil` is its only caller.
//!
//! [`Settings`] is what `topicveil.open` was given, and is plain data. Each table or stream is one
//! [`Job`], which like one command has its own threads, keys and audit. Nothing runs and no file is
//! open between jobs, so a process can fork.

mod failure;
mod job;
mod session;
mod settings;
mod waiting;
mod work;

use pyo3::prelude::*;

use crate::job::Job;
use crate::settings::Settings;

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    // Only this library's own logs. It also keeps a panic's text, which may quote a value, off stderr.
    topicveil_telemetry::init_plain(tracing::Level::WARN);
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<Settings>()?;
    module.add_class::<Job>()
}
