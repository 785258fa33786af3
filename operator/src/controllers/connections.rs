use super::{Controllers, ReconcileContext};
use crate::kubernetes::{Fields, Kind, Object};
use crate::model::{self, NotReady};

impl Controllers {
    pub(super) fn connection_readiness(
        &self,
        object: &Object,
        context: &ReconcileContext,
    ) -> Result<(), NotReady> {
        let secrets = self.store.all(Kind::Secret);
        let state = model::resolve_connection(object, &secrets).map_err(|mut problem| {
            if context.served.model.connections.contains_key(object.name()) {
                problem.message += "; its last valid version is in use until the operator restarts";
            }
            problem
        })?;
        state.credentials?;
        state.registry.transpose().map(drop)
    }
}
