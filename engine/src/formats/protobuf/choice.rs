//! Which of its schema's messages a record is.

use super::schema::{Message, Types};
use crate::framing::MessageChoice;
use crate::walk::cursor::Cursor;
use crate::walk::{Stop, Walked};

const NO_SUCH_MESSAGE: Stop = Stop::Malformed("it names a message that its schema does not have");

impl Types {
    /// Leaves `body` at the message's first field.
    pub(super) fn choose(&self, choice: MessageChoice, body: &mut Cursor) -> Walked<&Message> {
        let chosen = match choice {
            MessageChoice::IndexesInBody => self.by_indexes(body),
            MessageChoice::Indexes([]) => self.top.first().copied(),
            MessageChoice::Indexes(bytes) => self.by_indexes(&mut Cursor { bytes, at: 0 }),
            MessageChoice::Name(header) => {
                let in_body = self.by_leading_name(body).or_else(|| self.by_both(body));
                match header {
                    Some(name) => self.by_name(name).or(in_body),
                    None => in_body.or(self.top.first().copied()),
                }
            }
        };
        chosen
            .map(|index| &self.messages[index])
            .ok_or(NO_SUCH_MESSAGE)
    }

    /// Java counts the messages of the text. Python counts a descriptor's, map entries included.
    fn by_indexes(&self, cursor: &mut Cursor) -> Option<usize> {
        let count = cursor.zigzag_size().ok()?;
        if count == 0 {
            return self.top.first().copied();
        }
        let mut chosen = *self.top.get(cursor.zigzag_size().ok()?)?;
        for _ in 1..count {
            let (index, nested) = (cursor.zigzag_size().ok()?, &self.messages[chosen].nested);
            let is_declared = |message: &&usize| !self.messages[**message].is_map_entry;
            let in_text = nested.iter().filter(is_declared).nth(index);
            let in_descriptor = nested.get(index).filter(is_declared);
            chosen = *if self.is_descriptor {
                in_descriptor.or(in_text)
            } else {
                in_text.or(in_descriptor)
            }?;
        }
        Some(chosen)
    }

    /// Apicurio's default: a length, then a message whose field 1 is the name.
    fn by_leading_name(&self, body: &mut Cursor) -> Option<usize> {
        let mut after = *body;
        let mut reference = Cursor {
            bytes: after.delimited().ok()?.strip_prefix(&[0x0a])?,
            at: 0,
        };
        let name = reference.delimited().ok().filter(|_| reference.is_done())?;
        self.by_name(name).inspect(|_| *body = after)
    }

    /// Apicurio can also write Confluent's indexes, before the name or in its place.
    fn by_both(&self, body: &mut Cursor) -> Option<usize> {
        // A count of indexes is too small to be mistaken for a field's tag, which is at least 8.
        body.bytes.get(body.at).filter(|&&first| first < 8)?;
        let mut after = *body;
        let indexed = self.by_indexes(&mut after)?;
        *body = after;
        self.by_leading_name(body).or(Some(indexed))
    }

    /// A header gives the Java class, whose package need not be the message's.
    fn by_name(&self, name: &[u8]) -> Option<usize> {
        fn last(name: &str) -> Option<&str> {
            name.rsplit(['.', '$']).next()
        }
        let name = str::from_utf8(name).ok()?;
        let messages = || self.messages.iter();
        let exact = messages().position(|message| message.name == name);
        exact.or_else(|| messages().position(|message| last(&message.name) == last(name)))
    }
}
