//! A look at a footer's Thrift, for what its decoder either refuses or passes over.

const MAX_DEPTH: usize = 32;

const STOP: u8 = 0;
const I32: u8 = 5;
const STRUCT: u8 = 12;

/// `FileMetaData.encryption_algorithm`
const ENCRYPTION: [i64; 1] = [8];
/// `FileMetaData.row_groups`, `columns`, `meta_data` and `bloom_filter_length`
const BLOOM_FILTER_LENGTH: [i64; 4] = [4, 1, 3, 15];

#[derive(Default)]
pub(super) struct Oddities {
    pub is_encrypted: bool,
    /// Where Dremio has a field of its own, under an ID that Parquet later gave to another.
    pub foreign_fields: Vec<usize>,
}

/// What is damaged is left for the decoder to name.
pub(super) fn inspect(footer: &[u8]) -> Oddities {
    let mut walker = Walker {
        length: footer.len(),
        rest: footer,
        path: Vec::new(),
        found: Oddities::default(),
    };
    walker.value(STRUCT, 0);
    walker.found
}

/// Moves the field that starts with this byte to an ID that nothing has, so that it is skipped.
pub(super) fn hide_field(header: &mut u8) {
    *header |= 0xf0;
}

struct Walker<'a> {
    length: usize,
    rest: &'a [u8],
    /// The IDs of the fields on the way here.
    path: Vec<i64>,
    found: Oddities,
}

impl Walker<'_> {
    fn varint(&mut self) -> Option<u64> {
        let (number, length) = integer_encoding::VarInt::decode_var(self.rest)?;
        self.skip(length).map(|()| number)
    }

    fn skip(&mut self, length: usize) -> Option<()> {
        self.rest.split_off(..length).map(drop)
    }

    /// `kind` is a type of the compact protocol.
    fn value(&mut self, kind: u8, depth: usize) -> Option<()> {
        match kind {
            _ if depth > MAX_DEPTH => None,
            1..=3 => self.skip(1),
            4..=6 => self.varint().map(drop),
            7 => self.skip(8),
            8 => self
                .varint()
                .and_then(|length| self.skip(length.try_into().ok()?)),
            9 | 10 => {
                let header = *self.rest.split_off_first()?;
                let count = match header >> 4 {
                    15 => self.varint()?,
                    count => count.into(),
                };
                (0..count).try_for_each(|_| self.value(header & 15, depth + 1))
            }
            STRUCT => self.fields(depth),
            _ => None,
        }
    }

    fn fields(&mut self, depth: usize) -> Option<()> {
        let mut id = 0_i64;
        loop {
            let (at, header) = (self.length - self.rest.len(), *self.rest.split_off_first()?);
            let (step, kind) = (header >> 4, header & 15);
            id = match (step, kind) {
                (_, STOP) => return Some(()),
                (0, _) => i64::from(u16::try_from(self.varint()?).ok()? >> 1),
                _ => id + i64::from(step),
            };
            self.path.push(id);
            self.found.is_encrypted |= self.path == ENCRYPTION;
            if self.path == BLOOM_FILTER_LENGTH && kind != I32 && step > 0 {
                self.found.foreign_fields.push(at);
            }
            // A field that is a boolean has its value in its type.
            if kind > 2 {
                self.value(kind, depth + 1)?;
            }
            self.path.pop();
        }
    }
}
