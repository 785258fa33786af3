//! Where a policy's counts go.

use super::TopicPolicy;

#[derive(Clone, Default)]
pub(super) enum AuditScope {
    #[default]
    Topic,
    Read(String),
    Nowhere,
}

impl TopicPolicy {
    /// Its counts are audited under the ID of this read.
    pub fn audited_as(mut self, id: &str) -> Self {
        self.audit_scope = AuditScope::Read(id.into());
        self
    }

    /// It counts nothing: for records that reach nobody, or that the caller audits itself.
    pub fn unaudited(mut self) -> Self {
        self.audit_scope = AuditScope::Nowhere;
        self
    }
}
