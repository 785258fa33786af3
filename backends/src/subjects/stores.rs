use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use topicveil_api::SecretData;

use super::store::Result;
use super::{PostgresStore, SubjectLog};
use crate::lock;

/// Connections to PostgreSQL, which are made anew when their credentials change.
#[derive(Default)]
pub struct PostgresLogs(Mutex<HashMap<String, (SecretData, Arc<SubjectLog>)>>);

impl PostgresLogs {
    /// `name` is that of the credentials.
    pub fn get(&self, name: &str, credentials: SecretData) -> Result<Arc<SubjectLog>> {
        let mut open = lock(&self.0);
        if let Some((_, log)) = open.get(name).filter(|it| it.0 == credentials) {
            return Ok(log.clone());
        }
        let log = Arc::new(SubjectLog::new(PostgresStore::new(&credentials)?));
        open.insert(name.into(), (credentials, log.clone()));
        Ok(log)
    }
}
