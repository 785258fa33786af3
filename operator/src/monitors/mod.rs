//! The pods that a TopicMonitor becomes, and how admission tells them from look-alikes.

mod deployment;
mod recognise;

pub use deployment::{deployment, deployment_name};
pub use recognise::is_monitor_pod;
