//! The WebAssembly modules of processors, read from ConfigMaps.

use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use quick_cache::unsync::Cache;
use topicveil_api::check_module;
use topicveil_rules::Processor;

use crate::kubernetes::{Collection, Kind};

const MAX_CACHED: usize = 64;

pub struct Modules {
    client: kube::Client,
    /// The operator's own.
    namespace: String,
    /// By namespace and SHA-256, so that one stays usable while its ConfigMap is being replaced.
    /// Not sharded, since a full shard would evict below the limit.
    cache: Mutex<Cache<(String, String), Bytes>>,
}

impl Modules {
    pub fn new(client: &kube::Client, namespace: &str) -> Self {
        Self {
            client: client.clone(),
            namespace: namespace.to_owned(),
            cache: Mutex::new(Cache::new(MAX_CACHED)),
        }
    }

    /// `namespace` is that of the rule, if it has one.
    pub async fn get(
        &self,
        namespace: Option<&str>,
        processor: &Processor,
    ) -> Result<Bytes, String> {
        let namespace = namespace.unwrap_or(&self.namespace);
        let cache = || self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (namespace.to_owned(), processor.sha256.clone());
        if let Some(bytes) = cache().get(&key) {
            return Ok(bytes.clone());
        }
        let entry = processor
            .config_map
            .as_ref()
            .ok_or("in a cluster, give it a `configMap`")?;
        let found = Collection::new(&self.client, Kind::ConfigMap, Some(namespace))
            .get(&entry.name)
            .await;
        let bytes =
            found
                .map_err(|error| error.to_string())?
                .and_then(|map| match map.data["binaryData"][&entry.key].as_str() {
                    Some(encoded) => base64_simd::STANDARD.decode_to_vec(encoded).ok(),
                    None => map.data["data"][&entry.key].as_str().map(Vec::from),
                });
        let bytes = bytes.ok_or_else(|| {
            format!(
                "create the ConfigMap {} in {namespace}, with the key {}",
                entry.name, entry.key
            )
        })?;
        check_module(&bytes, &processor.sha256).map_err(|error| error.to_string())?;
        let bytes = Bytes::from(bytes);
        cache().insert(key, bytes.clone());
        Ok(bytes)
    }
}
