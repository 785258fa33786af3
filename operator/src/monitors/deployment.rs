use serde_json::{Value, json};
use topicveil_crds::TopicMonitorSpec;
use topicveil_rules::pod;

use crate::Settings;

/// The Deployment's name, in the namespace of its TopicMonitor.
pub fn deployment_name(monitor: &str) -> String {
    format!("topicveil-monitor-{monitor}")
}

/// The monitor's consumer group.
pub fn group_name(namespace: &str, monitor: &str) -> String {
    format!("topicveil-monitor.{namespace}.{monitor}")
}

/// The `spec` of a monitor's Deployment. Its pods pass Pod Security `restricted`.
pub fn deployment(
    namespace: &str,
    name: &str,
    spec: &TopicMonitorSpec,
    settings: &Settings,
    authority: &str,
) -> Value {
    let token = json!({"audience": pod::TOKEN_AUDIENCE, "path": pod::TOKEN_FILE});
    let mut volumes =
        vec![json!({"name": "token", "projected": {"sources": [{"serviceAccountToken": token}]}})];
    let mut mounts =
        vec![json!({"name": "token", "mountPath": pod::TOKEN_FOLDER, "readOnly": true})];
    if let Some(secret) = &spec.credentials_secret {
        let folder = format!("{}/{}", pod::CREDENTIALS_FOLDER, spec.connection_name());
        volumes.push(json!({"name": "credentials", "secret": {"secretName": secret}}));
        mounts.push(json!({"name": "credentials", "mountPath": folder, "readOnly": true}));
    }
    // Requests and limits are both set, since a ResourceQuota refuses a pod without them.
    let default_resources = json!({
        "requests": {"cpu": "50m", "memory": "64Mi"},
        "limits": {"cpu": "1", "memory": "512Mi"},
    });
    let container = json!({
        "name": "monitor",
        "image": settings.image,
        "imagePullPolicy": settings.image_pull_policy,
        "args": ["monitor"],
        "env": environment(namespace, name, spec, settings, authority),
        "ports": [{"name": "topicveil-admin", "containerPort": pod::ADMIN_PORT}],
        "readinessProbe": {
            "httpGet": {"path": "/ready", "port": pod::ADMIN_PORT},
            "periodSeconds": 2,
            "timeoutSeconds": 5,
        },
        "livenessProbe": {
            "httpGet": {"path": "/live", "port": pod::ADMIN_PORT},
            "timeoutSeconds": 5,
            "failureThreshold": 6,
        },
        "resources": spec.resources.as_ref().map_or(default_resources, |given| json!(given)),
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": mounts,
    });
    let pull_secrets: Vec<Value> = settings
        .image_pull_secrets
        .iter()
        .map(|name| json!({"name": name}))
        .collect();
    json!({
        "replicas": spec.replicas,
        "revisionHistoryLimit": 2,
        "selector": {"matchLabels": {pod::MONITOR_LABEL: name}},
        "template": {
            "metadata": {"labels": {
                pod::MONITOR_LABEL: name,
                "app.kubernetes.io/name": "topicveil",
                "app.kubernetes.io/component": "monitor",
            }},
            "spec": {
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "imagePullSecrets": pull_secrets,
                "securityContext": {
                    "runAsNonRoot": true,
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
                "containers": [container],
                "volumes": volumes,
            },
        },
    })
}

fn environment(
    namespace: &str,
    name: &str,
    spec: &TopicMonitorSpec,
    settings: &Settings,
    authority: &str,
) -> Vec<Value> {
    // Scaling must not change the template, which would restart the pods that are running.
    let for_one_pod = TopicMonitorSpec {
        replicas: 1,
        resources: None,
        ..spec.clone()
    };
    let own = [
        (pod::OPERATOR_URL_VARIABLE, settings.url()),
        (pod::OPERATOR_CA_VARIABLE, authority.to_owned()),
        (pod::CONNECTIONS_VARIABLE, spec.connection_name().to_owned()),
        (pod::MONITOR_SPEC_VARIABLE, json!(for_one_pod).to_string()),
        (pod::MONITOR_GROUP_VARIABLE, group_name(namespace, name)),
    ];
    let telemetry = settings
        .telemetry
        .iter()
        .map(|(name, value)| (name.as_str(), value.clone()));
    own.into_iter()
        .chain(telemetry)
        .map(|(name, value)| json!({"name": name, "value": value}))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scaling_leaves_the_pod_template_alone() {
        let [one, three] = [1, 3].map(|replicas| {
            let spec = TopicMonitorSpec {
                replicas,
                ..Default::default()
            };
            deployment("shop", "orders", &spec, &Settings::default(), "PEM")
        });
        assert_eq!(one["template"], three["template"]);
        assert_eq!(three["replicas"], 3);
    }
}
