//! What a resource's status says.

use serde_json::json;
use topicveil_api::Warning;
use topicveil_crds::{RuleStatus, Status};

use super::{
    NAMESPACES_FOUND, Propagation, ResourceOverview, SERVICE_ACCOUNTS_FOUND, TOPICS_FOUND, warning,
};
use crate::kubernetes::{Fields, Kind, Object};
use crate::lost::LostResource;
use crate::monitors;

pub(super) fn resource(kind: Kind, object: &Object) -> ResourceOverview {
    let conditions = object.status::<Status>().conditions;
    let ready = conditions
        .iter()
        .find(|it| it.type_ == "Ready" && it.observed_generation == object.metadata.generation);
    let mut warnings = match ready {
        None => vec![warning(
            "NotObserved",
            "the operator has not looked at this version yet",
        )],
        Some(ready) if ready.status != "True" => vec![warning(&ready.reason, &ready.message)],
        Some(_) => Vec::new(),
    };
    let ready = warnings.is_empty();
    let of_key = conditions
        .iter()
        .filter(|it| matches!(&*it.type_, "Exported" | "WithinLimits") && it.status == "False");
    warnings.extend(of_key.map(|it| warning(&it.reason, &it.message)));
    let mut not_checked = Vec::new();
    for condition in &conditions {
        let is_reference = [TOPICS_FOUND, SERVICE_ACCOUNTS_FOUND, NAMESPACES_FOUND]
            .contains(&condition.type_.as_str());
        if is_reference && condition.observed_generation == object.metadata.generation {
            let finding = warning(&condition.reason, &condition.message);
            match condition.status.as_str() {
                "True" => {}
                "False" => warnings.push(finding),
                _ => not_checked.push(finding),
            }
        }
    }
    let spread = matches!(kind, Kind::PiiRule | Kind::ClusterPiiRule).then(|| {
        let status: RuleStatus = object.status();
        for message in status.warnings {
            if warnings.iter().all(|it| it.message != message) {
                warnings.push(warning("Caution", message));
            }
        }
        let unseen = status.unseen_rules.iter().filter(|_| status.sidecars > 0);
        warnings.extend(unseen.map(|rule| {
            warning(
                "UnseenRule",
                format!("{rule} has not been met in any record"),
            )
        }));
        let dry_run = object.data["spec"]["dryRun"] == json!(true);
        Propagation {
            dry_run,
            sidecars: status.sidecars,
            current_sidecars: status.current_sidecars,
        }
    });
    if kind == Kind::TopicMonitor {
        warnings.extend(monitors::warnings(&object.status()));
    }
    let namespace = object.namespace().map(str::to_owned);
    ResourceOverview {
        kind: format!("{kind:?}"),
        namespace,
        name: object.name().into(),
        ready,
        spread,
        warnings,
        not_checked,
    }
}

pub(super) fn lost_resource(lost: &LostResource, warning: Warning) -> ResourceOverview {
    ResourceOverview {
        kind: format!("{:?}", lost.kind),
        namespace: lost.object.namespace().map(str::to_owned),
        name: lost.object.name().into(),
        ready: false,
        spread: None,
        warnings: vec![warning],
        not_checked: Vec::new(),
    }
}
