//! The broker, the proxies, the monitor and the applications.

use std::net::Ipv4Addr;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use jiff::Timestamp;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use tempfile::TempDir;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use topicveil_api::{Receipt, SubjectCommand, SubjectOutcome, Workload};
use topicveil_backends::{Direct, DirectOptions, Keyring};
use topicveil_crds::{Manifests, Resource, TopicMonitorSpec};
use topicveil_detect::Detectors;
use topicveil_engine::{SchemaFormat, SchemaId, SchemaSource, SubjectDigest};
use topicveil_monitor::MonitorError;
use topicveil_monitor::discovery::{Inventory, Sampler};
use topicveil_monitor::verify::{Scope, TopicVerifier, Verification};
use topicveil_rules::{Action, DEFAULT_CONNECTION, DEFAULT_KEY, Detector, PiiRuleSpec, Rule};
use topicveil_runtime::Inspector;
use topicveil_sidecar::{Proxy, ProxyOptions};

use super::clients::{Events, PARTITIONS, Reader, Writer};
use super::customer::{Customer, SCHEMA, SCHEMA_ID};
use crate::subjects::Store;

pub const SOURCE: &str = "demo.customer";
pub const COPY: &str = "demo.transform.customer";
pub const REWRITTEN: &str = "demo.customer.v2";
pub const MEMBERS: &str = "demo.members";
pub const TICKETS: &str = "support.tickets";
pub const PROXY_EVENTS: &str = "demo.data.violation";
pub const MONITOR_EVENTS: &str = "demo.data.violation.monitor";
pub const CARD_FIELD: &str = "creditCardNumber";

const MANIFESTS: &str = concat!(
    include_str!("rules.yaml"),
    "\n---\n",
    include_str!("access.yaml"),
    "\n---\n{apiVersion: topicveil.dev/v1alpha1, kind: AccessPolicy, metadata: {name: members},
      spec: {topics: [demo.members], grants: [{serviceAccounts: [demo/consumer], keys: [default]}]}}",
);

/// Fields are dropped in order, so the broker outlasts its clients.
pub struct World {
    pub producer: Writer,
    pub producer_bootstrap: String,
    pub copier: (Reader, Writer),
    pub consumer: Reader,
    consumer_bootstrap: String,
    /// These go straight to the broker.
    pub outside_reader: Reader,
    pub outside_writer: Writer,
    pub proxy_events: Events,
    pub monitor_events: Events,
    services: Services,
}

type RunningMonitor = (oneshot::Sender<()>, JoinHandle<Result<(), MonitorError>>);

struct Services {
    manifests: Manifests,
    controls: Vec<(Arc<Direct>, Arc<Inspector>)>,
    proxies: Vec<Proxy>,
    monitor: Option<RunningMonitor>,
    keys: TempDir,
    broker: MockCluster<'static, DefaultProducerContext>,
}

impl World {
    pub async fn start() -> anyhow::Result<Self> {
        let mut services = Services::start()?;
        services.start_monitor().await?;
        let broker = services.broker.bootstrap_servers();
        let producer_bootstrap = services.start_proxy("producer").await?;
        let copier = services.start_proxy("copier").await?;
        let consumer = services.start_proxy("consumer").await?;
        Ok(Self {
            producer: Writer::new("producer", &producer_bootstrap)?,
            producer_bootstrap,
            copier: (
                Reader::new("copier", &copier, SOURCE)?,
                Writer::new("copier", &copier)?,
            ),
            consumer: Reader::new("consumer", &consumer, COPY)?,
            consumer_bootstrap: consumer,
            outside_reader: Reader::new("outsider", &broker, SOURCE)?,
            outside_writer: Writer::new("outsider", &broker)?,
            proxy_events: Events::new(&broker, PROXY_EVENTS)?,
            monitor_events: Events::new(&broker, MONITOR_EVENTS)?,
            services,
        })
    }

    pub fn rules(&self) -> Vec<Rule> {
        let documents = self.services.manifests.documents.iter();
        documents
            .filter_map(|it| it.resource.rule_set())
            .flat_map(|spec| spec.rules)
            .collect()
    }

    pub async fn set_card_action(&mut self, action: Action) -> anyhow::Result<()> {
        self.edit_rules(|spec| {
            let is_card = |rule: &&mut Rule| rule.field.as_deref() == Some(CARD_FIELD);
            spec.rules
                .iter_mut()
                .filter(is_card)
                .for_each(|rule| rule.action = action);
        })
        .await
    }

    /// Returns once every proxy and the monitor hold the edit.
    pub async fn edit_rules(&mut self, edit: impl Fn(&mut PiiRuleSpec)) -> anyhow::Result<()> {
        let Services {
            manifests,
            controls,
            ..
        } = &mut self.services;
        for document in &mut manifests.documents {
            if let Resource::PiiRule(spec) = &mut document.resource {
                edit(spec);
            }
        }
        for (direct, inspector) in controls {
            let mut policies = inspector.policies();
            direct.reload(manifests)?;
            policies.changed().await?;
        }
        Ok(())
    }

    /// Samples a topic, as `topicveil scan` does.
    pub async fn scan(&mut self, topic: &str) -> anyhow::Result<Inventory> {
        let inspector = self.services.inspector("scanner").await?;
        let connection = inspector
            .connection(DEFAULT_CONNECTION)
            .context("no connection")?;
        tokio::task::block_in_place(|| {
            let sampler = Sampler::connect(
                &connection,
                &Default::default(),
                tokio::runtime::Handle::current(),
            )?;
            let sample = sampler.choose(topic, &Vec::from_iter(0..PARTITIONS), 1000)?;
            let mut inventory = Inventory::new(topic, Detectors::new(Detector::ALL));
            sampler.read(
                &sample,
                &mut inspector.topic(DEFAULT_CONNECTION, topic),
                &mut inventory,
                &mut |_| ControlFlow::Continue(()),
            )?;
            Ok(inventory)
        })
    }

    /// Reads a whole topic, as `topicveil verify` does.
    pub async fn verify(&mut self, topic: &str) -> anyhow::Result<Verification> {
        let (started, inspector) = (Timestamp::now(), self.services.inspector("auditor").await?);
        let connection = inspector.connection(DEFAULT_CONNECTION);
        let verifier = TopicVerifier {
            inspector: &inspector,
            connection: &*connection.context("no connection")?,
            credentials: &Default::default(),
            credentials_folder: None,
            detectors: &[],
        };
        let topics =
            tokio::task::block_in_place(|| verifier.verify(&[topic.into()], &mut |_, _| {}))?;
        Ok(Verification::of_topics(
            &inspector,
            started,
            Scope::default(),
            topics,
        ))
    }

    /// Reads a topic from its beginning, straight from the broker.
    pub fn history_of(&self, topic: &str) -> anyhow::Result<Reader> {
        Reader::new("history", &self.services.broker.bootstrap_servers(), topic)
    }

    /// The granted consumer reads a topic from its beginning. The customers are in the order of their IDs.
    pub async fn consume_again(&self, topic: &str, count: usize) -> anyhow::Result<Vec<Customer>> {
        let reader = Reader::new("consumer", &self.consumer_bootstrap, topic)?;
        let mut customers = Vec::new();
        for _ in 0..count {
            customers.push(reader.next_customer().await?);
        }
        customers.sort_by_key(|it| it.id);
        Ok(customers)
    }

    /// As `topicveil subjects erase` does.
    pub async fn erase(&self, id: i64) -> anyhow::Result<Receipt> {
        let store = Store::Keyring(Keyring::existing(&self.services.keyring())?.into());
        let command = SubjectCommand::Erase(Vec::from_iter(SubjectDigest::of(&id.to_string())));
        match store.run(DEFAULT_KEY, command).await? {
            SubjectOutcome::Erased(receipt) => Ok(receipt),
            _ => anyhow::bail!("there is no receipt"),
        }
    }

    /// Stops the monitor while its broker is still there.
    pub async fn stop(&mut self) -> anyhow::Result<()> {
        if let Some((stop, monitor)) = self.services.monitor.take() {
            drop(stop);
            monitor.await??;
        }
        Ok(())
    }
}

impl Services {
    fn start() -> anyhow::Result<Self> {
        let broker = MockCluster::new(1)?;
        for topic in [
            SOURCE,
            COPY,
            REWRITTEN,
            MEMBERS,
            TICKETS,
            PROXY_EVENTS,
            MONITOR_EVENTS,
        ] {
            broker.create_topic(topic, PARTITIONS, 1)?;
        }
        Ok(Self {
            manifests: Manifests::parse("examples/customers", MANIFESTS)?,
            controls: Vec::new(),
            proxies: Vec::new(),
            monitor: None,
            keys: TempDir::new().context("cannot make a temporary folder for the keyring")?,
            broker,
        })
    }

    fn keyring(&self) -> PathBuf {
        self.keys.path().join("keyring.json")
    }

    async fn inspector(&mut self, service_account: &str) -> anyhow::Result<Arc<Inspector>> {
        let workload = Workload::account("demo", service_account);
        let schema = SchemaSource {
            format: SchemaFormat::Avro,
            text: SCHEMA.into(),
            references: Vec::new(),
            tags: Default::default(),
        };
        let direct = Direct::start(DirectOptions {
            manifests: self.manifests.clone(),
            bootstrap: vec![self.broker.bootstrap_servers()],
            violations_topic: Some(PROXY_EVENTS.into()),
            keyring: Some(self.keyring()),
            workload: Some(workload),
            schemas: [(SchemaId::Id(SCHEMA_ID.into()), schema)].into(),
            ..DirectOptions::default()
        })
        .await?;
        let inspector = Inspector::start(direct.clone()).await;
        self.controls.push((direct, inspector.clone()));
        Ok(inspector)
    }

    /// Gives the address that the application takes for its broker's.
    async fn start_proxy(&mut self, service_account: &str) -> anyhow::Result<String> {
        let options = ProxyOptions::new((Ipv4Addr::LOCALHOST, 0).into());
        let proxy = Proxy::start(self.inspector(service_account).await?, options).await?;
        let address = proxy.address().to_string();
        self.proxies.push(proxy);
        Ok(address)
    }

    async fn start_monitor(&mut self) -> anyhow::Result<()> {
        let options = topicveil_monitor::Options {
            spec: TopicMonitorSpec {
                topics: vec![SOURCE.into(), COPY.into()],
                violations_topic: Some(MONITOR_EVENTS.into()),
                ..TopicMonitorSpec::default()
            },
            connection: DEFAULT_CONNECTION.into(),
            group: "monitor".into(),
            credentials: None,
        };
        let (inspector, ready) = (self.inspector("monitor").await?, watch::Sender::new(false));
        let (stop, stopped) = oneshot::channel();
        let monitor =
            topicveil_monitor::run(inspector, options, ready, async { drop(stopped.await) });
        self.monitor = Some((stop, tokio::spawn(monitor)));
        Ok(())
    }
}
