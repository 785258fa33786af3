//! The words that addresses are made of.

use super::lexicon::Lexicon;
use super::word::Word;

/// How surely a word means a street. The number is the support that an address with it needs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    Little = 1,
    Some = 2,
    Much = 3,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// "12 High Street".
    English(Doubt),
    /// "12 rue Haute", "Calle Mayor 12".
    Leads(Doubt),
    /// "12 Park Avenue", "12 avenue Foch".
    Either(Doubt),
    /// "Berliner Straße 12".
    Trails(Doubt),
    Unit,
    Direction,
    /// Joins the parts of a name.
    Particle,
    /// `no`, `nr`.
    NumberSign,
    /// Is in no street's name: a function word, a measure, or what makes "hard drive" no street.
    Stop,
}

static ROLES: Lexicon<Role, 2048> = Lexicon::new(&[
    (
        Role::English(Doubt::Little),
        "street, st, road, rd, lane, ln, parkway, pkwy, pky, crescent, cres, terrace, turnpike, \
         tpke, expressway, expy, freeway, fwy, causeway, cswy, mews, broadway, esplanade",
    ),
    (
        Role::English(Doubt::Some),
        "drive, dr, way, court, ct, circle, cir, square, sq, close, trail, trl, ter, terr, plz, \
         alley, aly, gardens, gdns, grove, parade, quay, wharf, pike, heights, hts, xing, cove, cv",
    ),
    (
        Role::English(Doubt::Much),
        "annex, arcade, bayou, beach, bend, bluff, branch, bridge, brook, brooks, burg, bypass, \
         byway, camp, canyon, cape, center, centre, chase, circuit, circus, cliff, cliffs, \
         common, commons, corner, corners, courts, creek, crest, crossing, crossroad, ctr, dale, \
         dam, divide, estate, estates, extension, falls, ferry, field, fields, flats, ford, \
         forest, forge, fork, forks, garden, glen, glens, green, harbor, harbour, haven, hill, \
         hills, hollow, island, islands, isle, junction, knoll, knolls, lake, lakes, landing, \
         lodge, loop, mall, manor, meadow, meadows, mill, mills, mission, mount, mountain, neck, \
         oaks, orchard, oval, overpass, park, parks, pass, path, pine, pines, plain, plains, \
         point, prairie, ranch, rapid, rapids, ridge, ridges, rise, river, row, run, shoals, \
         shore, shores, skyway, spring, springs, spur, station, stream, summit, throughway, \
         trace, trafficway, tunnel, underpass, vale, valley, viaduct, view, village, ville, \
         vista, walk, well, wells, yard",
    ),
    (
        Role::Either(Doubt::Little),
        "avenue, ave, av, boulevard, blvd, boul, highway, hwy",
    ),
    (Role::Either(Doubt::Some), "place, pl, plaza, promenade"),
    (
        Role::Leads(Doubt::Little),
        "rue, chemin, impasse, quai, ruelle, chaussée, faubourg, calle, avenida, avda, paseo, \
         carrera, carretera, ctra, calzada, glorieta, pasaje, callejón, travesía, carrer, \
         avinguda, passeig, plaça, rambla, rua, rúa, travessa, praça, estrada, rodovia, viale, \
         piazza, piazzale, vicolo, contrada, lungomare, strada, bulevardul, calea, aleea, ul, \
         ulica, aleja, aleje, plac, osiedle, jalan, jl, улица, ул, проспект, вулиця, вул, οδός",
    ),
    (
        Role::Leads(Doubt::Some),
        "via, corso, largo, camino, ronda, alameda, allée, cours, bd, náměstí, nám, třída, trg",
    ),
    (
        Role::Leads(Doubt::Much),
        "route, rte, rt, interstate, passage",
    ),
    (
        Role::Trails(Doubt::Little),
        "straße, strasse, gasse, allee, chaussee, straat, laan, utca, körút, ulice, cesta, iela, \
         gatvė, caddesi, sokak, sokağı, bulvarı, gata, gatan, väg, vägen, vei, vej, gade, katu",
    ),
    (
        Role::Trails(Doubt::Some),
        "str, weg, platz, damm, ufer, plein, allé, út, tér, cad, sok, tänav, puiestee, maantee",
    ),
    (Role::Trails(Doubt::Much), "ring, markt, gate, tee, tie"),
    (
        Role::Unit,
        "apt, apartment, suite, ste, unit, flat, floor, fl, flr, room, rm, bldg, building, lot, \
         dept, pmb, box, trlr, spc, appartement, appt, bât, bâtiment, étage, wohnung, whg, etage, \
         stock, og, piso, puerta, planta, depto, apto, apartamento, andar, sala, bloco, interno, \
         scala, lok, lgh, bus",
    ),
    (
        Role::Direction,
        "n, s, e, w, ne, nw, se, sw, north, south, east, west, northeast, northwest, southeast, \
         southwest",
    ),
    (
        Role::Particle,
        "de, du, des, la, le, les, l, d, del, los, las, el, al, da, do, dos, das, di, dei, della, \
         delle, degli, dell, van, der, den, von, sur, upon",
    ),
    (Role::NumberSign, "no, nr, num, núm, número, numero, nro"),
    (
        Role::Stop,
        "a, an, the, this, that, these, those, my, your, his, her, its, our, their, i, you, he, \
         she, it, we, they, me, him, them, and, or, but, if, so, as, than, then, when, while, of, \
         in, on, at, to, for, from, by, with, into, onto, off, out, up, down, over, under, near, \
         across, along, about, after, before, since, until, per, is, are, was, were, be, been, \
         has, have, had, will, would, can, could, not, all, any, each, more, other, some, which, \
         who, where, what, how, there, here, now, today, tomorrow, yesterday, please, thanks, \
         call, phone, tel, fax, email, am, pm, ms, sec, seconds, min, mins, minute, minutes, \
         hour, hours, day, days, week, weeks, month, months, year, years, times, miles, km, feet, \
         ft, foot, inch, meters, metres, blocks, cars, people, percent, bytes, kb, mb, gb, tb, \
         rpm, usd, eur, gbp, hard, flash, usb, disk, ssd, wheel, supreme, info, warn, error, \
         debug, file, data, request, timeout, order, item, items, total, piece, pack, parkplatz, \
         arbeitsplatz, sitzplatz, stellplatz, speicherplatz, version, und, ist, im, bei, für, \
         mit, ein, eine, die, dem, zum, et, est, à, au, dans, pour, avec, en, es, con, por, para, \
         em, è, het, een, och, på, är",
    ),
]);

/// Endings of a street's name written as one word.
const ENDINGS: [(Doubt, &[&str]); 3] = [
    (
        Doubt::Little,
        &[
            "straße", "strasse", "gasse", "allee", "chaussee", "straat", "laan", "gracht", "plein",
            "singel", "gatan", "vägen", "gränd", "stigen", "veien", "vegen", "vej", "stræde",
            "katu", "kuja", "stræti", "vegur", "gøta", "weg", "damm", "ufer",
        ],
    ),
    (
        Doubt::Some,
        &[
            "platz", "steig", "pfad", "graben", "kade", "dijk", "dreef", "steeg", "gade", "gata",
            "väg", "torget", "backen", "bakken", "vei", "allé", "vænget", "polku", "ntie", "braut",
            "ská", "cká",
        ],
    ),
    (
        Doubt::Much,
        &["markt", "hof", "berg", "tie", "ní", "ska", "ova", "owa"],
    ),
];

pub fn role(word: &Word) -> Option<Role> {
    // "12 A Street".
    let is_initial = word.len() == 1 && word.bytes() == b"A";
    ROLES.get(word).filter(|_| !is_initial)
}

pub fn compound(word: &Word) -> Option<Doubt> {
    let bytes = word.bytes();
    let ends_with = |ending: &&str| {
        let mut pairs = bytes.iter().rev().zip(ending.bytes().rev());
        bytes.len() >= ending.len() + 3 && pairs.all(|(a, b)| a | 0x20 == b | 0x20)
    };
    if ends_with(&"str") {
        return Some(match word.byte_after() {
            b'.' => Doubt::Little,
            _ => Doubt::Much,
        });
    }
    let mut lists = ENDINGS.iter();
    let (doubt, _) = lists.find(|(_, endings)| endings.iter().any(ends_with))?;
    Some(*doubt)
}
