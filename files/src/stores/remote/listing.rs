//! Folders, which in a bucket are only the starts of keys, and sometimes empty objects that mark them.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::path::Path;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;

use super::runtime::run;
use super::{Place, is_folder};
use crate::stores::{Contents, Object};

const QUESTIONS_AT_ONCE: usize = 16;

impl Place {
    /// None at the first entry that is not wanted.
    async fn entries(
        &self,
        is_wanted: impl Fn(&ObjectMeta) -> bool + Send,
    ) -> io::Result<Option<Vec<ObjectMeta>>> {
        let (mut listing, mut all) = (self.store.objects().list(Some(&self.key)), Vec::new());
        while let Some(meta) = listing.try_next().await.map_err(|it| self.explain(it))? {
            if !is_wanted(&meta) {
                return Ok(None);
            }
            all.push(meta);
        }
        Ok(Some(all))
    }

    pub(super) async fn has_any(&self) -> io::Result<bool> {
        Ok(self.entries(|_| false).await?.is_none())
    }

    async fn sort_out(&self, entries: Vec<ObjectMeta>) -> io::Result<Contents> {
        let directories = self.store.directories(&self.key).await?;
        let mut in_use = HashSet::from([self.key.as_ref()]);
        for key in entries.iter().map(|it| &it.location).chain(&directories) {
            let key: &str = key.as_ref();
            in_use.extend(key.match_indices('/').map(|(at, _)| &key[..at]));
        }
        let (mut contents, mut doubtful) = (Contents::default(), Vec::new());
        for key in directories
            .iter()
            .filter(|it| !in_use.contains(it.as_ref()))
        {
            contents.empty_folders.push(self.url_of(key));
        }
        for meta in &entries {
            let key: &str = meta.location.as_ref();
            if meta.size > 0 {
                contents.objects.push(self.object(meta));
            } else if !in_use.contains(key) {
                let key = meta.location.clone();
                doubtful.push(Self {
                    key,
                    ..self.clone()
                });
            }
        }
        // A listing drops the slash that ends a folder's marker, so only asking tells it from a file.
        let mut answers = stream::iter(doubtful)
            .map(|place| async move { io::Result::Ok((place.head().await?, place.key)) })
            .buffer_unordered(QUESTIONS_AT_ONCE);
        while let Some((found, key)) = answers.try_next().await? {
            match found.filter(|it| !is_folder(it)) {
                Some(file) => contents.objects.push(self.object(&file.meta)),
                None => contents.empty_folders.push(self.url_of(&key)),
            }
        }
        contents
            .objects
            .sort_by(|one, other| one.url.cmp(&other.url));
        contents.empty_folders.sort();
        Ok(contents)
    }
}

pub(crate) fn contents(url: &Path) -> io::Result<Contents> {
    let place = Place::of(url)?;
    run(async move {
        let entries = place.entries(|_| true).await?;
        place.sort_out(entries.unwrap_or_default()).await
    })
}

/// The objects below a folder, if each has such a name. It stops at the first that has another.
pub(crate) fn list_if_all(
    url: &Path,
    is_wanted: fn(&OsStr) -> bool,
) -> io::Result<Option<Vec<Object>>> {
    let place = Place::of(url)?;
    run(async move {
        let is_named = |it: &ObjectMeta| {
            it.location
                .filename()
                .is_some_and(|it| is_wanted(it.as_ref()))
        };
        let Some(entries) = place.entries(|it| it.size == 0 || is_named(it)).await? else {
            return Ok(None);
        };
        let objects = place.sort_out(entries).await?.objects;
        let are_all = objects
            .iter()
            .all(|it| it.url.file_name().is_some_and(is_wanted));
        Ok(are_all.then_some(objects))
    })
}

/// Whether anything lies below this folder.
pub(crate) fn has_any(url: &Path) -> io::Result<bool> {
    let place = Place::of(url)?;
    run(async move { place.has_any().await })
}

/// Removes a folder, whose name may be personal, if nothing lies below it.
pub(crate) fn remove_empty_folder(url: &Path) -> io::Result<()> {
    let place = Place::of(url)?;
    run(async move {
        let is_own_marker = |it: &ObjectMeta| it.location == place.key && it.size == 0;
        if place.key.is_root() || place.entries(is_own_marker).await?.is_none() {
            return Ok(());
        }
        place.store.remove_folder(&place).await
    })
}
