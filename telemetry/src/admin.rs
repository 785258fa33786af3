use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use warp::Filter;
use warp::http::StatusCode;
use warp::reply::{with_header, with_status};

use super::render_metrics;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// `[::]` means every address, also on a node whose kernel has no IPv6.
pub fn bindable(address: SocketAddr) -> SocketAddr {
    if address.ip() == Ipv6Addr::UNSPECIFIED
        && std::net::TcpListener::bind((address.ip(), 0)).is_err()
    {
        return (Ipv4Addr::UNSPECIFIED, address.port()).into();
    }
    address
}

/// Binds `address`, then serves `/metrics`, `/ready` and `/live` in the background.
pub async fn serve_admin(address: SocketAddr, ready: watch::Receiver<bool>) -> io::Result<()> {
    let listener = TcpListener::bind(bindable(address))
        .await
        .map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("cannot serve metrics on {address}: {error}"),
            )
        })?;
    tracing::info!(address = %listener.local_addr()?, "serving /metrics, /ready and /live");
    serve(listener, ready);
    Ok(())
}

fn serve(listener: TcpListener, ready: watch::Receiver<bool>) {
    let metrics =
        warp::path!("metrics").map(|| with_header(render_metrics(), "content-type", OPEN_METRICS));
    let ready = warp::path!("ready").map(move || match *ready.borrow() {
        true => with_status("ready\n", StatusCode::OK),
        false => with_status("not ready\n", StatusCode::SERVICE_UNAVAILABLE),
    });
    let live = warp::path!("live").map(|| "live\n");
    let routes = warp::get().and(metrics.or(ready).or(live));
    tokio::spawn(warp::serve(routes).incoming(listener).run());
}

/// Resolves on SIGTERM or Ctrl-C.
pub async fn shutdown_signal() {
    let received = async |kind| match signal(kind) {
        Ok(mut signals) => signals.recv().await,
        // With no handler, the signal ends the process by itself.
        Err(_) => std::future::pending().await,
    };
    tokio::select! {
        _ = received(SignalKind::terminate()) => {}
        _ = received(SignalKind::interrupt()) => {}
    }
}

#[cfg(test)]
mod tests {
    use prometheus_client::metrics::counter::Counter;

    use super::*;
    use crate::register;

    #[tokio::test]
    async fn probes_follow_readiness_and_metrics_carry_the_prefix() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (ready, watched) = watch::channel(false);
        serve(listener, watched);
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let get = async |path| {
            client
                .get(format!("http://{address}/{path}"))
                .send()
                .await
                .unwrap()
        };

        assert_eq!(get("live").await.status(), 200);
        assert_eq!(get("ready").await.status(), 503);
        ready.send_replace(true);
        assert_eq!(get("ready").await.status(), 200);

        register::<Counter>("probes", "Probes", Counter::default()).inc_by(3);
        let text = get("metrics").await.text().await.unwrap();
        assert!(text.contains("\ntopicveil_probes_total 3\n"), "{text}");
    }
}
