//! Whether a pod gets a sidecar, and which.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;

use k8s_openapi::api::core::v1::{self, Namespace};
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::Value;
use topicveil_rules::pod::{
    CAPTURE_ANNOTATION, Capture, INJECT_ANNOTATION, MONITOR_LABEL, SIDECAR_UID, loopback_address,
};
use topicveil_rules::{KafkaConnectionSpec, split_address};

use super::annotations::{self, PodAnnotations};
use super::outline::{Metadata, Outline};
use super::pod::{Pod, list};
use super::refusal::{Reason, Refusal};
use super::reserved::{HOSTS_PATH, is_our_alias, is_our_container, is_our_hosts_mount};
use super::{Options, bypass};
use crate::monitors::{is_monitor_pod, repository};

const POD_SECURITY_LABEL: &str = "pod-security.kubernetes.io/enforce";
const OPENSHIFT_USERS_ANNOTATION: &str = "openshift.io/sa.scc.uid-range";

/// All that a decision depends on, besides the pod.
pub struct DecisionContext<'a> {
    pub options: &'a Options,
    pub operator_namespace: &'a str,
    pub image: &'a str,
    pub namespace: &'a Namespace,
    pub connections: &'a BTreeMap<String, KafkaConnectionSpec>,
}

#[derive(Debug)]
pub enum Decision {
    Inject(Box<Plan>),
    Skip(Skip),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skip {
    NotAsked,
    Exempt,
    Monitor,
}

#[derive(Debug)]
pub struct Plan {
    pub pod: Pod,
    pub annotations: PodAnnotations,
    pub enforced: bool,
    pub capture: Capture,
    /// The sidecar's.
    pub user: u32,
    /// The pod's own first and, under Enforce, all the others.
    pub connections: Vec<String>,
    /// Their specs, unless one of them has not been applied yet.
    pub specs: Option<Vec<KafkaConnectionSpec>>,
    pub warnings: Vec<String>,
}

impl DecisionContext<'_> {
    fn enforces_namespace(&self) -> bool {
        let (name, labels) = (self.namespace.name_any(), self.namespace.labels());
        self.options
            .enforce
            .covers(self.operator_namespace, &name, labels)
    }

    pub fn enforces(&self, pod: &Outline) -> bool {
        let exempt = self
            .options
            .enforce
            .exempts(&self.namespace.name_any(), pod.service_account());
        self.enforces_namespace() && !exempt
    }

    pub fn is_monitor(&self, pod: &Value) -> bool {
        Metadata::of(pod).label(MONITOR_LABEL).is_some()
            && v1::Pod::deserialize(pod).is_ok_and(|pod| is_monitor_pod(&pod, self.image))
    }

    /// Why the pod needs no sidecar, if it needs none. The pod need not parse.
    pub fn skips(&self, pod: &Value) -> Option<Skip> {
        let outline = Outline::of(pod);
        if self.is_monitor(pod) {
            Some(Skip::Monitor)
        } else if self.enforces(&outline) || annotations::asks_for_sidecar(&outline.metadata) {
            None
        } else if self.enforces_namespace() {
            Some(Skip::Exempt)
        } else {
            Some(Skip::NotAsked)
        }
    }

    pub fn decide(&self, pod: &Value) -> Result<Decision, Refusal> {
        if let Some(skip) = self.skips(pod) {
            return Ok(Decision::Skip(skip));
        }
        let outline = Outline::of(pod);
        let annotations = PodAnnotations::read(&outline.metadata)?;
        let enforced = self.enforces(&outline);
        let pod = Pod::parse(pod)?;
        check_can_hold_sidecar(&pod)?;
        self.check_not_altered_monitor(&pod)?;
        if enforced {
            self.check_no_bypass(&pod, &annotations)?;
        }
        let capture = self.capture(annotations.capture.filter(|_| !enforced))?;
        let connections = annotations.connections.clone();
        let mut plan = Plan {
            user: self.openshift_user(&pod, capture).unwrap_or(SIDECAR_UID),
            pod,
            annotations,
            enforced,
            capture,
            connections,
            specs: None,
            warnings: Vec::new(),
        };
        if enforced {
            self.overrule(&mut plan);
        }
        for connection in &plan.connections {
            if !self.connections.contains_key(connection) {
                let warning = format!(
                    "the application will not start until KafkaConnection {connection} exists"
                );
                plan.warnings.push(warning);
            }
        }
        if capture == Capture::Loopback {
            self.check_loopback_works(&plan.pod, &plan.connections)?;
        }
        plan.specs = plan
            .connections
            .iter()
            .map(|it| self.connections.get(it).cloned())
            .collect();
        if capture == Capture::Loopback && plan.pod.spec.runtime_class_name.is_some() {
            let warnings = Self::check_aliases_suffice(&plan)?;
            plan.warnings.extend(warnings);
        }
        Ok(Decision::Inject(Box::new(plan)))
    }

    /// A monitor cannot run beside a sidecar, since both need the admin port.
    fn check_not_altered_monitor(&self, pod: &Pod) -> Result<(), Refusal> {
        let mut containers = pod.spec.containers.iter();
        let monitor = containers.find(|it| list(&it.args) == ["monitor"]);
        let (Some(monitor), Some(_)) = (monitor, pod.label(MONITOR_LABEL)) else {
            return Ok(());
        };
        let found = repository(monitor.image.as_deref().unwrap_or_default());
        let own = repository(self.image);
        let cause = match found == own {
            true => "it is not as the operator made it:".into(),
            false => format!(
                "its image is {found} and the operator's is {own}: set the Helm value \
                 image.repository to the name that other webhooks leave as it is, or"
            ),
        };
        Reason::AlteredMonitor.refuse(format!(
            "a monitor cannot run beside a sidecar, and this pod would need one, since {cause} \
             have other webhooks skip pods with the label {MONITOR_LABEL}"
        ))
    }

    fn check_no_bypass(&self, pod: &Pod, annotations: &PodAnnotations) -> Result<(), Refusal> {
        let secrets: Vec<_> = annotations
            .credentials
            .values()
            .map(String::as_str)
            .collect();
        bypass::check_not_forged(pod, self.image)?;
        bypass::check_pod(pod, &secrets)?;
        bypass::check_pod_users(pod)
    }

    fn capture(&self, requested: Option<Capture>) -> Result<Capture, Refusal> {
        let (labels, notes) = (self.namespace.labels(), self.namespace.annotations());
        let of_namespace = || {
            let text = notes
                .get(CAPTURE_ANNOTATION)
                .or(labels.get(CAPTURE_ANNOTATION))?;
            let placed = |it: Refusal| {
                it.reason
                    .because(format!("on the namespace, {}", it.message))
            };
            Some(annotations::capture(text).map_err(placed))
        };
        let level = labels
            .get(POD_SECURITY_LABEL)
            .filter(|level| *level != "privileged");
        match (requested.map(Ok).or_else(of_namespace).transpose()?, level) {
            (Some(Capture::Redirect), Some(level)) => Reason::CannotCapture.refuse(format!(
                "redirect needs NET_ADMIN, which Pod Security {level} forbids in this namespace: \
                 remove {CAPTURE_ANNOTATION} to use loopback"
            )),
            (Some(capture), _) => Ok(capture),
            (None, Some(_)) => Ok(Capture::Loopback),
            (None, None) => Ok(self.options.capture),
        }
    }

    /// OpenShift admits only users of the namespace's range, given as `first/count` or `first-last`.
    /// Applications get the first, and Istio's proxy the last. Redirect needs privileges that allow
    /// any user, and a pod in a user namespace has a range of its own.
    fn openshift_user(&self, pod: &Pod, capture: Capture) -> Option<u32> {
        if capture == Capture::Redirect || pod.spec.host_users == Some(false) {
            return None;
        }
        let range = self
            .namespace
            .annotations()
            .get(OPENSHIFT_USERS_ANNOTATION)?;
        let (first, second) = range.split_once(['/', '-'])?;
        let (first, second): (u32, u32) = (first.parse().ok()?, second.parse().ok()?);
        let last = match range.contains('/') {
            true => first.checked_add(second)?.checked_sub(1)?,
            false => second,
        };
        Some(first.max(last.saturating_sub(1)))
    }

    /// Under Enforce the pod cannot opt out, choose its capture or leave a connection uncovered.
    fn overrule(&self, plan: &mut Plan) {
        let ignored = |name| format!("{name} is ignored: this namespace enforces Topicveil");
        if plan.annotations.inject == Some(false) {
            plan.warnings.push(ignored(INJECT_ANNOTATION));
        }
        if plan
            .annotations
            .capture
            .is_some_and(|requested| requested != plan.capture)
        {
            plan.warnings.push(ignored(CAPTURE_ANNOTATION));
        }
        for (name, spec) in self.connections {
            if plan.annotations.connections.contains(name) {
                continue;
            }
            if plan.capture == Capture::Loopback && hosts(spec).any(is_address) {
                let warning =
                    format!("KafkaConnection {name} is not captured: loopback needs host names");
                plan.warnings.push(warning);
            } else {
                plan.connections.push(name.clone());
            }
        }
    }

    /// For a pod whose runtime may be unable to share a hosts file. `hostAliases` are fixed at
    /// admission, and take no name with a final dot. Returns warnings.
    fn check_aliases_suffice(plan: &Plan) -> Result<Vec<String>, Refusal> {
        let Some(specs) = &plan.specs else {
            return Ok(vec![
                "without its KafkaConnection the pod gets a shared hosts file, which Kata cannot \
                 mount: if it does not start, recreate it once the connection exists"
                    .into(),
            ]);
        };
        let mut warnings = Vec::new();
        for (connection, spec) in plan.connections.iter().zip(specs) {
            let Some(host) = hosts(spec).find(|it| it.ends_with('.')) else {
                continue;
            };
            let message = format!(
                "with a runtimeClassName, loopback cannot capture {host} of KafkaConnection \
                 {connection}: drop the final dot there and in the application, or use redirect"
            );
            if hosts(spec).all(|it| it.ends_with('.')) {
                return Reason::CannotCapture.refuse(message);
            }
            warnings.push(message);
        }
        Ok(warnings)
    }

    fn check_loopback_works(&self, pod: &Pod, connections: &[String]) -> Result<(), Refusal> {
        let mut captured = BTreeSet::new();
        for connection in connections {
            for host in self.connections.get(connection).into_iter().flat_map(hosts) {
                if is_address(host) {
                    return Reason::CannotCapture.refuse(format!(
                        "loopback captures names, and KafkaConnection {connection} lists the \
                         address {host}: list a host name, or use redirect"
                    ));
                }
                captured.insert(loopback_address(host));
            }
        }
        for alias in list(&pod.spec.host_aliases)
            .iter()
            .filter(|it| !is_our_alias(it))
        {
            let mut names = list(&alias.hostnames).iter();
            if let Some(host) = names.find(|host| captured.contains(&loopback_address(host))) {
                return Reason::CannotCapture.refuse(format!(
                    "loopback must point {host} at the sidecar: remove it from spec.hostAliases"
                ));
            }
        }
        for (_, container) in pod.app_containers() {
            let mut mounts = list(&container.volume_mounts).iter();
            if mounts.any(|it| it.mount_path == HOSTS_PATH && !is_our_hosts_mount(it)) {
                return Reason::CannotCapture.refuse(format!(
                    "container {:?} mounts its own {HOSTS_PATH}, which loopback needs: remove the mount",
                    container.name
                ));
            }
        }
        Ok(())
    }
}

fn check_can_hold_sidecar(pod: &Pod) -> Result<(), Refusal> {
    let spec = &pod.spec;
    if spec.host_network == Some(true) {
        return Reason::HostNetwork.refuse(
            "with hostNetwork, capture would take over the node's own traffic: remove spec.hostNetwork",
        );
    }
    let selected = spec
        .node_selector
        .as_ref()
        .and_then(|it| it.get("kubernetes.io/os"));
    if spec
        .os
        .iter()
        .map(|os| &os.name)
        .chain(selected)
        .any(|os| os == "windows")
    {
        return Reason::Windows
            .refuse("the sidecar runs only on Linux: cover this pod's topics with a TopicMonitor");
    }
    match spec.containers.iter().find(|it| is_our_container(&it.name)) {
        Some(container) => Reason::ReservedName.refuse(format!(
            "the name {:?} is the sidecar's: rename that container",
            container.name
        )),
        None => Ok(()),
    }
}

fn hosts(spec: &KafkaConnectionSpec) -> impl Iterator<Item = &str> {
    spec.bootstrap
        .iter()
        .filter_map(|address| Some(split_address(address)?.0))
}

fn is_address(host: &str) -> bool {
    host.parse::<IpAddr>().is_ok()
}

impl fmt::Display for Skip {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::NotAsked => {
                "NotAsked: it lacks the annotation topicveil.dev/inject: \"true\", and its \
                 namespace does not enforce"
            }
            Self::Exempt => "Exempt: its service account is exempt from Enforce",
            Self::Monitor => "Monitor: it runs a TopicMonitor",
        })
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let why = if self.enforced {
            "the namespace enforces it"
        } else {
            "the pod asks for it"
        };
        let connections = self.connections.join(", ");
        write!(
            formatter,
            "sidecar with {} capture of {connections}, as {why}",
            self.capture
        )
    }
}

#[cfg(test)]
mod tests;
