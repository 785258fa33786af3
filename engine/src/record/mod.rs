//! A Kafka record as the engine sees it.

mod rewritten;

pub(crate) use rewritten::{HeaderList, Rewritten, Slot};

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Header<'a> {
    pub name: &'a [u8],
    pub value: Option<&'a [u8]>,
}

#[derive(Clone, Default, PartialEq, Eq, Debug)]
pub struct OwnedHeader {
    pub name: Vec<u8>,
    pub value: Option<Vec<u8>>,
}

impl OwnedHeader {
    pub fn as_header(&self) -> Header<'_> {
        Header {
            name: &self.name,
            value: self.value.as_deref(),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Record<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [Header<'a>],
}

/// The headers that arrived, or those that an earlier stage wrote.
#[derive(Clone, Copy)]
pub(crate) enum Headers<'a> {
    Borrowed(&'a [Header<'a>]),
    Owned(&'a [OwnedHeader]),
}

impl<'a> Headers<'a> {
    pub fn get(self, index: usize) -> Header<'a> {
        match self {
            Self::Borrowed(headers) => headers[index],
            Self::Owned(headers) => headers[index].as_header(),
        }
    }

    pub fn iter(self) -> impl DoubleEndedIterator<Item = Header<'a>> {
        let count = match self {
            Self::Borrowed(headers) => headers.len(),
            Self::Owned(headers) => headers.len(),
        };
        (0..count).map(move |index| self.get(index))
    }

    /// The value of the last header of this name, which is the one that consumers use.
    pub fn last(self, name: &str) -> Option<&'a [u8]> {
        self.iter()
            .rfind(|header| header.name == name.as_bytes())?
            .value
    }
}

/// The header of a quarantined record. Its value names the rule.
pub(crate) const QUARANTINE_MARK: &[u8] = b"topicveil-quarantine";
