//! Logs, metrics and traces, set up the same way in every process.

mod admin;
mod logs;
mod metrics;
mod traces;

pub use admin::{bindable, serve_admin, shutdown_signal};
pub use logs::{Guard, init, init_plain};
pub use metrics::{BoundedLabel, OTHER_LABEL, register, render_metrics};
pub use traces::{adopt_context, inject_context};
