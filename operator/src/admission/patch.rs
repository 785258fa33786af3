use serde_json::{Value, json};

/// A JSON Patch under construction, beside the document as patched so far.
#[derive(Clone, Debug)]
pub struct Patch {
    pub document: Value,
    pub operations: Vec<Value>,
}

impl Patch {
    pub fn new(document: &Value) -> Self {
        Self {
            document: document.clone(),
            operations: Vec::new(),
        }
    }

    /// Sets one key of the object at a pointer, making the objects that lead to it.
    pub fn set(&mut self, object: &str, key: &str, value: Value) {
        let Some(fields) = self
            .document
            .pointer_mut(object)
            .and_then(Value::as_object_mut)
        else {
            return self.create(object, json!({key: value}));
        };
        if fields.get(key) != Some(&value) {
            self.operations
                .push(json!({"op": "add", "path": child(object, key), "value": value}));
            fields.insert(key.into(), value);
        }
    }

    pub fn unset(&mut self, object: &str, key: &str) {
        let fields = self
            .document
            .pointer_mut(object)
            .and_then(Value::as_object_mut);
        if fields.and_then(|fields| fields.shift_remove(key)).is_some() {
            self.operations
                .push(json!({"op": "remove", "path": child(object, key)}));
        }
    }

    pub fn prepend(&mut self, list: &str, value: Value) {
        self.insert(list, 0, value);
    }

    pub fn append(&mut self, list: &str, value: Value) {
        self.insert(list, usize::MAX, value);
    }

    /// `typed` is the list at that pointer as it stands, parsed.
    pub fn remove_items<T>(&mut self, list: &str, typed: &[T], unwanted: impl Fn(&T) -> bool) {
        let Some(items) = self
            .document
            .pointer_mut(list)
            .and_then(Value::as_array_mut)
        else {
            return;
        };
        let is_unwanted = |index: &usize| typed.get(*index).is_some_and(&unwanted);
        let indexes = (0..items.len()).rev().filter(is_unwanted);
        let removals =
            indexes.map(|index| json!({"op": "remove", "path": format!("{list}/{index}")}));
        self.operations.extend(removals);
        let mut typed = typed.iter();
        items.retain(|_| !typed.next().is_some_and(&unwanted));
    }

    fn insert(&mut self, list: &str, index: usize, value: Value) {
        let Some(items) = self
            .document
            .pointer_mut(list)
            .and_then(Value::as_array_mut)
        else {
            return self.create(list, json!([value]));
        };
        let index = index.min(items.len());
        self.operations
            .push(json!({"op": "add", "path": format!("{list}/{index}"), "value": value}));
        items.insert(index, value);
    }

    fn create(&mut self, pointer: &str, value: Value) {
        if let Some((parent, key)) = pointer.rsplit_once('/') {
            self.set(parent, key, value);
        }
    }
}

fn child(pointer: &str, key: &str) -> String {
    format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"))
}
