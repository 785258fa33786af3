use serde_json::Value as Json;
use topicveil_rules::Part;

use super::Outcome;
use crate::need::Need;
use crate::plan::ValuesPlan;
use crate::record::Record;
use crate::resources::Resources;
use crate::visitors::collect;

/// Turns a record's key or value into JSON, whatever its encoding.
pub struct Decoder {
    whole: ValuesPlan,
    scratch: Outcome,
}

impl Default for Decoder {
    fn default() -> Self {
        Self {
            whole: ValuesPlan::new(vec![Vec::new()], false),
            scratch: Outcome::default(),
        }
    }
}

impl Decoder {
    /// None if it cannot be read, or has more than 10,000 values.
    pub fn decode(
        &mut self,
        record: &Record,
        part: Part,
        resources: &dyn Resources,
    ) -> Result<Option<Json>, Need> {
        let work = &mut self.scratch.work;
        collect::decode(&self.whole, part, record.into(), resources, work)
    }
}
