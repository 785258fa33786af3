//! The pods that a TopicMonitor becomes, and how admission tells them from look-alikes, and what they find.

mod deployment;
mod findings;
mod recognise;

pub use deployment::{deployment, deployment_name, group_name};
pub use findings::{Evidence, outdated, warnings};
pub use recognise::{is_monitor_pod, repository};
