//! Keeps retention and compaction off while a topic is migrated in place.

use super::copy::Copier;
use super::kafka::Client;
use super::settings::{Changes, Settings};
use super::state::{Entry, Migration, Stage};
use super::{MigrateError, Result};

impl Copier<'_> {
    /// A value that someone has set since the migration began is the one to restore.
    pub fn suspend(&mut self) -> Result<()> {
        self.settings = restored(self.client, &self.destination.name, Some(&self.migration))?;
        let suspension = self.settings.suspension();
        if suspension != self.migration.changes().0 {
            self.record(Entry::Suspending(suspension.clone()))?;
        }
        self.set(&suspension.applying())
    }

    pub fn require_suspended(&mut self) -> Result<()> {
        let (topic, (suspension, _)) = (self.destination.name.clone(), self.migration.changes());
        let Some(name) = suspension.reverted(&self.client.settings(&topic)?) else {
            return Ok(());
        };
        // Compaction would take an old copy for the successor of a newer original.
        self.suspend()?;
        Err(MigrateError::Stopped(format!(
            "something has changed {name} of {topic}: pause whatever manages the topic, such as Strimzi's Topic Operator"
        )))
    }
}

/// The topic's settings without what an unfinished migration has changed.
pub fn restored(client: &Client, topic: &str, unfinished: Option<&Migration>) -> Result<Settings> {
    let (suspension, mut roll) = unfinished.map(Migration::changes).unwrap_or_default();
    if unfinished.is_some_and(|it| it.stage >= Stage::Rolled) {
        roll = Changes::default();
    }
    Ok(client.settings(topic)?.without(&suspension).without(&roll))
}
