//! How the service learns who is calling, and what holds for them.

use std::sync::Arc;

use async_trait::async_trait;
use topicveil_api::{Control, ControlError, Workload};

#[async_trait]
pub trait Callers: Send + Sync {
    /// Whose token it is, or `Refused`. It is asked for each request, and each second of a stream, so
    /// an answer that costs a round trip should be cached.
    async fn identify(&self, token: &str) -> Result<Workload, ControlError>;

    /// The policy, keys and audit of this caller, who has no `pod`. The service keeps it while it is in
    /// use, and expects its policy to follow the grants. The rules are those of the caller's own namespace
    /// and of the source's `namespace` or, if it has none, of every namespace.
    async fn control(
        &self,
        caller: &Workload,
        purpose: Option<&str>,
        namespace: Option<&str>,
    ) -> Result<Arc<dyn Control>, ControlError>;
}
