use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use super::CredentialsError;

/// Kubernetes' own limit on a Secret.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Text that cannot be logged by accident.
#[derive(Clone, PartialEq, Eq, serde::Deserialize)]
pub struct Hidden(String);

impl Hidden {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Hidden {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Hidden {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("<hidden>")
    }
}

/// The text entries of a Secret. Binary ones, such as a PKCS #12 store, are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SecretData(BTreeMap<String, Hidden>);

impl SecretData {
    pub fn from_folder(folder: &Path) -> Result<Self, CredentialsError> {
        read_folder(folder).map_err(|error| {
            CredentialsError(format!(
                "cannot read the credentials folder {}: {error}",
                folder.display()
            ))
        })
    }

    /// An entry, without the line end that `echo` or an editor leaves.
    pub fn text(&self, name: &str) -> Option<&str> {
        Some(self.0.get(name)?.0.trim_end_matches(['\r', '\n'])).filter(|text| !text.is_empty())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn required(&self, name: &str) -> Result<&str, CredentialsError> {
        self.text(name)
            .ok_or_else(|| CredentialsError(format!("add `{name}` to the credentials")))
    }
}

impl FromIterator<(String, Vec<u8>)> for SecretData {
    fn from_iter<I: IntoIterator<Item = (String, Vec<u8>)>>(entries: I) -> Self {
        let as_text = |(name, bytes)| Some((name, Hidden(String::from_utf8(bytes).ok()?)));
        Self(entries.into_iter().filter_map(as_text).collect())
    }
}

fn read_folder(folder: &Path) -> std::io::Result<SecretData> {
    // The kubelet swaps the `..data` link; following it once keeps a key with its certificate.
    let version = folder
        .join("..data")
        .canonicalize()
        .unwrap_or_else(|_| folder.into());
    let mut entries = Vec::new();
    for entry in version.read_dir()? {
        let entry = entry?;
        let metadata = entry.path().metadata()?;
        if metadata.is_file() && metadata.len() <= MAX_FILE_BYTES {
            entries.push((
                entry.file_name().to_string_lossy().into(),
                std::fs::read(entry.path())?,
            ));
        }
    }
    Ok(entries.into_iter().collect())
}
