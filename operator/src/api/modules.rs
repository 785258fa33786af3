use super::{Caller, ControlApi};
use crate::server::Failure;

impl ControlApi {
    /// Only a module that the caller's own rules name.
    pub(super) async fn module(
        &self,
        caller: &Caller,
        sha256: &str,
    ) -> Result<bytes::Bytes, Failure> {
        let scope = self.scope(caller).await?;
        let served = self.served();
        let mut outcome = Err(Failure::forbidden(
            "no rule of this namespace has such a processor",
        ));
        for (_, version) in served.model.covering_caller(&scope) {
            let namespace = version.served.name.split_once('/').map(|it| it.0);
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
