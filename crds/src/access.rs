use topicveil_rules::AccessPolicySpec;

use crate::Status;
use crate::resource::resource;

resource! {
    #[kube(kind = "AccessPolicy", status = "Status")]
    #[kube(doc = "The only way to be allowed to decrypt. Grants add up; anyone without one reads ciphertext.")]
    #[kube(printcolumn = r#"{"name":"Topics","type":"string","jsonPath":".spec.topics"}"#)]
    pub struct AccessPolicy { spec: AccessPolicySpec, status: Status }
}
