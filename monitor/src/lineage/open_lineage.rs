//! OpenLineage JobEvents: a workload is a job that has no runs, and a topic is a dataset.

use serde_json::{Value, json};

use super::{Lineage, TopicUnread};

const PRODUCER: &str = concat!("urn:topicveil:", env!("CARGO_PKG_VERSION"));
const SPEC: &str = "https://openlineage.io/spec";

fn tags(facet: &str, tags: Value) -> Value {
    let schema = format!("{SPEC}/facets/1-0-0/{facet}.json#/$defs/{facet}");
    json!({"tags": {"_producer": PRODUCER, "_schemaURL": schema, "tags": tags}})
}

impl Lineage {
    /// `broker` is the `host:port` that names the cluster.
    pub fn to_open_lineage(&self, broker: &str) -> Vec<Value> {
        let dataset = |topic: &str| {
            let found = self.fields_of(topic).flat_map(|(name, field)| {
                [("pii", name.kind.as_str()), ("pii-state", self.state(name, field))].map(|(key, value)| json!({"key": key, "value": value, "source": "TOPICVEIL", "field": name.field}))
            });
            let reasons = self
                .unread
                .get(topic)
                .into_iter()
                .flat_map(TopicUnread::by_reason);
            let unread = reasons.map(
                |(reason, _)| json!({"key": "unread", "value": reason, "source": "TOPICVEIL"}),
            );
            let scope =
                json!({"key": "stored-records", "value": "not-examined", "source": "TOPICVEIL"});
            json!({"namespace": format!("kafka://{broker}"), "name": topic, "facets": tags("TagsDatasetFacet", found.chain(unread).chain([scope]).collect())})
        };
        let events = self.flows().into_iter().map(|(reader, (from, to))| {
            let purpose = reader.purpose.iter().map(|it| json!({"key": "purpose", "value": it, "source": "TOPICVEIL"}));
            let name: Vec<&str> = [&reader.workload].into_iter().chain(&reader.purpose).map(String::as_str).collect();
            json!({
                "eventTime": self.period.map(|it| it.1),
                "producer": PRODUCER,
                "schemaURL": format!("{SPEC}/2-0-2/OpenLineage.json#/$defs/JobEvent"),
                "job": {"namespace": "topicveil", "name": name.join("."), "facets": tags("TagsJobFacet", purpose.collect())},
                "inputs": from.into_iter().map(dataset).collect::<Value>(),
                "outputs": to.into_iter().map(dataset).collect::<Value>(),
            })
        });
        events.collect()
    }
}
