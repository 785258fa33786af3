use topicveil_rules::KafkaConnectionSpec;

use crate::Status;
use crate::resource::resource;

resource! {
    #[kube(kind = "KafkaConnection", status = "Status")]
    #[kube(doc = "A Kafka cluster. The one named `default` serves workloads that name no other.")]
    #[kube(printcolumn = r#"{"name":"Bootstrap","type":"string","jsonPath":".spec.bootstrap"}"#)]
    #[kube(printcolumn = r#"{"name":"Violations","type":"string","jsonPath":".spec.violationsTopic"}"#)]
    pub struct KafkaConnection { spec: KafkaConnectionSpec, status: Status }
}
