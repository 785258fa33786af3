//! Takes a datum from a file's schema to the same schema with other fields as strings.

use super::AvroField;
use super::scalar::{Scalar, sized};
use super::schema::{Type, Types};
use super::types::{holds, to_raw, write_raw};
use crate::crypto::{Envelope, envelope_as_text};
use crate::formats::{self, Schema};
use crate::walk::cursor::{Cursor, push_zigzag};
use crate::walk::typed::Typed;
use crate::walk::{WalkError, WalkResult, check_depth};

const MIXED: WalkError = WalkError::Malformed(
    "a field that holds encrypted values also has one of another type, or too large for its own: give that one a field to itself",
);

/// Gets each string, and the record and position of its field.
type Show<'a> = &'a mut dyn FnMut(Option<(usize, usize)>, &[u8]);

impl Schema {
    /// Appends a datum as `to` has it. An envelope that its new type cannot hold becomes null, or else
    /// that type's empty value. With `spells_cells`, a cell that stays a string is only its value's text.
    pub fn transcode(
        &self,
        (datum, to): (&[u8], &Schema),
        spells_cells: bool,
        out: &mut Vec<u8>,
    ) -> Result<(), &'static str> {
        self.run_transcoder((datum, to), spells_cells, &mut |_, _| {}, out)
    }

    /// Shows the strings of a datum, each with its field.
    pub fn each_avro_string(&self, datum: &[u8], visit: &mut dyn FnMut(AvroField, &[u8])) {
        if let formats::Types::Avro(types) = &self.types {
            let show = &mut |site, text: &[u8]| visit(types.field_at(site), text);
            // A damaged datum is reported when its turn comes.
            let _ = self.run_transcoder((datum, self), false, show, &mut Vec::new());
        }
    }

    fn run_transcoder(
        &self,
        (bytes, to): (&[u8], &Schema),
        spells_cells: bool,
        show: Show,
        out: &mut Vec<u8>,
    ) -> Result<(), &'static str> {
        let (formats::Types::Avro(from), formats::Types::Avro(to)) = (&self.types, &to.types)
        else {
            return Err("its schema is not Avro");
        };
        let cursor = Cursor { bytes, at: 0 };
        let mut transcoder = Transcoder {
            from,
            to,
            cursor,
            spells_cells,
            show,
            out,
        };
        transcoder
            .value([from.root, to.root], None, 0)
            .map_err(|error| match error {
                WalkError::Malformed(reason) => reason,
                _ => "it does not follow its schema",
            })
    }
}

struct Transcoder<'a, 'show> {
    from: &'a Types,
    to: &'a Types,
    cursor: Cursor<'a>,
    spells_cells: bool,
    show: Show<'show>,
    out: &'a mut Vec<u8>,
}

fn branches<'a>(types: &'a Types, index: &'a usize) -> &'a [usize] {
    match &types.all[*index] {
        Type::Union(branches) => branches,
        _ => std::slice::from_ref(index),
    }
}

fn are_alike(one: &Type, other: &Type) -> bool {
    match (one, other) {
        (Type::Scalar(one), Type::Scalar(other)) => one == other,
        (Type::Record(one), Type::Record(other)) => one.name == other.name,
        _ => std::mem::discriminant(one) == std::mem::discriminant(other),
    }
}

impl Transcoder<'_, '_> {
    fn value(
        &mut self,
        [from, to]: [usize; 2],
        site: Option<(usize, usize)>,
        depth: usize,
    ) -> WalkResult {
        let (old, new) = (self.from, self.to);
        let position = match old.all[from] {
            Type::Union(_) => self.cursor.zigzag_size()?,
            _ => 0,
        };
        let (earlier, later) = branches(old, &from)
            .split_at_checked(position)
            .ok_or(MIXED)?;
        let index = *later.first().ok_or(MIXED)?;
        let own = &old.all[index];
        let twins = earlier
            .iter()
            .filter(|&&it| are_alike(&old.all[it], own))
            .count();
        let targets = branches(new, &to).iter().enumerate();
        let mut alike = targets.filter(|&(_, &it)| are_alike(&new.all[it], own));
        let target = alike.nth(twins).map(|(position, &it)| (position, it));
        if let Type::Scalar(scalar) = own {
            return self.scalar((index, scalar), (to, target.map(|it| it.0)), site);
        }
        let (position, target) = target.ok_or(MIXED)?;
        self.choose(to, position);
        match (own, &new.all[target]) {
            (Type::Record(old), Type::Record(new)) => {
                check_depth(depth)?;
                for (position, (old, new)) in old.fields.iter().zip(&new.fields).enumerate() {
                    let site = Some((index, position));
                    self.value([old.type_index, new.type_index], site, depth + 1)?;
                }
                Ok(())
            }
            (&Type::Array(old), &Type::Array(new)) => self.blocks([old, new], false, site, depth),
            (&Type::Map(old), &Type::Map(new)) => self.blocks([old, new], true, site, depth),
            _ => Ok(()),
        }
    }

    fn choose(&mut self, to: usize, position: usize) {
        if let Type::Union(_) = self.to.all[to] {
            push_zigzag(position as i64, self.out);
        }
    }

    fn blocks(
        &mut self,
        items: [usize; 2],
        has_keys: bool,
        site: Option<(usize, usize)>,
        depth: usize,
    ) -> WalkResult {
        check_depth(depth)?;
        loop {
            let count = self.cursor.zigzag()?;
            push_zigzag(count.saturating_abs(), self.out);
            match count {
                0 => return Ok(()),
                ..0 => _ = self.cursor.zigzag()?,
                _ => {}
            }
            let start = self.cursor.at;
            for _ in 0..count.unsigned_abs() {
                if has_keys {
                    let key = sized(&mut self.cursor)?;
                    Scalar::String.write(key, self.out).ok_or(MIXED)?;
                }
                self.value(items, site, depth + 1)?;
                if self.cursor.at == start {
                    break;
                }
            }
        }
    }

    /// `same` is the branch of `to` that has the value's own type, if one has.
    fn scalar(
        &mut self,
        (index, scalar): (usize, &Scalar),
        (to, same): (usize, Option<usize>),
        site: Option<(usize, usize)>,
    ) -> WalkResult {
        let (mut cursor, start) = (self.cursor, self.cursor.at);
        scalar.skip(&mut self.cursor)?;
        let encoded = &cursor.bytes[start..self.cursor.at];
        if let Scalar::Cell(_) = scalar {
            let text = sized(&mut cursor)?;
            (self.show)(site, text);
            return self.text(text, to).ok_or(MIXED);
        }
        if let Some(position) = same {
            self.choose(to, position);
            self.out.extend_from_slice(encoded);
            return Ok(());
        }
        let (own, mut text) = (self.from.value_type(index).ok_or(MIXED)?, Vec::new());
        let stored = scalar.read(&mut cursor, &mut text)?.stored;
        let cell = match (scalar, envelope_as_text(stored)) {
            (Scalar::ConnectDecimal(_), Some(envelope)) => envelope.into(),
            (Scalar::Float | Scalar::Double, _) => own.cell(encoded),
            _ => own.cell(&to_raw(scalar, &own, stored).ok_or(MIXED)?),
        };
        self.string(&cell, to).ok_or(MIXED)
    }

    fn string(&mut self, text: &[u8], to: usize) -> Option<()> {
        let is_string = |&it: &usize| matches!(self.to.all[it], Type::Scalar(Scalar::Cell(_)));
        let position = branches(self.to, &to).iter().position(is_string)?;
        self.choose(to, position);
        Scalar::String.write(text, self.out)
    }

    fn text(&mut self, text: &[u8], to: usize) -> Option<()> {
        let (types, typed) = (self.to, Typed::of_cell(text));
        let targets = branches(types, &to);
        if let Some(Typed { value_type, raw }) = &typed {
            let is_own = |it| {
                types
                    .value_type(it)
                    .is_some_and(|it| it.name() == value_type.name())
            };
            let is_only = targets
                .iter()
                .filter(|&&it| !matches!(types.all[it], Type::Null))
                .count()
                == 1;
            for (position, &target) in targets.iter().enumerate() {
                let mut bytes = Vec::new();
                if let Type::Scalar(scalar) = &types.all[target]
                    && !matches!(scalar, Scalar::Cell(_))
                    && (is_own(target)
                        || (is_only && holds(scalar, types.value_type(target), value_type)))
                    && write_raw(scalar, value_type, raw, &mut bytes).is_some()
                {
                    self.choose(to, position);
                    self.out.extend(bytes);
                    return Some(());
                }
            }
            if self.spells_cells {
                let mut spelled = Vec::new();
                value_type.spell(raw, &mut spelled);
                return self.string(&spelled, to);
            }
        }
        if self.string(text, to).is_some() {
            return Some(());
        }
        let is_closed = Envelope::parse(text).is_some();
        let null = targets
            .iter()
            .position(|&it| matches!(types.all[it], Type::Null));
        if let Some(position) = null.filter(|_| is_closed) {
            self.choose(to, position);
            return Some(());
        }
        let mut typed = targets.iter().enumerate();
        let (position, own) = typed.find_map(|(at, &it)| Some((at, types.value_type(it)?)))?;
        let raw = match is_closed || text.is_empty() {
            true => own.empty(),
            false => own.unspell(text)?,
        };
        let Type::Scalar(scalar) = &types.all[targets[position]] else {
            return None;
        };
        self.choose(to, position);
        write_raw(scalar, &own, &raw, self.out)
    }
}
