use std::convert::Infallible;
use std::hash::Hash;

use quick_cache::Equivalent;

/// Values that can always be made again. It is bounded, so that input cannot make it grow.
pub(crate) struct Cache<K, V>(quick_cache::sync::Cache<K, V>);

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self(quick_cache::sync::Cache::new(capacity))
    }

    pub fn get_or_make<Q>(&self, key: &Q, make: impl FnOnce() -> V) -> V
    where
        Q: Hash + Equivalent<K> + ToOwned<Owned = K> + ?Sized,
    {
        let Ok(value) = self
            .0
            .get_or_insert_with(key, || Ok::<_, Infallible>(make()));
        value
    }
}
