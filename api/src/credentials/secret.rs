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

/// The entries of a Secret.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct SecretData {
    text: BTreeMap<String, Hidden>,
    binary: BTreeMap<String, Vec<u8>>,
}

impl fmt::Debug for SecretData {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_set().entries(self.names()).finish()
    }
}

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
        Some(self.text.get(name)?.0.trim_end_matches(['\r', '\n'])).filter(|text| !text.is_empty())
    }

    /// Whether it has no text. A binary entry, such as a PKCS #12 store, does not count.
    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    pub(super) fn bytes(&self, name: &str) -> Option<&[u8]> {
        let text = self.text.get(name).map(|it| it.0.as_bytes());
        text.or_else(|| self.binary.get(name).map(Vec::as_slice))
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.text
            .keys()
            .chain(self.binary.keys())
            .map(String::as_str)
    }

    pub fn required(&self, name: &str) -> Result<&str, CredentialsError> {
        self.text(name)
            .ok_or_else(|| CredentialsError(format!("add `{name}` to the credentials")))
    }
}

impl FromIterator<(String, Vec<u8>)> for SecretData {
    fn from_iter<I: IntoIterator<Item = (String, Vec<u8>)>>(entries: I) -> Self {
        let mut data = Self::default();
        for (name, bytes) in entries {
            match String::from_utf8(bytes) {
                Ok(text) => drop(data.text.insert(name, Hidden(text))),
                Err(error) => drop(data.binary.insert(name, error.into_bytes())),
            }
        }
        data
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
