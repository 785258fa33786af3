//! The parts of a URL.

use std::io;
use std::path::Path;

use object_store::path::Path as Key;

use super::errors::invalid;
use crate::stores::{is_signed, split, split_password};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    S3,
    Gcs,
    Azure,
    Hdfs,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Bucket {
    pub kind: Kind,
    /// `BUCKET`, `CONTAINER[@ACCOUNT.HOST]`, or in HDFS `HOST:PORT`, a name service or nothing.
    pub authority: String,
}

#[derive(Debug)]
pub(super) struct Location {
    pub bucket: Bucket,
    pub root: String,
    pub key: Key,
}

impl Location {
    pub fn parse(url: &Path) -> io::Result<Self> {
        let (scheme, rest) =
            (url.to_str().and_then(split)).ok_or_else(|| invalid("this is not a URL in UTF-8"))?;
        let kind = match scheme.to_ascii_lowercase().as_str() {
            "s3" | "s3a" | "s3n" => Kind::S3,
            "gs" | "gcs" => Kind::Gcs,
            "az" | "azure" | "abfs" | "abfss" | "wasb" | "wasbs" => Kind::Azure,
            "hdfs" => Kind::Hdfs,
            _ => {
                return Err(invalid(format!(
                    "{scheme}:// is no store that this reads: give a path, or s3://, gs://, az:// or hdfs://"
                )));
            }
        };
        let has_signature = rest.split_once('?').is_some_and(|it| is_signed(it.1));
        if has_signature || split_password(rest).is_some() {
            return Err(invalid(
                "the URL holds credentials: put them in the environment instead",
            ));
        }
        let (authority, key) = rest.split_once('/').unwrap_or((rest, ""));
        let punctuation = match kind {
            Kind::S3 | Kind::Gcs => "-._",
            Kind::Azure => "-.@$",
            Kind::Hdfs => "-._:[]",
        };
        let is_name = |it: char| it.is_ascii_alphanumeric() || punctuation.contains(it);
        let is_missing = authority.is_empty() && kind != Kind::Hdfs;
        if is_missing || authority.starts_with('.') || !authority.chars().all(is_name) {
            return Err(invalid(format!(
                "the URL names no bucket: write {scheme}://BUCKET/FOLDER"
            )));
        }
        let key = Key::parse(key).ok().filter(|_| !key.starts_with('/'));
        Ok(Self {
            bucket: Bucket {
                kind,
                authority: authority.into(),
            },
            root: format!("{scheme}://{authority}"),
            key: key.ok_or_else(|| {
                invalid("the URL has `//`, `.`, `..` or a control character: write it without")
            })?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stores::{is_url, name};

    fn parse(url: &str) -> io::Result<Location> {
        Location::parse(Path::new(url))
    }

    #[test]
    fn any_key_is_taken_as_typed() {
        let pieces = ["a", "%40", "%", " ", "#", "?", "é", "=", "+", "@", ":", "*"];
        let roots = ["s3a://b", "abfss://c@a.dfs.core.windows.net", "hdfs://n:1"];
        let mut random = fastrand::Rng::with_seed(1);
        for root in roots.iter().cycle().take(900) {
            let mut part = || (0..4).filter_map(|_| random.choice(pieces)).collect();
            let parts: [String; 3] = [part(), part(), part()];
            let url = format!("{root}/{}", parts.join("/"));
            let found = parse(&url).unwrap();
            assert_eq!(found.root, *root);
            assert_eq!(found.key.as_ref(), parts.join("/"));
            assert_eq!(name(Path::new(&url)), url);
        }
    }

    #[test]
    fn a_url_that_could_mean_another_object_is_refused() {
        for url in ["s3://", "s3:///k", "s3://b//k", "s3://b/../k", "gs://b?x/k"] {
            assert!(is_url(Path::new(url)) && parse(url).is_err(), "{url}");
        }
        assert!(!is_url(Path::new("./s3://b")));
    }

    #[test]
    fn credentials_in_a_url_are_refused_and_not_shown() {
        for url in ["s3a://ID:hunter/2@b/k", "az://b/k?sv=1&sig=hunter2"] {
            assert!(parse(url).unwrap_err().to_string().contains("environment"));
            assert!(name(Path::new(url)).ends_with("://b/k"));
        }
    }
}
