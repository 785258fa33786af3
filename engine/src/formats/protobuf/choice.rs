//! Which of its schema's messages a record is.

use std::borrow::Cow;

use super::schema::{Message, Shape, Siblings, Types};
use crate::framing::MessageChoice;
use crate::walk::cursor::Cursor;
use crate::walk::{WalkError, WalkResult};

const NO_SUCH_MESSAGE: WalkError =
    WalkError::Malformed("it names a message that its schema does not have");
const AMBIGUOUS: WalkError = WalkError::Malformed(
    "its index or name could mean several nested messages of its schema: \
    declare the record's message at the top of a file",
);

/// The messages that a writer may have meant, the likeliest first.
type Candidates<'a> = Cow<'a, [usize]>;

fn only(index: Option<&usize>) -> Candidates<'_> {
    Cow::Borrowed(index.map_or(&[], std::slice::from_ref))
}

fn any(candidates: Candidates) -> Option<Candidates> {
    Some(candidates).filter(|it| !it.is_empty())
}

impl Types {
    /// Leaves `body` at the message's first field. With `guesses`, no record is ambiguous.
    pub(super) fn choose(
        &self,
        choice: MessageChoice,
        body: &mut Cursor,
        guesses: bool,
    ) -> WalkResult<&Message> {
        let first = || only(self.top.written.first());
        let candidates = match choice {
            MessageChoice::IndexesInBody => self.by_indexes(body),
            MessageChoice::Indexes([]) => any(first()),
            MessageChoice::Indexes(bytes) => self.by_indexes(&mut Cursor { bytes, at: 0 }),
            MessageChoice::GlueIndex => self.by_glue_index(body),
            MessageChoice::Name(header) => {
                let in_body = self.by_name_and_indexes(body);
                match header {
                    Some(name) => self.by_name(name).or(in_body),
                    None => in_body.or(any(first())),
                }
            }
        };
        let candidates = candidates.ok_or(NO_SUCH_MESSAGE)?;
        let likeliest = &self.messages[candidates[0]];
        if candidates.len() == 1 {
            return Ok(likeliest);
        }
        let messages = candidates.iter().map(|&index| &self.messages[index]);
        let mut possible = messages.filter(|message| self.could_be(message, *body, 0));
        let chosen = possible.next().unwrap_or(likeliest);
        if !guesses && possible.next().is_some() {
            return Err(AMBIGUOUS);
        }
        Ok(chosen)
    }

    fn by_indexes(&self, cursor: &mut Cursor) -> Option<Candidates<'_>> {
        let count = cursor.zigzag_size().ok()?;
        if count == 0 {
            return any(only(self.top.written.first()));
        }
        let mut candidates = any(self.at(&self.top, cursor.zigzag_size().ok()?))?;
        for _ in 1..count {
            let index = cursor.zigzag_size().ok()?;
            let inside = |&outer: &usize| self.at(&self.messages[outer].nested, index);
            candidates = any(match &*candidates {
                [outer] => inside(outer),
                several => several
                    .iter()
                    .flat_map(|it| inside(it).into_owned())
                    .collect(),
            })?;
        }
        Some(candidates)
    }

    /// Java counts the messages that the text spells out. Python, Go and .NET count those of the
    /// descriptor, which has one more for each map, wherever the map was declared.
    fn at<'a>(&self, siblings: &'a Siblings, index: usize) -> Candidates<'a> {
        let Siblings { written, implied } = siblings;
        let is_record = |message: &&usize| self.messages[**message].shape != Shape::MapEntry;
        if implied.is_empty() {
            // Java leaves out entries that are spelled out only if it is told to normalize.
            let without_entries = || written.iter().filter(is_record).nth(index);
            return only(
                written
                    .get(index)
                    .filter(is_record)
                    .or_else(without_entries),
            );
        }
        let up_to_index = written.iter().take(index.saturating_add(1));
        let shifted = up_to_index.skip(index.saturating_sub(implied.len())).rev();
        shifted.chain(implied).filter(is_record).copied().collect()
    }

    fn by_glue_index(&self, body: &mut Cursor) -> Option<Candidates<'_>> {
        let index = usize::try_from(body.varint().ok()?).ok()?;
        let chosen = self.by_glue_index.get(index);
        any(only(
            chosen.filter(|&&it| self.messages[it].shape != Shape::MapEntry),
        ))
    }

    /// Apicurio's default: a length, then a message whose field 1 is the name.
    fn by_leading_name(&self, body: &mut Cursor) -> Option<Candidates<'_>> {
        let mut after = *body;
        let mut reference = Cursor {
            bytes: after.delimited().ok()?.strip_prefix(&[0x0a])?,
            at: 0,
        };
        let name = reference.delimited().ok().filter(|_| reference.is_done())?;
        self.by_name(name).inspect(|_| *body = after)
    }

    /// Apicurio can also write Confluent's indexes, beside the name or in its place.
    fn by_name_and_indexes(&self, body: &mut Cursor) -> Option<Candidates<'_>> {
        let named = self.by_leading_name(body);
        let mut after = *body;
        // A count of indexes is too small to be mistaken for a field's tag, which is at least 8.
        let count = body.bytes.get(body.at).filter(|&&first| first < 8);
        let Some(indexed) = count.and_then(|_| self.by_indexes(&mut after)) else {
            return named;
        };
        *body = after;
        // The name is a short one, which several nested messages may have.
        match named.or_else(|| self.by_leading_name(body)) {
            Some(named) if !matches!(*indexed, [one] if named.contains(&one)) => Some(named),
            _ => Some(indexed),
        }
    }

    /// A header gives the Java class, whose package need not be the message's. The messages whose
    /// names end most like it count, and among those one at the top of the file, as for Apicurio.
    fn by_name(&self, name: &[u8]) -> Option<Candidates<'_>> {
        let name = str::from_utf8(name).ok()?;
        let (mut best, mut candidates) = (1, Vec::new());
        for (index, message) in self.messages[..self.reachable].iter().enumerate() {
            if message.name == name {
                return Some(vec![index].into());
            }
            let parts = message.name.rsplit('.').zip(name.rsplit(['.', '$']));
            let shared = parts.take_while(|(ours, theirs)| ours == theirs).count();
            if shared > best {
                best = shared;
                candidates.clear();
            }
            candidates.extend((shared == best).then_some(index));
        }
        match self.top.written.iter().find(|it| candidates.contains(it)) {
            None => any(candidates.into()),
            top => Some(only(top)),
        }
    }
}
