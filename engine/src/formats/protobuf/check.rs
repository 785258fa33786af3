//! Whether some bytes could be a message of a given type.

use super::schema::{FieldType, Message, Types};
use super::wire::{Tag, WRONG_WIRE, Wire};
use crate::walk::cursor::Cursor;
use crate::walk::{WalkError, WalkResult, check_depth};

impl Types {
    /// An undeclared field rules nothing out: a newer writer may have added it. Nor does depth,
    /// which the walk then refuses under its own name.
    pub(super) fn could_be(&self, message: &Message, mut body: Cursor, depth: usize) -> bool {
        let checked = self.check(message, &mut body, None, depth);
        matches!(checked, Ok(()) | Err(WalkError::TooDeep))
    }

    fn check(
        &self,
        message: &Message,
        body: &mut Cursor,
        group: Option<u64>,
        depth: usize,
    ) -> WalkResult {
        check_depth(depth)?;
        while let Some(tag) = body.next_tag(group)? {
            let Some(field) = message.position(tag.number).map(|at| &message.fields[at]) else {
                body.skip_field(tag, depth + 1)?;
                continue;
            };
            let depth = depth + 1 + usize::from(field.repeated.is_some());
            match (&field.holds, tag.wire) {
                (FieldType::Scalar(scalar), wire) if scalar.wire() == wire => {
                    body.skip_field(tag, depth)?
                }
                (FieldType::Scalar(scalar), Wire::Delimited) if field.repeated.is_some() => {
                    let mut run = Cursor {
                        bytes: body.delimited()?,
                        at: 0,
                    };
                    while !run.is_done() {
                        run.skip_field(
                            Tag {
                                wire: scalar.wire(),
                                ..tag
                            },
                            depth,
                        )?;
                    }
                }
                (&FieldType::Message(inner), Wire::Delimited) => {
                    let contents = &mut Cursor {
                        bytes: body.delimited()?,
                        at: 0,
                    };
                    self.check(&self.messages[inner], contents, None, depth)?;
                }
                (&FieldType::Message(inner), Wire::StartGroup) => {
                    self.check(&self.messages[inner], body, Some(tag.number), depth)?;
                }
                _ => return Err(WRONG_WIRE),
            }
        }
        Ok(())
    }
}
