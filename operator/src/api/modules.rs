use topicveil_api::Workload;

use super::ControlApi;
use crate::server::Failure;

impl ControlApi {
    /// Only a module that the caller's own rules name.
    pub(super) async fn module(
        &self,
        workload: &Workload,
        sha256: &str,
    ) -> Result<bytes::Bytes, Failure> {
        let labels = self.namespace_labels(&workload.namespace).await?;
        let served = self.served();
        let mut outcome = Err(Failure::forbidden(
            "no rule of this namespace has such a processor",
        ));
        for (_, version) in served.model.covering(&workload.namespace, &labels) {
            let namespace = (!version.served.cluster).then_some(workload.namespace.as_str());
            for processor in &version.spec.processors {
                if processor.sha256 == sha256 && outcome.is_err() {
                    outcome = self
                        .services
                        .modules
                        .get(namespace, processor)
                        .await
                        .map_err(Failure::unavailable);
                }
            }
        }
        outcome
    }
}
