//! Makes the client of a bucket from the environment, once.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use object_store::ClientConfigKey;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as S3Key};
use object_store::azure::{AzureConfigKey as AzureKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey as GcsKey};

use super::Store;
use super::blobs::Blobs;
use super::errors::{invalid, misconfigured, no_credentials};
use super::gcs::Gcs;
use super::hdfs::Hdfs;
use super::http::{Http, RETRIES, Signer};
use super::location::{Bucket, Kind};
use super::runtime::run;

static STORES: LazyLock<Mutex<HashMap<Bucket, Arc<dyn Store>>>> = LazyLock::new(Mutex::default);

pub(super) fn store(bucket: &Bucket) -> io::Result<Arc<dyn Store>> {
    let stores = || STORES.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(store) = stores().get(bucket) {
        return Ok(store.clone());
    }
    let Bucket { kind, authority } = bucket.clone();
    let store = run(async move {
        let (store, http) = match kind {
            Kind::S3 => s3(&authority)?,
            Kind::Gcs => gcs(&authority)?,
            Kind::Azure => azure(&authority)?,
            Kind::Hdfs => return Ok(Arc::new(Hdfs::connect(&authority)?) as Arc<dyn Store>),
        };
        // Later, a failure to get them would look like one of the store.
        let checked = http.signer().check_credentials().await;
        checked.map_err(|it| no_credentials(kind, &it))?;
        Ok(store)
    })?;
    Ok(stores().entry(bucket.clone()).or_insert(store).clone())
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|it| !it.is_empty())
}

fn is_on(setting: Option<String>) -> bool {
    let words = ["1", "true", "on", "yes", "y"];
    setting.is_some_and(|it| words.contains(&it.to_ascii_lowercase().as_str()))
}

fn is_plain(endpoint: Option<String>) -> bool {
    endpoint.is_some_and(|it| it.starts_with("http://"))
}

// Each store is built twice: the first finds the credentials, with which `Http` signs for the second.

fn s3(bucket: &str) -> io::Result<(Arc<dyn Store>, Http)> {
    let failed = |error| misconfigured(Kind::S3, &error);
    let mut builder = AmazonS3Builder::from_env()
        .with_bucket_name(bucket)
        .with_retry(RETRIES);
    let setting = |key| builder.get_config_value(&key);
    let is_anonymous = is_on(setting(S3Key::SkipSignature));
    if variable("AWS_PROFILE").is_some() && setting(S3Key::AccessKeyId).is_none() && !is_anonymous {
        // The machine's own role would be used in its place.
        return Err(invalid(
            "AWS_PROFILE is not read: first run eval \"$(aws configure export-credentials --format env)\"",
        ));
    }
    let region = (variable("AWS_REGION").or(variable("AWS_DEFAULT_REGION")))
        .unwrap_or_else(|| "us-east-1".into());
    let requester_pays =
        variable("AWS_REQUEST_PAYER").is_some_and(|it| it == "requester" || is_on(Some(it)));
    if is_plain(setting(S3Key::S3Endpoint).or(setting(S3Key::Endpoint))) {
        builder = builder.with_allow_http(true);
    }
    builder = builder.with_region(&region);
    let credentials = builder
        .clone()
        .build()
        .map_err(failed)?
        .credentials()
        .clone();
    builder = builder.with_credentials(credentials.clone());
    let signer = match is_anonymous {
        true => Signer::Anonymous,
        false => Signer::S3 {
            credentials,
            region,
            requester_pays,
        },
    };
    let http = Http::new(Kind::S3, signer);
    let objects = builder.with_http_connector(http.clone()).build();
    let store = Blobs::new(objects.map_err(failed)?, http.clone());
    Ok((Arc::new(store), http))
}

fn gcs(bucket: &str) -> io::Result<(Arc<dyn Store>, Http)> {
    let failed = |error| misconfigured(Kind::Gcs, &error);
    let mut builder = GoogleCloudStorageBuilder::from_env()
        .with_bucket_name(bucket)
        .with_retry(RETRIES);
    let endpoint = match variable("STORAGE_EMULATOR_HOST") {
        Some(host) => {
            // An emulator is never shown real credentials.
            builder = builder.with_bearer_token("emulator");
            let scheme = if host.contains("://") { "" } else { "http://" };
            format!("{scheme}{host}")
        }
        None => variable("GOOGLE_BASE_URL").unwrap_or("https://storage.googleapis.com".into()),
    };
    let endpoint = endpoint.trim_end_matches('/');
    builder = builder.with_base_url(endpoint);
    if is_plain(Some(endpoint.into())) {
        builder = builder.with_config(GcsKey::Client(ClientConfigKey::AllowHttp), "true");
    }
    let credentials = builder
        .clone()
        .build()
        .map_err(failed)?
        .credentials()
        .clone();
    builder = builder.with_credentials(credentials.clone());
    let signer = match is_on(builder.get_config_value(&GcsKey::SkipSignature)) {
        true => Signer::Anonymous,
        false => Signer::Gcs(credentials),
    };
    let http = Http::new(Kind::Gcs, signer);
    let objects = builder.with_http_connector(http.clone()).build();
    let store = Gcs::new(objects.map_err(failed)?, http.clone(), endpoint, bucket);
    Ok((Arc::new(store), http))
}

/// With the variables of the `az` command too.
fn azure_settings() -> MicrosoftAzureBuilder {
    let mut builder = MicrosoftAzureBuilder::from_env();
    let text = variable("AZURE_STORAGE_CONNECTION_STRING").unwrap_or_default();
    let pairs = text.split(';').filter_map(|it| it.split_once('='));
    let mut fields: HashMap<_, _> = pairs
        .map(|(name, value)| (name.trim().to_ascii_lowercase(), value.trim().to_owned()))
        .collect();
    let mut field = |name: &str| fields.remove(name);
    let account = field("accountname").or(variable("AZURE_STORAGE_ACCOUNT"));
    let host = (account.as_ref().zip(field("endpointsuffix")))
        .filter(|(_, suffix)| suffix != "core.windows.net")
        .map(|(account, suffix)| format!("https://{account}.blob.{suffix}"));
    let key = field("accountkey").or(variable("AZURE_STORAGE_KEY"));
    for (setting, value) in [
        (AzureKey::AccountName, account),
        (AzureKey::AccessKey, key),
        (AzureKey::SasKey, field("sharedaccesssignature")),
        (AzureKey::Endpoint, field("blobendpoint").or(host)),
        (AzureKey::UseEmulator, field("usedevelopmentstorage")),
    ] {
        if let Some(value) = value {
            builder = builder.with_config(setting, value);
        }
    }
    builder
}

fn azure(authority: &str) -> io::Result<(Arc<dyn Store>, Http)> {
    let failed = |error| misconfigured(Kind::Azure, &error);
    let mut builder = azure_settings().with_retry(RETRIES);
    let setting = |key| builder.get_config_value(&key);
    let (endpoint, is_anonymous) = (
        setting(AzureKey::Endpoint),
        setting(AzureKey::SkipSignature),
    );
    let is_emulator = is_on(setting(AzureKey::UseEmulator));
    let configured =
        setting(AzureKey::AccountName).or(is_emulator.then(|| "devstoreaccount1".into()));
    let (container, host) = authority.split_once('@').unwrap_or((authority, ""));
    let named = host.split('.').next().filter(|it| !it.is_empty());
    let has_endpoint = endpoint.is_some() || is_emulator;
    if has_endpoint && named.is_some() && named != configured.as_deref() {
        return Err(invalid(
            "the URL names another account than the environment's endpoint: correct one of them",
        ));
    }
    let account = named
        .map(String::from)
        .or(configured)
        .ok_or_else(|| invalid("the URL names no account: set AZURE_STORAGE_ACCOUNT"))?;
    builder = match named.is_some() && !has_endpoint {
        true => builder.with_url(format!("abfss://{authority}")),
        false => builder.with_container_name(container),
    };
    builder = builder.with_account(&account);
    if is_plain(endpoint) {
        builder = builder.with_allow_http(true);
    }
    let credentials = builder
        .clone()
        .build()
        .map_err(failed)?
        .credentials()
        .clone();
    builder = builder.with_credentials(credentials.clone());
    let signer = match is_on(is_anonymous) {
        true => Signer::Anonymous,
        false => Signer::Azure {
            credentials,
            account,
        },
    };
    let http = Http::new(Kind::Azure, signer);
    let objects = builder.with_http_connector(http.clone()).build();
    let store = Blobs::new(objects.map_err(failed)?, http.clone());
    Ok((Arc::new(store), http))
}
