use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceDefinition, JSONSchemaProps,
    JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use kube::CustomResourceExt;

use crate::{AccessPolicy, ClusterPiiRule, EncryptionKey, KafkaConnection, PiiRule, TopicMonitor};

/// Every CustomResourceDefinition, as the chart installs it.
pub fn definitions() -> Vec<CustomResourceDefinition> {
    let mut definitions = vec![
        AccessPolicy::crd(),
        ClusterPiiRule::crd(),
        EncryptionKey::crd(),
        KafkaConnection::crd(),
        PiiRule::crd(),
        TopicMonitor::crd(),
    ];
    for definition in &mut definitions {
        let spec_is_optional = definition.spec.names.kind == "EncryptionKey";
        for version in &mut definition.spec.versions {
            add_common_columns(version.additional_printer_columns.get_or_insert_default());
            if let Some(root) = version
                .schema
                .as_mut()
                .and_then(|it| it.open_api_v3_schema.as_mut())
            {
                allow_pruning(root);
                if spec_is_optional {
                    default_to_empty_spec(root);
                }
            }
        }
    }
    definitions
}

fn add_common_columns(columns: &mut Vec<CustomResourceColumnDefinition>) {
    let column = |name: &str, kind: &str, path: &str| CustomResourceColumnDefinition {
        name: name.into(),
        type_: kind.into(),
        json_path: path.into(),
        ..Default::default()
    };
    let ready = r#".status.conditions[?(@.type=="Ready")]"#;
    columns.insert(0, column("Ready", "string", &format!("{ready}.status")));
    columns.push(column("Reason", "string", &format!("{ready}.reason")));
    columns.push(column("Age", "date", ".metadata.creationTimestamp"));
}

/// Kubernetes forbids `additionalProperties: false`; it refuses unknown fields by itself.
fn allow_pruning(schema: &mut JSONSchemaProps) {
    schema
        .additional_properties
        .take_if(|it| *it == JSONSchemaPropsOrBool::Bool(false));
    schema
        .properties
        .iter_mut()
        .flat_map(|it| it.values_mut())
        .for_each(allow_pruning);
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        allow_pruning(item);
    }
}

fn default_to_empty_spec(root: &mut JSONSchemaProps) {
    use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSON;
    root.required = None;
    if let Some(spec) = root.properties.as_mut().and_then(|it| it.get_mut("spec")) {
        spec.default = Some(JSON(serde_json::json!({})));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn undocumented(path: &str, schema: &JSONSchemaProps, found: &mut Vec<String>) {
        for (name, property) in schema.properties.iter().flatten() {
            let path = format!("{path}.{name}");
            if property.description.is_none() {
                found.push(path.clone());
            }
            undocumented(&path, property, found);
        }
        if let Some(JSONSchemaPropsOrArray::Schema(item)) = &schema.items {
            undocumented(path, item, found);
        }
    }

    #[test]
    fn every_field_has_text_for_kubectl_explain() {
        let mut found = Vec::new();
        for definition in definitions() {
            let schema = definition.spec.versions[0].schema.clone().unwrap();
            undocumented(
                &definition.spec.names.kind,
                &schema.open_api_v3_schema.unwrap(),
                &mut found,
            );
        }
        assert_eq!(found, Vec::<String>::new());
    }
}
