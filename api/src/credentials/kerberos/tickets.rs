//! The tickets of one login. With a keytab at hand, each is replaced and never renewed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::ticket::Ticket;
use super::{Kerberos, Principal, kdc};
use crate::ControlError;
use crate::credentials::kept::Kept;

const MAX_BROKERS: usize = 1024;
const MAX_REALMS: usize = 8;

#[derive(Default)]
pub struct Tickets {
    granting: Arc<Mutex<Kept<Ticket>>>,
    /// By host.
    brokers: HashMap<String, Kept<Ticket>>,
}

impl Tickets {
    pub async fn for_broker(
        &mut self,
        login: &Kerberos,
        host: &str,
    ) -> Result<Ticket, ControlError> {
        if self.brokers.len() >= MAX_BROKERS && !self.brokers.contains_key(host) {
            self.brokers.clear();
        }
        let kept = self.brokers.entry(host.into()).or_default();
        let (granting, login, host) = (self.granting.clone(), login.clone(), host.to_owned());
        let ask = async move {
            let own = login.clone();
            let log_in = async move { kdc::log_in(&own).await };
            let shown = granting.lock().await.get(log_in).await?;
            let issued = follow_realms(&login, shown, &host).await;
            // The realm's own key may have changed, which voids the ticket that we showed.
            if let Err(ControlError::Refused(_)) = issued {
                *granting.lock().await = Kept::default();
            }
            issued
        };
        kept.get(ask).await
    }

    pub fn forget(&mut self, host: &str) {
        self.brokers.remove(host);
    }
}

/// Goes to the realm that `[domain_realm]` names for the host, or wherever the KDCs refer us.
async fn follow_realms(
    login: &Kerberos,
    mut granting: Ticket,
    host: &str,
) -> Result<(Ticket, Duration), ControlError> {
    let host = host.trim_end_matches('.').to_ascii_lowercase();
    let mut goal = login.realms.of_host(&host);
    for _ in 0..MAX_REALMS {
        let realm = granting.grants_in().unwrap_or(&login.principal.realm);
        goal = goal.filter(|goal| !goal.eq_ignore_ascii_case(realm));
        let names = match goal {
            Some(goal) => vec!["krbtgt".into(), goal.into()],
            None => vec![login.service.clone(), host.clone()],
        };
        let realm = realm.into();
        let (ticket, lifetime) = kdc::ask(login, &granting, &Principal { names, realm }).await?;
        if ticket.grants_in().is_none() {
            return Ok((ticket, lifetime));
        }
        granting = ticket;
    }
    Err(ControlError::Invalid(format!(
        "the KDCs refer us through more than {MAX_REALMS} realms for {host}: \
         name its realm under [domain_realm] in `krb5.conf`"
    )))
}
