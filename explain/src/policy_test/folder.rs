//! Finds the files of tests below a folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::de::IgnoredAny;

use super::file::{TestFile, parse_yaml};
use crate::input::{InputError, read_text};

/// Also ends a circle of links.
const MAX_DEPTH: usize = 16;

#[derive(PartialEq)]
enum Content {
    Tests,
    Manifests,
    Other,
}

/// In order of their paths. A YAML file must hold tests or manifests, so that a misspelt `tests:`
/// is not passed over. JSON may be anything, such as a schema.
pub fn find_tests(path: &Path) -> Result<Vec<TestFile>, InputError> {
    let mut found = Vec::new();
    if path.is_dir() {
        search(path, 0, &mut found)?;
    } else {
        let mut file = TestFile::parse(path, &read_text(path)?)?;
        if file.policy.is_empty() {
            let folder = path.parent().filter(|it| *it != Path::new(""));
            let beside = entries(folder.unwrap_or(Path::new(".")))?.into_iter();
            let is_manifests = |it: &PathBuf| content(it).is_ok_and(|it| it == Content::Manifests);
            file.policy = beside.filter(is_manifests).collect();
        }
        found.push(file);
    }
    if found.is_empty() {
        let problem = "no file in it has `tests:`";
        return Err(InputError::new(path.display(), problem));
    }
    Ok(found)
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>, InputError> {
    let listed = folder.read_dir().and_then(|entries| {
        let paths = entries.map(|entry| Ok(entry?.path()));
        paths.collect::<std::io::Result<Vec<_>>>()
    });
    let mut paths = listed.map_err(|error| InputError::new(folder.display(), error))?;
    let is_hidden = |it: &Path| {
        it.file_name()
            .is_some_and(|it| it.as_encoded_bytes().starts_with(b"."))
    };
    paths.retain(|it| !is_hidden(it));
    paths.sort();
    Ok(paths)
}

fn search(folder: &Path, depth: usize, found: &mut Vec<TestFile>) -> Result<(), InputError> {
    if depth > MAX_DEPTH {
        let problem = format!("folders are nested more than {MAX_DEPTH} deep");
        return Err(InputError::new(folder.display(), problem));
    }
    let (folders, files): (Vec<_>, _) = entries(folder)?.into_iter().partition(|it| it.is_dir());
    let (first, mut manifests) = (found.len(), Vec::new());
    for path in files {
        match content(&path)? {
            Content::Tests => found.push(TestFile::parse(&path, &read_text(&path)?)?),
            Content::Manifests => manifests.push(path),
            Content::Other => {}
        }
    }
    for file in found[first..].iter_mut().filter(|it| it.policy.is_empty()) {
        file.policy.clone_from(&manifests);
    }
    (folders.iter()).try_for_each(|it| search(it, depth + 1, found))
}

fn content(path: &Path) -> Result<Content, InputError> {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let is_json = extension == "json";
    if !is_json && extension != "yaml" && extension != "yml" {
        return Ok(Content::Other);
    }
    let text = read_text(path)?;
    let stem = path
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .to_ascii_lowercase();
    let may_be_other = is_json && !stem.ends_with("test") && !stem.ends_with("tests");
    if may_be_other && text.trim_start().starts_with('[') {
        return Ok(Content::Other);
    }
    let documents = parse_yaml::<Option<BTreeMap<String, IgnoredAny>>>(path, &text)?;
    let names = Vec::from_iter(documents.iter().flatten().flat_map(BTreeMap::keys));
    let has = |wanted: &[&str]| names.iter().any(|it| wanted.contains(&it.as_str()));
    if has(&["tests", "policy"]) {
        Ok(Content::Tests)
    } else if has(&["kind", "rules", "processors"]) {
        Ok(Content::Manifests)
    } else if may_be_other && !names.iter().any(|it| it.eq_ignore_ascii_case("tests")) {
        Ok(Content::Other)
    } else {
        let problem = "it has neither `tests:` nor a manifest's `kind:` or `rules:`: correct it, or give the tests a folder of their own";
        Err(InputError::new(path.display(), problem))
    }
}
