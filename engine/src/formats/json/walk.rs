//! Steps through JSON text. A repeated name is visited each time, as consumers differ on which wins.

use super::scan::Scanner;
use super::schema;
use super::text::encode;
use crate::schema::LabelId;
use crate::walk::{
    Container, Edits, Kind, Nesting, Place, Step, Target, Tracker, Value, Visitor, WalkResult,
    Whole, check_depth, parse, print,
};

/// What a schema says about one place. Shapes refer to each other by index, and the first is the root.
pub(crate) trait Shape: Sized {
    fn title(&self) -> Option<&str>;
    /// Its record names and tags.
    fn marks(&self) -> &[LabelId];
    fn member<'a>(&self, name: &'a [u8]) -> (Step<'a>, Option<usize>);
    /// Whether the schema has a name that is data too, which then cannot be changed.
    fn declares(&self, _name: &[u8]) -> bool {
        false
    }

    fn element(&self, index: usize) -> Option<usize>;
    /// None for one that is never emptied or replaced, such as a record.
    fn container(&self, is_object: bool) -> Option<Container>;
    /// What a mask makes of a container, if anything is known to be valid.
    fn emptied(&self, is_object: bool) -> Option<&[u8]> {
        Some(if is_object { b"{}" } else { b"[]" })
    }
    /// Whether a container can be invalid though each value in it is valid.
    fn spans_values(&self, _is_object: bool) -> bool {
        false
    }
    /// Whether edits have made a valid container invalid.
    fn is_spoiled(&self, _shapes: &[Self], _before: &[u8], _after: &[u8]) -> bool {
        false
    }
    /// Hands a scalar to the visitor, as the type that it has here.
    fn leaf<V: Visitor>(
        &self,
        visitor: &mut V,
        place: &Place<V::State>,
        value: Value,
        target: Target,
    ) -> WalkResult;
}

impl Shape for schema::Shape {
    fn title(&self) -> Option<&str> {
        self.title.as_deref()
    }

    fn marks(&self) -> &[LabelId] {
        &self.marks
    }

    fn member<'a>(&self, name: &'a [u8]) -> (Step<'a>, Option<usize>) {
        Self::member(self, name)
    }

    fn element(&self, index: usize) -> Option<usize> {
        Self::element(self, index)
    }

    fn container(&self, is_object: bool) -> Option<Container> {
        Self::container(self, is_object)
    }

    fn emptied(&self, is_object: bool) -> Option<&[u8]> {
        self.restrictions.emptied(is_object)
    }

    fn spans_values(&self, is_object: bool) -> bool {
        self.restrictions.spans_values(is_object)
    }

    fn is_spoiled(&self, _: &[Self], before: &[u8], after: &[u8]) -> bool {
        self.restrictions.is_spoiled(before, after)
    }

    fn leaf<V: Visitor>(
        &self,
        visitor: &mut V,
        place: &Place<V::State>,
        value: Value,
        target: Target,
    ) -> WalkResult {
        visitor.leaf(place, &self.restrictions.constrain(value), target)
    }
}

impl schema::Types {
    pub(crate) fn walk<V: Visitor>(
        &self,
        visitor: &mut V,
        root: &Place<V::State>,
        bytes: &[u8],
        start: usize,
        edits: &mut Edits,
    ) -> WalkResult {
        walk(visitor, &self.shapes, root, bytes, start, edits)
    }
}

pub(crate) fn walk_untyped<V: Visitor>(
    visitor: &mut V,
    root: &Place<V::State>,
    bytes: &[u8],
    start: usize,
    edits: &mut Edits,
) -> WalkResult {
    walk::<V, schema::Shape>(visitor, &[], root, bytes, start, edits)
}

/// Walks the one value that `bytes` holds from `start`.
pub(in crate::formats) fn walk<V: Visitor, S: Shape>(
    visitor: &mut V,
    shapes: &[S],
    root: &Place<V::State>,
    bytes: &[u8],
    start: usize,
    edits: &mut Edits,
) -> WalkResult {
    let mut walker = Walker {
        visitor,
        shapes,
        scanner: Scanner::new(bytes, start),
        edits,
        will_validate: false,
    };
    walker.value(shapes.first(), root)?;
    walker.scanner.end()
}

struct Walker<'a, V, S> {
    visitor: &'a mut V,
    shapes: &'a [S],
    scanner: Scanner<'a>,
    edits: &'a mut Edits,
    /// A container around this place is to be validated, so none within it need be.
    will_validate: bool,
}

impl<'a, V: Visitor, S: Shape> Walker<'a, V, S> {
    fn value(&mut self, shape: Option<&'a S>, place: &Place<V::State>) -> WalkResult {
        if !self.visitor.enters(place.state) {
            return self.scanner.skip(place.depth);
        }
        let marked;
        let place = match shape.filter(|shape| !shape.marks().is_empty()) {
            Some(shape) => {
                marked = self.marked(shape, place)?;
                &marked
            }
            None => place,
        };
        match self.scanner.peek() {
            Some(opener @ (b'{' | b'[')) => self.container(opener == b'{', shape, place),
            Some(b'"') if self.visitor.wants_text(place.state) => self.string(shape, place),
            Some(b'"') => self.scanner.string().map(drop),
            // At the top a visitor must be able to tell a null from a value with no fields.
            _ if self.visitor.wants_scalar(place.state) || place.depth == 0 => {
                self.literal(shape, place)
            }
            _ => self.scanner.literal().map(drop),
        }
    }

    fn marked<'p>(
        &self,
        shape: &'p S,
        place: &'p Place<'p, V::State>,
    ) -> WalkResult<Place<'p, V::State>> {
        let mut marked = match shape.title() {
            Some(title) => place.child(Step::Record(title), place.state),
            None => *place,
        };
        marked.state = self.visitor.tracker().marked(place.state, shape.marks())?;
        Ok(marked)
    }

    fn container(
        &mut self,
        is_object: bool,
        shape: Option<&'a S>,
        place: &Place<V::State>,
    ) -> WalkResult {
        check_depth(place.depth)?;
        let (nesting, free, empty) = match is_object {
            true => (Nesting::Named, Container::FreeObject, b"{}"),
            false => (Nesting::Indexed, Container::FreeArray, b"[]"),
        };
        self.visitor.begin(place, nesting, false);
        let (start, before) = (self.scanner.at, self.edits.mark());
        let container = shape.map_or(Some(free), |shape| shape.container(is_object));
        let inside = container
            .map(|it| self.visitor.inside(place.state, it))
            .transpose()?;
        let state = inside.map_or(place.state, |inside| inside.state);
        let mut validates =
            !self.will_validate && shape.is_some_and(|it| it.spans_values(is_object));
        let was_to_validate = self.will_validate;
        self.will_validate |= validates;
        self.scanner.at += 1;
        let is_empty = self.scanner.eat(empty[1]);
        match (is_empty, is_object) {
            (true, _) => {}
            (_, true) => self.members(shape, place, state)?,
            (_, false) => self.elements(shape, place, state)?,
        }
        self.will_validate = was_to_validate;
        let (input, span) = (self.scanner.bytes, start..self.scanner.at);
        if let Some((container, taken)) = container.zip(inside.and_then(|it| it.taken)) {
            let emptied = shape.map_or(Some(&empty[..]), |it| it.emptied(is_object));
            validates |= emptied.is_none();
            let whole = Whole {
                container,
                input,
                span: span.clone(),
                empty: emptied.unwrap_or(empty),
                is_empty: is_empty || emptied == Some(&input[span.clone()]),
                before,
                taken,
            };
            self.visitor.whole(place, whole, self.edits)?;
        }
        if let Some(shape) = shape.filter(|_| validates && self.edits.mark() != before) {
            self.visitor.validate(place, || {
                let mut after = Vec::new();
                self.edits
                    .render_since(before, input, span.clone(), &mut after);
                !shape.is_spoiled(self.shapes, &input[span], &after)
            });
        }
        Ok(())
    }

    fn members(
        &mut self,
        shape: Option<&'a S>,
        place: &Place<V::State>,
        inside: V::State,
    ) -> WalkResult {
        let mut buffer = self.visitor.scratch().take_buffer();
        loop {
            let start = self.scanner.at;
            let quoted = self.scanner.name()?;
            let name = quoted.text(&mut buffer);
            let state = self.visitor.tracker().name(inside, name)?;
            if self.visitor.enters(state) {
                let (step, member) = shape.map_or((Step::FreeKey(name), None), |s| s.member(name));
                let (member, entry) = (
                    member.map(|index| &self.shapes[index]),
                    place.child(step, state),
                );
                if !matches!(step, Step::Field(_)) && self.visitor.wants_key(state, name) {
                    let key = match shape.is_some_and(|it| it.declares(name)) {
                        true => Value::other("a name", name, b""),
                        false => Value::text(Kind::String, name),
                    };
                    self.entry(member, entry, &key, start)?;
                } else {
                    self.value(member, &entry)?;
                }
            } else {
                self.scanner.skip(place.depth + 1)?;
            }
            if !self.scanner.has_more(b'}')? {
                self.visitor.scratch().keep_buffer(buffer);
                return Ok(());
            }
        }
    }

    /// A member whose name, which follows `start`, is data too.
    fn entry(
        &mut self,
        shape: Option<&'a S>,
        entry: Place<V::State>,
        key: &Value,
        start: usize,
    ) -> WalkResult {
        let mut name = Scanner {
            bytes: self.scanner.bytes,
            at: start,
        };
        let length = name.string()?.raw.len() + 2;
        let target = Target {
            edits: self.edits,
            span: name.at - length..name.at,
            encode: &encode,
        };
        let mut new_name = self.visitor.scratch().take_buffer();
        self.visitor.key(&entry, key, target, &mut new_name)?;
        self.value(shape, &entry.renamed(&new_name))?;
        self.visitor.scratch().keep_buffer(new_name);
        Ok(())
    }

    fn elements(
        &mut self,
        shape: Option<&'a S>,
        place: &Place<V::State>,
        inside: V::State,
    ) -> WalkResult {
        for index in 0.. {
            let state = self.visitor.tracker().element(inside, index)?;
            let element = shape
                .and_then(|shape| shape.element(index))
                .map(|at| &self.shapes[at]);
            self.value(element, &place.child(Step::Index(index), state))?;
            if !self.scanner.has_more(b']')? {
                break;
            }
        }
        Ok(())
    }

    fn string(&mut self, shape: Option<&S>, place: &Place<V::State>) -> WalkResult {
        let (start, mut buffer) = (self.scanner.at, self.visitor.scratch().take_buffer());
        let text = self.scanner.string()?.text(&mut buffer);
        self.leaf(Value::text(Kind::String, text), shape, place, start)?;
        self.visitor.scratch().keep_buffer(buffer);
        Ok(())
    }

    fn literal(&mut self, shape: Option<&S>, place: &Place<V::State>) -> WalkResult {
        let (start, mut buffer) = (self.scanner.at, self.visitor.scratch().take_buffer());
        match self.scanner.literal()? {
            b"null" => self.visitor.null(place),
            word @ (b"true" | b"false") => {
                self.leaf(Value::boolean(word == b"true"), shape, place, start)?;
            }
            digits => self.leaf(number(digits, &mut buffer), shape, place, start)?,
        }
        self.visitor.scratch().keep_buffer(buffer);
        Ok(())
    }

    fn leaf(
        &mut self,
        value: Value,
        shape: Option<&S>,
        place: &Place<V::State>,
        start: usize,
    ) -> WalkResult {
        let free = Value {
            too_narrow: None,
            is_free: true,
            ..value
        };
        let target = Target {
            edits: self.edits,
            span: start..self.scanner.at,
            encode: &encode,
        };
        match shape {
            Some(shape) => shape.leaf(self.visitor, place, free, target),
            None => self.visitor.leaf(place, &free, target),
        }
    }
}

fn number<'a>(digits: &'a [u8], buffer: &'a mut Vec<u8>) -> Value<'a> {
    if digits.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'-')) {
        let kind = if parse::<i32>(digits).is_some() {
            Kind::Int
        } else {
            Kind::Long
        };
        return Value::number(kind, digits);
    }
    // `4.111111111111111e15` is a card number to whoever prints it.
    let plain = parse::<f64>(digits).filter(|number| number.abs() < 1e40 && number.abs() >= 1.0);
    let text = plain.map_or(digits, |number| print(number, buffer));
    Value {
        text,
        ..Value::number(Kind::Double, digits)
    }
}
