//! The interface between a walker, which finds values, and a visitor, which decides about them.

use std::ops::Range;

use super::{AnyPart, EditMark, Edits, Place, Scratch, Target, Value, WalkResult};
use crate::crypto::Envelope;
use crate::schema::LabelId;
use crate::unread::UnreadCause;

/// Follows the path from the top of a record, in a state that each [`Place`] carries.
pub(crate) trait Tracker {
    type State: Copy;

    /// Into a field that the schema declares.
    fn field(&self, from: Self::State, label: LabelId, name: &[u8]) -> WalkResult<Self::State>;
    /// Into a member whose name is read from the record.
    fn name(&self, from: Self::State, name: &[u8]) -> WalkResult<Self::State>;
    fn element(&self, from: Self::State, index: usize) -> WalkResult<Self::State>;
    /// Notes the schema's record names and tags for a place.
    fn marked(&self, from: Self::State, marks: &[LabelId]) -> WalkResult<Self::State>;
    /// For a place that has two paths, as inside a wrapper.
    fn either(&self, one: Self::State, other: Self::State) -> WalkResult<Self::State>;

    /// Into a wrapper's member, which paths need not mention. A path that ends with its name means
    /// the `namesake` instead, if it can reach that.
    fn unwrapped(
        &self,
        from: Self::State,
        _name: &[u8],
        _namesake: impl FnOnce() -> Namesake,
    ) -> WalkResult<Self::State> {
        Ok(from)
    }

    /// Into a part of a Protobuf `Any`.
    fn in_any(&self, from: Self::State, _part: AnyPart) -> WalkResult<Self::State> {
        Ok(from)
    }

    /// Into a field of which all that is known is that it is none of these.
    fn undeclared(&self, from: Self::State, _declared: &[LabelId]) -> WalkResult<Self::State> {
        Ok(from)
    }

    /// Whether some path has ended at or above this state.
    fn selects(&self, _state: Self::State) -> bool {
        false
    }

    /// Whether some path says this name next.
    fn spells(&self, _state: Self::State, _name: &[u8]) -> bool {
        false
    }
}

/// Whether a wrapper's member holds a field of its own name, as an outbox's row has a `payload`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Namesake {
    /// The member is one value.
    NoFields,
    #[default]
    Absent,
    Present,
}

/// For a visitor to which every place is alike.
pub(crate) struct Untracked;

impl Tracker for Untracked {
    type State = ();

    fn field(&self, (): (), _: LabelId, _: &[u8]) -> WalkResult {
        Ok(())
    }

    fn name(&self, (): (), _: &[u8]) -> WalkResult {
        Ok(())
    }

    fn element(&self, (): (), _: usize) -> WalkResult {
        Ok(())
    }

    fn marked(&self, (): (), _: &[LabelId]) -> WalkResult {
        Ok(())
    }

    fn either(&self, (): (), (): ()) -> WalkResult {
        Ok(())
    }
}

pub(crate) trait Visitor {
    type State: Copy;

    /// It opens envelopes wherever they are, even in what is not data, such as an embedded schema.
    const OPENS_ENVELOPES: bool = false;
    /// It builds a tree of the values as a consumer sees them.
    const COLLECTS: bool = false;

    fn tracker(&self) -> &impl Tracker<State = Self::State>;
    fn scratch(&mut self) -> &mut Scratch;

    /// Whether anything at or below a place in this state can matter.
    fn enters(&self, state: Self::State) -> bool;
    /// Whether a string or bytes in this state must be handed to [`Self::leaf`].
    fn wants_text(&self, state: Self::State) -> bool;
    /// Likewise for any other scalar.
    fn wants_scalar(&self, state: Self::State) -> bool;
    /// Decides about one non-null scalar.
    fn leaf(&mut self, place: &Place<Self::State>, value: &Value, target: Target) -> WalkResult;

    /// Whether headers carry values that belong back in this part, so that zeros matter even if
    /// the encoding leaves them out.
    fn restores(&self) -> bool {
        false
    }

    /// Whether a zero that the encoding leaves out here must be handed to [`Self::leaf`].
    fn wants_omitted(&mut self, _place: &Place<Self::State>) -> bool {
        true
    }

    /// Whether bytes that mention no envelope can be passed over.
    fn seeks_only_envelopes(&self) -> bool {
        Self::OPENS_ENVELOPES && !self.restores()
    }

    /// Whether a key that no schema declares must be handed to [`Self::key`].
    fn wants_key(&self, _entry: Self::State, _key: &[u8]) -> bool {
        false
    }

    /// Decides about the key of an entry. Its replacement, which is also left in `new_name`, is the
    /// [`Place::new_name`] of the entry. An empty one means that there is none.
    fn key(
        &mut self,
        _entry: &Place<Self::State>,
        _key: &Value,
        _target: Target,
        _new_name: &mut Vec<u8>,
    ) -> WalkResult {
        Ok(())
    }

    fn null(&mut self, _place: &Place<Self::State>) {}

    /// A record, map or array begins. With `may_repeat` the encoding can send it in pieces.
    fn begin(&mut self, _place: &Place<Self::State>, _nesting: Nesting, _may_repeat: bool) {}

    /// How to walk the contents of a container that could be emptied or replaced.
    fn inside(&self, state: Self::State, _container: Container) -> WalkResult<Inside<Self::State>> {
        Ok(Inside { state, taken: None })
    }

    /// Follows the contents of a container that [`Self::inside`] has taken.
    fn whole(
        &mut self,
        _place: &Place<Self::State>,
        _whole: Whole,
        _edits: &mut Edits,
    ) -> WalkResult {
        Ok(())
    }

    /// Follows edits in a container whose schema says how its values must fit together.
    fn validate(&mut self, _place: &Place<Self::State>, _is_valid: impl FnOnce() -> bool) {}

    /// Whether the bytes of a nested message were encrypted as one value, which hides its fields.
    fn is_encrypted(&mut self, _place: &Place<Self::State>, bytes: &[u8]) -> WalkResult<bool> {
        Ok(Envelope::parse(bytes).is_some())
    }

    /// What is at this place cannot be read, and the walk goes on after it.
    fn unread(&mut self, _place: &Place<Self::State>, _unread: UnreadCause) {}
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Nesting {
    Named,
    Indexed,
}

/// A value that holds other values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Container {
    /// A JSON object that no schema describes.
    FreeObject,
    /// A JSON array that no schema describes.
    FreeArray,
    Array,
    Map,
}

#[derive(Clone, Copy)]
pub(crate) struct Inside<S> {
    /// The state for the contents.
    pub state: S,
    /// Set if the visitor takes the container as one value. It gets this back in [`Whole`].
    pub taken: Option<usize>,
}

/// A container whose contents have been walked.
pub(crate) struct Whole<'a> {
    pub container: Container,
    pub input: &'a [u8],
    pub span: Range<usize>,
    /// The encoding of an empty one, or of the least that its schema allows.
    pub empty: &'a [u8],
    pub is_empty: bool,
    /// The edits as they stood before the contents.
    pub before: EditMark,
    pub taken: usize,
}
