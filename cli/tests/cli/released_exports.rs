//! Compiles only while every name that release 0.1.0 exported is still where it was.

#![allow(deprecated, unused_imports)]

mod crds {
    use topicveil_crds::{
        API_VERSION, AccessPolicy, AccessPolicySpec, Action, AwsKms, ClusterPiiRule,
        ClusterPiiRuleSpec, ConfigMapEntry, ConnectionTls, DEFAULT_CONNECTION, DEFAULT_KEY,
        Detector, Direction, Discovery, Document, Encrypt, EncryptionKey, EncryptionKeySpec,
        Framing, GROUP, Grant, KafkaConnection, KafkaConnectionSpec, KeyStatus, KmsSpec,
        ManifestError, Manifests, Mask, MatchType, MonitorStatus, OnUnreadable, Part, PiiRule,
        PiiRuleSpec, Processor, Resource, Rule, RuleStatus, SchemaRegistry, SpecError, StartFrom,
        Status, TopicMonitor, TopicMonitorSpec, Ungranted, Vault, definitions, glob_matches,
        is_purpose, parse_period, parse_retention, split_address, topics_match,
    };

    mod pod {
        use topicveil_crds::pod::{
            ADMIN_PORT, CAPTURE_ANNOTATION, CAPTURE_CONTAINER, CAPTURE_VARIABLE,
            CONNECTION_ANNOTATION, CONNECTIONS_VARIABLE, CREDENTIALS_ANNOTATION,
            CREDENTIALS_FOLDER, Capture, ENFORCE_LABEL, HOSTS_FILE_VARIABLE, INJECT_ANNOTATION,
            MONITOR_GROUP_VARIABLE, MONITOR_LABEL, MONITOR_SPEC_VARIABLE, OPERATOR_CA_VARIABLE,
            OPERATOR_URL_VARIABLE, PORTS_VARIABLE, PURPOSE_ANNOTATION, PURPOSE_VARIABLE,
            REDIRECT_PORT, SIDECAR_CONTAINER, SIDECAR_GROUP_VARIABLE, SIDECAR_LABEL, SIDECAR_UID,
            STATE_FOLDER, TOKEN_AUDIENCE, TOKEN_FILE, TOKEN_FOLDER, loopback_address,
            loopback_aliases,
        };
    }
}

mod engine {
    use topicveil_engine::{
        Access, Actor, Bound, Circumstances, Engine, Filter, Finding, Generation, GenerationId,
        Header, KeyError, Layout, Leaf, Lookup, Module, Need, Outcome, OwnedHeader, ReaderKey,
        Record, Resources, RuleError, RuleSet, Schema, SchemaFormat, SchemaId, SchemaReference,
        SchemaSource, TopicRules, Verdict, WriterKey, WriterMaterial, validate,
    };

    mod detect {
        use topicveil_engine::detect::{
            Detector, Detectors, NOTICE, Span, is_proper_name, training,
        };
    }
}

mod control {
    use topicveil_control::{
        AUDIT_INTERVAL, AuditEvent, AuditKind, Auditor, BrokerTls, CONNECTION_HEADER, Connection,
        Control, ControlError, Counts, Credentials, CredentialsError, Direct, DirectOptions, Event,
        EventFolder, GenerationAnswer, HeldRuleSet, Hidden, Identity, Inspector, KafkaContext,
        KafkaPublisher, KeyFile, Keyring, Keysmith, Login, MAX_EVENTS_PER_REQUEST,
        MAX_USAGES_PER_REQUEST, Material, OAuth, OAuthToken, OperatorClient, Origin,
        PURPOSE_HEADER, Policy, PolicyGrant, PolicyRuleSet, Registry, Report, Restriction,
        ScramHash, SecretData, StoredGeneration, Subject, Tally, Topic, Usage, Violation,
        ViolationDetail, Warning, Workload, broker_tls, check_module, check_rules, grants_of,
        kafka_config, log_events, restrictions_of,
    };

    mod telemetry {
        use topicveil_control::telemetry::{
            BoundedLabel, Guard, OTHER_LABEL, adopt_context, init, init_plain, inject_context,
            register, render_metrics, serve_admin, shutdown_signal,
        };
    }
}

mod sidecar {
    use topicveil_sidecar::{Proxy, ProxyError, ProxyOptions};

    mod pod {
        use topicveil_sidecar::pod::{
            FirewallError, Sidecar, SidecarOptions, install_redirect, wait_for_ports,
        };
    }
}

mod monitor {
    use topicveil_monitor::{MonitorError, Options, columns, run};

    mod discovery {
        use topicveil_monitor::discovery::{
            Inventory, Sample, SampleError, Sampler, suggest, table,
        };
    }

    mod lineage {
        use topicveil_monitor::lineage::Lineage;
    }
}

mod operator {
    use topicveil_operator::{Cluster, ClusterError, Options, Settings, StartError, run};

    mod admission {
        use topicveil_operator::admission::{
            Admission, Options, Preview, PreviewError, ReviewError, Verdict, bypassable,
            wants_sidecar,
        };
    }

    mod keys {
        use topicveil_operator::keys::ClusterKeys;
    }

    mod status {
        use topicveil_operator::status::{
            Operator, Overview, Replica, Resource, Spread, Workload, gather,
        };
    }
}

mod files {
    use topicveil_files::{
        Converter, Destination, Dialect, Draft, FileError, Format, Found, Input, JsonLines, Line,
        Malformed, Pass, Selection, Subjects, Summary, Target, Task, Watcher, draft_path,
        find_files,
    };
}
