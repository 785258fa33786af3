//! Start-up and shutdown.

use std::net::{Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::watch;
use topicveil_telemetry as telemetry;

use crate::admission::{self, Admission, ChangeAudit};
use crate::api::ControlApi;
use crate::certificates::{CertificateError, Certificates};
use crate::controllers::Controllers;
use crate::leader::Election;
use crate::replica_status::{ConnectedPods, ReplicaStatusWriter};
use crate::server::{self, Phase, Server};
use crate::services::Services;
use crate::store::Store;
use crate::{Settings, metrics, model};

/// Time for every node to stop sending this pod new connections.
const LEAVING: Duration = Duration::from_secs(5);
/// Time for GOAWAY to arrive, so that a sidecar whose stream ends does not ask here again.
const CLOSING: Duration = Duration::from_millis(250);
const DRAIN: Duration = Duration::from_secs(15);

pub struct Options {
    pub settings: Settings,
    pub injection: admission::Options,
    /// Of the pod that this replica runs in.
    pub pod_uid: Option<String>,
    pub listen: SocketAddr,
    pub admin_port: u16,
    pub audit_interval: Duration,
    /// How often each KMS is asked whether what is stored still opens.
    pub kms_check_interval: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot reach Kubernetes: {0}")]
    Client(kube::Error),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, std::io::Error),
    #[error("{0}")]
    Certificate(CertificateError),
}

/// Runs one replica until it is told to stop.
pub async fn run(options: Options) -> Result<(), StartError> {
    let settings = Arc::new(options.settings);
    let mut stop = tokio::spawn(telemetry::shutdown_signal());
    let (ready, readiness) = watch::channel(false);
    metrics::initialise();
    let admin = (Ipv6Addr::UNSPECIFIED, options.admin_port).into();
    telemetry::serve_admin(admin, readiness)
        .await
        .map_err(|error| StartError::Listen(admin, error))?;
    let client = kube::Client::try_default()
        .await
        .map_err(StartError::Client)?;

    let prepare = async {
        let certificates = Certificates::start(client.clone(), &settings).await;
        let certificates = certificates.map_err(StartError::Certificate)?;
        let store = Store::start(&client, &settings.namespace).await;
        let models = model::start(client.clone(), store.clone()).await;
        Ok((certificates, models, store))
    };
    let (certificates, models, store) = tokio::select! {
        prepared = prepare => prepared?,
        _ = &mut stop => return Ok(()),
    };

    let (phase, phases) = watch::channel(Phase::Serving);
    let pods = Arc::new(ConnectedPods::default());
    let authority = certificates.authority();
    let services = Services::start(
        &client,
        &settings,
        store.clone(),
        models.clone(),
        options.audit_interval,
    );
    let audit = ChangeAudit::new(
        &client,
        &settings.namespace,
        store.clone(),
        models.clone(),
        services.clone(),
    );
    let server = Server {
        admission: Admission::new(
            client.clone(),
            settings.clone(),
            options.injection,
            authority.clone(),
        )
        .in_replica(models.clone(), audit),
        control: ControlApi::new(
            &client,
            store.clone(),
            models.clone(),
            pods.clone(),
            phases.clone(),
            services.clone(),
        ),
        phase: phases,
    };
    let tls = server::tls(certificates.resolver())
        .map_err(|error| StartError::Certificate(error.into()))?;
    let address = telemetry::bindable(options.listen);
    let listener = TcpListener::bind(address)
        .await
        .map_err(|error| StartError::Listen(address, error))?;
    let server = tokio::spawn(server.serve(listener, tls));
    ready.send_replace(true);
    tracing::info!(%address, "serving");

    let (leading, leadership) = watch::channel(false);
    let controllers = Controllers::new(
        client.clone(),
        settings.clone(),
        store.clone(),
        models.clone(),
        authority,
        services.clone(),
    );
    let kms_checks = controllers.clone();
    let kms_checks =
        tokio::spawn(kms_checks.check_wrappings(options.kms_check_interval, leadership.clone()));
    tokio::spawn(controllers.run(leadership));
    let mut election = Election::new(&client, &settings);
    let status_writer = ReplicaStatusWriter::new(&client, &settings, options.pod_uid);

    let serve_then_leave = async {
        tokio::select! {
            () = election.campaign(&leading) => {}
            _ = stop => {}
        }
        tracing::info!("shutting down");
        ready.send_replace(false);
        // A channel that closes on `true` would start the controllers again and again.
        leading.send_replace(false);
        drop(leading);
        phase.send_replace(Phase::Leaving);
        let resign = tokio::time::timeout(LEAVING, election.resign());
        let last_check = tokio::time::timeout(LEAVING, kms_checks);
        let (resigned, checked, ()) = tokio::join!(resign, last_check, tokio::time::sleep(LEAVING));
        if checked.is_err() {
            tracing::warn!("the last check of the keys' wrapping did not finish in time");
        }
        if let Ok(Err(error)) = resigned {
            tracing::info!(%error, "the Lease is left to run out");
        }
        phase.send_replace(Phase::Closing);
        tokio::time::sleep(CLOSING).await;
        phase.send_replace(Phase::Closed);
    };
    tokio::select! {
        () = serve_then_leave => {}
        () = status_writer.follow(&pods, models, store) => {}
    }
    let (withdrawn, drained) = tokio::join!(
        status_writer.withdraw(),
        tokio::time::timeout(DRAIN, server)
    );
    services.publish_audit(true).await;
    if let Err(error) = withdrawn {
        tracing::info!(%error, "the replica's status is left to run out");
    }
    if drained.is_err() {
        tracing::warn!("some connections did not finish in time");
    }
    Ok(())
}
