//! A map that holds a million keys in little more than their own bytes.

use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicUsize, Ordering};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// For the entries of all tables of a process: 1.1 million writers' keys, or 1.5 million readers'.
const MAX_BYTES: usize = 60 << 20;
/// Each grows by itself, so that growing never needs the memory twice.
const SHARDS: usize = 256;
const CHUNK: usize = 64;

static BYTES: AtomicUsize = AtomicUsize::new(0);

/// When it is full, a new entry takes the place of a random one, which no scan can defeat.
pub(super) struct Table<K, V> {
    shards: Vec<Shard<K, V>>,
    hasher: RandomState,
    max_bytes: usize,
}

struct Shard<K, V> {
    /// All but the last are full.
    chunks: Vec<Vec<(K, V)>>,
    places: HashTable<u16>,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self {
            shards: Vec::new(),
            hasher: RandomState::default(),
            max_bytes: MAX_BYTES,
        }
    }
}

impl<K, V> Drop for Shard<K, V> {
    fn drop(&mut self) {
        BYTES.fetch_sub(self.chunks.len() * Self::CHUNK_BYTES, Ordering::Relaxed);
    }
}

fn entry<T>(chunks: &[Vec<T>], place: u16) -> &T {
    &chunks[usize::from(place) / CHUNK][usize::from(place) % CHUNK]
}

/// From bits that the shard's own table does not use.
fn shard_of(hash: u64) -> usize {
    (hash >> 32) as usize % SHARDS
}

impl<K, V> Shard<K, V> {
    const CHUNK_BYTES: usize = CHUNK * size_of::<(K, V)>();

    /// The first chunk is always given, so that one table cannot starve another.
    fn make_room(&mut self, max_bytes: usize) -> bool {
        if self.chunks.last().is_some_and(|it| it.len() < CHUNK) {
            return true;
        }
        let is_full = self.places.len() + CHUNK > usize::from(u16::MAX)
            || BYTES.load(Ordering::Relaxed) + Self::CHUNK_BYTES > max_bytes;
        if is_full && !self.chunks.is_empty() {
            return false;
        }
        BYTES.fetch_add(Self::CHUNK_BYTES, Ordering::Relaxed);
        self.chunks.push(Vec::with_capacity(CHUNK));
        true
    }
}

impl<K: Hash + Eq, V> Shard<K, V> {
    /// The last entry moves into the gap.
    fn remove(&mut self, place: u16, hasher: &RandomState) {
        let hash = |place| hasher.hash_one(&entry(&self.chunks, place).0);
        let last = (self.places.len() - 1) as u16;
        if let Ok(found) = self.places.find_entry(hash(place), |&it| it == place) {
            found.remove();
        }
        if let Some(moved) = self.places.find_mut(hash(last), |&it| it == last) {
            *moved = place;
        }
        let moved = self.chunks.last_mut().and_then(Vec::pop);
        if let Some(moved) = moved.filter(|_| place != last) {
            self.chunks[usize::from(place) / CHUNK][usize::from(place) % CHUNK] = moved;
        }
        if self.chunks.pop_if(|it| it.is_empty()).is_some() {
            BYTES.fetch_sub(Self::CHUNK_BYTES, Ordering::Relaxed);
        }
    }

    #[inline]
    fn find(&self, hash: u64, key: &K) -> Option<u16> {
        let is_it = |&place: &u16| entry(&self.chunks, place).0 == *key;
        self.places.find(hash, is_it).copied()
    }
}

impl<K: Hash + Eq, V> Table<K, V> {
    #[inline]
    pub fn get(&self, key: &K) -> Option<&V> {
        let hash = self.hasher.hash_one(key);
        let shard = self.shards.get(shard_of(hash))?;
        Some(&entry(&shard.chunks, shard.find(hash, key)?).1)
    }

    pub fn insert(&mut self, key: K, value: V) {
        self.shards.resize_with(SHARDS, || Shard {
            chunks: Vec::new(),
            places: HashTable::new(),
        });
        let hash = self.hasher.hash_one(&key);
        let shard = &mut self.shards[shard_of(hash)];
        if let Some(place) = shard.find(hash, &key) {
            shard.remove(place, &self.hasher);
        }
        if !shard.make_room(self.max_bytes) {
            shard.remove(fastrand::u16(..shard.places.len() as u16), &self.hasher);
        }
        let Some(chunk) = shard.chunks.last_mut() else {
            return;
        };
        chunk.push((key, value));
        let rehash = |&place: &u16| self.hasher.hash_one(&entry(&shard.chunks, place).0);
        (shard.places).insert_unique(hash, shard.places.len() as u16, rehash);
    }

    pub fn remove_if(&mut self, is_unwanted: impl Fn(&V) -> bool) {
        for shard in &mut self.shards {
            for place in (0..shard.places.len() as u16).rev() {
                if is_unwanted(&entry(&shard.chunks, place).1) {
                    shard.remove(place, &self.hasher);
                }
            }
        }
    }

    pub fn clear(&mut self) {
        self.shards.clear();
    }

    pub fn len(&self) -> usize {
        self.shards.iter().map(|it| it.places.len()).sum()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn it_answers_as_an_ordinary_map_does() {
        let (mut table, mut model) = (Table::default(), HashMap::new());
        let mut random = fastrand::Rng::with_seed(3);
        for step in 0..120_000u32 {
            let key = random.u32(..40_000);
            table.insert(key, step);
            model.insert(key, step);
            if step % 30_000 == 29_999 {
                table.remove_if(|it| it % 3 == 0);
                model.retain(|_, it| *it % 3 != 0);
            }
        }
        assert_eq!(table.len(), model.len());
        assert!((0..40_000).all(|key| table.get(&key) == model.get(&key)));
    }

    #[test]
    fn a_full_table_keeps_its_size_and_takes_the_newest() {
        let mut table = Table {
            max_bytes: 0,
            ..Table::default()
        };
        // Random, as real keys are: under some seeds of the hasher, consecutive ones miss some shards.
        let mut random = fastrand::Rng::with_seed(5);
        let keys = Vec::from_iter((0..60_000).map(|_| random.u64(..)));
        for &key in &keys {
            table.insert(key, !key);
            assert_eq!(table.get(&key), Some(&!key));
        }
        assert_eq!(table.len(), SHARDS * CHUNK);
        let is_right = |key: &u64| table.get(key).is_none_or(|it| *it == !key);
        assert!(keys.iter().all(is_right));
    }
}
