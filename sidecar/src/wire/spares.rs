use std::sync::Mutex;

/// As many as there are workers at most.
const MAX_SPARES: usize = 4;

/// Buffers and contexts that serve one batch after another.
pub struct Spares<T>(Mutex<Vec<T>>);

impl<T: Default> Default for Spares<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Default> Spares<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// Lends one, which is new if none is spare.
    pub fn with<U>(&self, work: impl FnOnce(&mut T) -> U) -> U {
        let spare = self.0.lock().ok().and_then(|mut it| it.pop());
        let mut lent = spare.unwrap_or_default();
        let result = work(&mut lent);
        if let Ok(mut spares) = self.0.lock()
            && spares.len() < MAX_SPARES
        {
            spares.push(lent);
        }
        result
    }
}
