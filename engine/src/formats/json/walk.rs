//! Steps through JSON text. A repeated name is visited each time, as consumers differ on which wins.

use super::scan::Scanner;
use super::schema::{Shape, Types};
use super::text::encode;
use crate::formats::{Edits, parse, print};
use crate::pass::{Kind, Pass, Place, Step, Target, Value, Walked, Whole};
use crate::plan::{State, Symbol};

pub(crate) fn walk<'plan>(
    pass: &mut Pass<'plan>,
    schema: Option<(&Types, &[Symbol])>,
    root: &Place<'_, 'plan>,
    bytes: &[u8],
    start: usize,
    edits: &mut Edits,
) -> Walked {
    let (shapes, symbols) = schema.map_or((&[][..], &[][..]), |(types, s)| (&types.shapes, s));
    let mut walker = Walker {
        pass,
        shapes,
        symbols,
        scanner: Scanner::new(bytes, start),
        edits,
    };
    walker.value(shapes.first(), root)?;
    walker.scanner.end()
}

struct Walker<'a, 'plan> {
    pass: &'a mut Pass<'plan>,
    shapes: &'a [Shape],
    symbols: &'a [Symbol],
    scanner: Scanner<'a>,
    edits: &'a mut Edits,
}

impl<'a, 'plan> Walker<'a, 'plan> {
    fn value(&mut self, shape: Option<&'a Shape>, place: &Place<'_, 'plan>) -> Walked {
        if !self.pass.enters(place.state) {
            return self.scanner.skip(place.depth);
        }
        let marked;
        let place = match shape.filter(|shape| !shape.marks.is_empty()) {
            Some(shape) => {
                marked = self.marked(shape, place)?;
                &marked
            }
            None => place,
        };
        match self.scanner.peek() {
            Some(opener @ (b'{' | b'[')) => self.container(opener == b'{', shape, place),
            Some(b'"') if self.pass.wants_text(place.state) => self.string(shape, place),
            Some(b'"') => self.scanner.string().map(drop),
            _ if self.pass.wants_scalar(place.state) => self.literal(shape, place),
            _ => self.scanner.literal().map(drop),
        }
    }

    fn marked<'p>(
        &self,
        shape: &'p Shape,
        place: &'p Place<'p, 'plan>,
    ) -> Walked<Place<'p, 'plan>> {
        let mut marked = match &shape.title {
            Some(title) => place.child(Step::Record(title), place.state),
            None => *place,
        };
        marked.state = self.pass.marked(place.state, &shape.marks, self.symbols)?;
        Ok(marked)
    }

    fn container(
        &mut self,
        is_object: bool,
        shape: Option<&'a Shape>,
        place: &Place<'_, 'plan>,
    ) -> Walked {
        Place::check_depth(place.depth)?;
        let (start, before) = (self.scanner.at, (self.edits.mark(), self.pass.checkpoint()));
        let container = Shape::container(shape, is_object);
        let inside = match container {
            Some(container) => self.pass.inside(place.state, container)?,
            None => place.state,
        };
        self.scanner.at += 1;
        let is_empty = self.scanner.eat(if is_object { b'}' } else { b']' });
        match (is_empty, is_object) {
            (true, _) => {}
            (_, true) => self.members(shape, place, inside)?,
            (_, false) => self.elements(shape, place, inside)?,
        }
        let Some(container) = container.filter(|_| !std::ptr::eq(inside, place.state)) else {
            return Ok(());
        };
        let (input, span) = (self.scanner.bytes, start..self.scanner.at);
        let empty = if is_object { b"{}" } else { b"[]" };
        self.pass.whole(
            place,
            Whole {
                container,
                input,
                span,
                empty,
                is_empty,
                before,
            },
            self.edits,
        )
    }

    fn members(
        &mut self,
        shape: Option<&'a Shape>,
        place: &Place<'_, 'plan>,
        inside: &'plan State,
    ) -> Walked {
        let mut buffer = self.pass.work.take_buffer();
        loop {
            let name = self.scanner.name()?.text(&mut buffer);
            let state = self.pass.plan.automaton.name(inside, name)?;
            if self.pass.enters(state) {
                let (step, member) = shape.map_or((Step::FreeKey(name), None), |s| s.member(name));
                self.value(
                    member.map(|index| &self.shapes[index]),
                    &place.child(step, state),
                )?;
            } else {
                self.scanner.skip(place.depth + 1)?;
            }
            if !self.scanner.has_more(b'}')? {
                self.pass.work.keep_buffer(buffer);
                return Ok(());
            }
        }
    }

    fn elements(
        &mut self,
        shape: Option<&'a Shape>,
        place: &Place<'_, 'plan>,
        inside: &'plan State,
    ) -> Walked {
        for index in 0.. {
            let state = self.pass.plan.automaton.element(inside, index)?;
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

    fn string(&mut self, shape: Option<&Shape>, place: &Place<'_, 'plan>) -> Walked {
        let (start, mut buffer) = (self.scanner.at, self.pass.work.take_buffer());
        let text = self.scanner.string()?.text(&mut buffer);
        self.leaf(Value::text(Kind::String, text), shape, place, start)?;
        self.pass.work.keep_buffer(buffer);
        Ok(())
    }

    fn literal(&mut self, shape: Option<&Shape>, place: &Place<'_, 'plan>) -> Walked {
        let (start, mut buffer) = (self.scanner.at, self.pass.work.take_buffer());
        match self.scanner.literal()? {
            b"null" => {}
            word @ (b"true" | b"false") => {
                self.leaf(Value::boolean(word == b"true"), shape, place, start)?;
            }
            digits => self.leaf(number(digits, &mut buffer), shape, place, start)?,
        }
        self.pass.work.keep_buffer(buffer);
        Ok(())
    }

    fn leaf<'v>(
        &mut self,
        value: Value<'v>,
        shape: Option<&'v Shape>,
        place: &Place<'_, 'plan>,
        start: usize,
    ) -> Walked {
        let free = Value {
            too_narrow: None,
            is_free: true,
            ..value
        };
        let value = match shape {
            Some(shape) => shape.constrain(free),
            None => free,
        };
        let target = Target {
            edits: self.edits,
            span: start..self.scanner.at,
            encode: &encode,
        };
        self.pass.leaf(place, &value, target)
    }
}

fn number<'a>(digits: &'a [u8], buffer: &'a mut Vec<u8>) -> Value<'a> {
    if !digits.iter().any(|byte| matches!(byte, b'.' | b'e' | b'E')) {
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
