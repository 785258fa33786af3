//! Postcodes: those whose form proves them, and those that an address or a phrase vouches for.

use std::ops::Range;

use super::lexicon::Lexicon;
use super::word::{Gap, Word, shape_end, value_of};
use crate::text::{byte, byte_before, ends_cleanly};

/// Each state and the lowest and highest first two digits of its ZIP codes.
static STATES: Lexicon<(u8, u8), 256> = Lexicon::new(&[
    ((0, 0), "pr, vi"),
    ((1, 2), "ma, massachusetts"),
    ((2, 2), "ri"),
    ((3, 3), "nh, hampshire"),
    ((3, 4), "me, maine"),
    ((5, 5), "vt, vermont"),
    ((6, 6), "ct, connecticut"),
    ((7, 8), "nj, jersey"),
    ((10, 14), "ny, york"),
    ((15, 19), "pa, pennsylvania"),
    ((19, 19), "de, delaware"),
    ((20, 20), "dc"),
    ((20, 21), "md, maryland"),
    ((20, 26), "va, wv, virginia"),
    ((27, 29), "nc, sc, carolina"),
    ((30, 39), "ga, georgia"),
    ((32, 34), "fl, florida"),
    ((35, 36), "al, alabama"),
    ((37, 38), "tn, tennessee"),
    ((38, 39), "ms, mississippi"),
    ((40, 42), "ky, kentucky"),
    ((43, 45), "oh, ohio"),
    ((46, 47), "in, indiana"),
    ((48, 49), "mi, michigan"),
    ((50, 52), "ia, iowa"),
    ((53, 54), "wi, wisconsin"),
    ((55, 56), "mn, minnesota"),
    ((57, 58), "sd, nd, dakota"),
    ((59, 59), "mt, montana"),
    ((60, 62), "il, illinois"),
    ((63, 65), "mo, missouri"),
    ((66, 67), "ks, kansas"),
    ((68, 69), "ne, nebraska"),
    ((70, 71), "la, louisiana"),
    ((71, 72), "ar, arkansas"),
    ((73, 74), "ok, oklahoma"),
    ((73, 79), "tx, texas"),
    ((80, 81), "co, colorado"),
    ((82, 83), "wy, wyoming"),
    ((83, 83), "id, idaho"),
    ((84, 84), "ut, utah"),
    ((85, 86), "az, arizona"),
    ((87, 88), "nm"),
    ((88, 89), "nv, nevada"),
    ((90, 96), "ca, california"),
    ((96, 96), "hi, hawaii, gu"),
    ((97, 97), "or, oregon"),
    ((98, 99), "wa, washington"),
    ((99, 99), "ak, alaska"),
]);

static UK_AREAS: Lexicon<(), 256> = Lexicon::new(&[(
    (),
    "ab, al, b, ba, bb, bd, bh, bl, bn, br, bs, bt, ca, cb, cf, ch, cm, co, cr, ct, cv, cw, da, \
     dd, de, dg, dh, dl, dn, dt, dy, e, ec, eh, en, ex, fk, fy, g, gl, gu, gy, ha, hd, hg, hp, hr, \
     hs, hu, hx, ig, im, ip, iv, je, ka, kt, kw, ky, l, la, ld, le, ll, ln, ls, lu, m, me, mk, ml, \
     n, ne, ng, nn, np, nr, nw, ol, ox, pa, pe, ph, pl, po, pr, rg, rh, rm, s, sa, se, sg, sk, sl, \
     sm, sn, so, sp, sr, ss, st, sw, sy, ta, td, tf, tn, tq, tr, ts, tw, ub, w, wa, wc, wd, wf, \
     wn, wr, ws, wv, yo, ze",
)]);

/// Outside an address, "2019 US Open" has the form of a Dutch postcode and town.
static DUTCH_TOWNS: Lexicon<(), 128> = Lexicon::new(&[(
    (),
    "alkmaar, almere, amersfoort, amstelveen, amsterdam, apeldoorn, arnhem, assen, breda, delft, \
     den haag, den bosch, deventer, dordrecht, ede, eindhoven, emmen, enschede, gouda, groningen, \
     haarlem, heerlen, helmond, hengelo, hilversum, hoofddorp, leeuwarden, leiden, lelystad, \
     maastricht, middelburg, nijmegen, rotterdam, schiedam, s gravenhage, s hertogenbosch, \
     tilburg, utrecht, venlo, zaandam, zoetermeer, zwolle",
)]);

/// Longer ones first.
const NUMERIC: [&str; 11] = [
    "99999-9999",
    "99999-999",
    "9999-999",
    "999-9999",
    "9999 AA",
    "9999aa",
    "999 99",
    "99-999",
    "999999",
    "99999",
    "9999",
];

pub struct Code {
    pub end: usize,
    pub is_proven: bool,
}

/// A postcode that needs no context. The state or town that proves it stays outside the span.
pub fn by_form(word: &Word) -> Option<Range<usize>> {
    let text = word.text;
    if word.len() > 5 || matches!(byte_before(text, word.start, 1), b'-' | b'_' | b'.' | b'/') {
        return None;
    }
    let end = match word.leading_digits() {
        0 => lettered_end(word).filter(|&end| {
            let code = &text[word.start..end];
            // "S3 1TB", "B2 2ND".
            let is_measure = [b"GB", b"TB", b"HP", b"ST", b"ND", b"RD", b"TH"]
                .iter()
                .any(|unit| code.ends_with(*unit));
            !is_measure && !code.iter().any(u8::is_ascii_lowercase)
        })?,
        4 => shape_end(text, word.start, "9999 AA").filter(|&end| {
            Word::after(text, end).is_some_and(|town| DUTCH_TOWNS.phrase(&town).is_some())
        })?,
        5 => zip_end(word).filter(|_| {
            word.previous()
                .is_some_and(|state| is_plainly_a_state(&state))
        })?,
        _ => return None,
    };
    ends_cleanly(text, end).then_some(word.start..end)
}

/// Some states' codes are also words or labels, and need a town before them.
fn is_plainly_a_state(state: &Word) -> bool {
    let is_a_word = state.is_any(&[
        "id", "in", "or", "ok", "me", "hi", "pr", "ms", "tx", "de", "co", "sd",
    ]);
    let follows_a_town = |town: Word| town.gap == Gap::Comma && town.is_capitalised();
    state.is_capitalised()
        && (state.len() > 2 || !state.is_title())
        && (!is_a_word || state.previous().is_some_and(follows_a_town))
}

/// A ZIP code that belongs to the state before it.
fn zip_end(word: &Word) -> Option<usize> {
    let end = shape_end(word.text, word.start, "99999-9999")
        .or_else(|| shape_end(word.text, word.start, "99999"))?;
    let state = word.previous().filter(|state| {
        state.gap != Gap::Other && state.gap != Gap::Joint && state.gap != Gap::Hash
    })?;
    let (lowest, highest) = STATES.get(&state)?;
    let region = value_of(&word.bytes()[..2]);
    (u32::from(lowest)..=u32::from(highest))
        .contains(&region)
        .then_some(end)
}

/// British, Canadian and Irish postcodes, with their space.
fn lettered_end(word: &Word) -> Option<usize> {
    if word.len() > 4 || word.byte_after() != b' ' || !word.has_digit {
        return None;
    }
    let (text, first) = (word.text, word.bytes()[0].to_ascii_uppercase());
    let lacks = |letters: &[u8], from: usize, end: usize| {
        (text[from..end].iter()).all(|b| !letters.contains(&b.to_ascii_uppercase()))
    };
    if let Some(end) = shape_end(text, word.start, "a9a 9a9") {
        return (lacks(b"DFIOQU", word.start, end) && !b"WZ".contains(&first)).then_some(end);
    }
    if let Some(end) =
        shape_end(text, word.start, "a99 axxx").or_else(|| shape_end(text, word.start, "D6W axxx"))
    {
        let has_digit = text[word.end..end].iter().any(u8::is_ascii_digit);
        return (has_digit && lacks(b"BGIJLMOQSUZ", word.start, end)).then_some(end);
    }
    let outward = ["a9", "a99", "a9a", "aa9", "aa99", "aa9a"];
    outward
        .iter()
        .find_map(|shape| shape_end(text, word.start, shape))?;
    let letters = if word.bytes()[1].is_ascii_digit() {
        1
    } else {
        2
    };
    UK_AREAS.get(&Word::first(&word.bytes()[..letters], 0)?)?;
    shape_end(text, word.end, " 9aa").filter(|&end| lacks(b"CIKMOV", word.end, end))
}

/// A postcode of any country, where one is expected.
pub fn in_address(word: &Word) -> Option<Code> {
    if !word.has_digit {
        return None;
    }
    let text = word.text;
    let proven = lettered_end(word).or_else(|| zip_end(word));
    let unspaced = [
        "a9a9a9", "aa99aa", "aa999aa", "aa9a9aa", "a99aa", "a999aa", "a9a9aa",
    ];
    let mut shapes = NUMERIC.iter().chain(&unspaced);
    let end = proven.or_else(|| shapes.find_map(|shape| shape_end(text, word.start, shape)))?;
    // The head of a phone or card number, or of a time.
    let runs_on =
        matches!(byte(text, end), b' ' | b':' | b'/') && byte(text, end + 1).is_ascii_digit();
    (ends_cleanly(text, end) && (proven.is_some() || !runs_on)).then_some(Code {
        end,
        is_proven: proven.is_some(),
    })
}

/// A state of the US or Australia, or a province of Canada.
pub fn is_region(word: &Word) -> bool {
    STATES.get(word).is_some()
        || matches!(
            word.bytes(),
            b"ON" | b"QC" | b"BC" | b"AB" | b"NSW" | b"VIC" | b"QLD"
        )
}
