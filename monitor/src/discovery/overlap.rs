//! What else a rule for one field would act on: the fields inside it, and those of the same name in
//! other files, since a rule cannot name a file.

use std::collections::{HashMap, HashSet};

use topicveil_rules::Part;

use super::inventory::FieldLocation;
use super::{Inventory, action};

/// Of the sources that one set of rules will meet. Paths are in lower case, as a heading's match ignores it.
#[derive(Default)]
pub(super) struct Overlaps {
    pub sources: usize,
    /// Each path with others inside it, and the first of those, unless there are several.
    only_child: HashMap<(Part, String), Option<String>>,
    unsafe_to_mask: HashSet<(Part, String)>,
}

impl Overlaps {
    pub fn add(&mut self, inventory: &Inventory) {
        self.sources += 1;
        let findings = inventory.findings();
        let masked: HashSet<_> = (findings.iter())
            .filter_map(|(place, finding)| action::mask_for(finding).map(|_| *place))
            .collect();
        for place in inventory.places() {
            let (part, path) = key(place);
            for (dot, _) in path.match_indices('.') {
                self.only_child
                    .entry((part, path[..dot].into()))
                    .and_modify(|only| drop(only.take_if(|it| *it != path)))
                    .or_insert_with(|| Some(path.clone()));
            }
            if !masked.contains(place) {
                self.unsafe_to_mask.insert((part, path));
            }
        }
    }

    /// Whether a mask here would destroy only what was judged safe to destroy.
    pub fn allow_a_mask(&self, place: &FieldLocation) -> bool {
        let key = key(place);
        !key.1.contains('*')
            && !self.only_child.contains_key(&key)
            && !self.unsafe_to_mask.contains(&key)
    }

    /// Whether `PARENT.*` stands for these entries and no other field.
    pub fn is_a_whole_map(&self, place: &FieldLocation) -> bool {
        let (part, path) = key(place);
        let parent = path.strip_suffix(".*").filter(|it| !it.contains('*'));
        parent.is_some_and(|it| matches!(self.only_child.get(&(part, it.into())), Some(Some(_))))
    }
}

fn key(place: &FieldLocation) -> (Part, String) {
    (place.part, place.field.to_lowercase())
}
