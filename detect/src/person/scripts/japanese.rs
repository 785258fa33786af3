//! Japanese: a listed surname with a given name or an honorific, or katakana parted by dots.

use std::ops::Range;

use super::passage::{Expected, Passage, after_space, before_space, characters, leading, prefixes};
use super::phrases::{Phrases, phrases};
use super::table::{GIVEN, List, PLACE, POPULAR, SURNAME, WORD};
use super::{Reading, Script};

const ENOUGH: i32 = 6;

pub const HONORIFICS: Phrases = phrases!(
    "さん さま 様 氏 殿 君 くん ちゃん 先生 先輩 社長 部長 課長 係長 店長 教授 医師 弁護士 議員 選手 監督 首相 大統領 博士 容疑者 被告
    と申します といいます と言います"
);
/// Look like an honorific, or like a name with one.
const NOT_HONORIFICS: Phrases = phrases!(
    "様々 様式 様子 様相 氏名 氏族 殿堂 君主 さまざま ちゃんと 選手権 王様 神様 奥様 奥さん 星様 源氏 平氏"
);
/// Written in kanji, yet no part of a name beside them.
const ROLES: Phrases = phrases!(
    "担当 担当者 顧客 患者 社長 会長 部長 課長 取締役 代表 教授 監督 選手 議員 首相 大統領 委員 博士 大臣 知事 市長 作家 俳優 女優 歌手 弁護士 医師
    長男 次男 長女 次女 父 母 妻 夫 兄 弟 姉 妹 宛 等 本日 昨日 明日 先日"
);
const THINGS_BEFORE: Phrases = phrases!("会社 (株) （株） ㈱");
const FIRMS: Phrases = phrases!(
    "アンド カンパニー グループ ホールディング ホテル センター パーク ストリート スクール カレッジ クラブ バンド ジャパン インターナショナル エアポート スタジアム ミュージアム"
);
/// End the names of places, though some end given names too.
const PLACE_ENDINGS: Phrases = phrases!(
    "市 町 村 区 県 郡 駅 線 川 山 島 寺 城 港 橋 家 屋 堂 社 店 園 湖 宮 院 賞 藩 国 丸 軍"
);

pub fn read(passage: &Passage, at: usize) -> Reading {
    let rest = &passage.text[at..];
    let script = rest.chars().next().and_then(Script::of);
    let before = &passage.text[..at];
    let opens_a_word = || before.chars().next_back().and_then(Script::of) != script;
    let name = match script {
        Some(Script::Han) if opens_a_word() || passage.has_kana && ROLES.closes(before) => {
            native_name(passage, at, Script::Han)
        }
        Some(Script::Katakana) if opens_a_word() => {
            foreign_name(passage, at).or_else(|| native_name(passage, at, Script::Katakana))
        }
        Some(Script::Hiragana) if opens_a_word() => labelled_name(passage, at, Script::Hiragana),
        _ => None,
    };
    name.filter(|_| !THINGS_BEFORE.closes(before_space(before)))
        .map_or(Reading::Skip(0), Reading::Name)
}

fn native_name(passage: &Passage, start: usize, script: Script) -> Option<Range<usize>> {
    let text = passage.text;
    let most = if script == Script::Han { 3 } else { 7 };
    let best = prefixes(leading(&text[start..], most, |c| script.has(c)))
        .flat_map(|first| {
            let marks = List::Japanese.marks(first);
            let end = start + first.len();
            let given_start = text.len() - after_space(&text[end..]).len();
            let given_script = text[given_start..].chars().next().and_then(Script::of);
            let most = if given_script == Some(Script::Han) {
                3
            } else {
                5
            };
            let given = leading(
                &text[given_start..],
                most * usize::from(marks.any(SURNAME)),
                |c| given_script.is_some() && Script::of(c) == given_script,
            );
            let full = prefixes(given).filter_map(move |given| {
                let name_end = given_start + given.len();
                let is_a_word = List::Japanese
                    .marks(&text[start..name_end])
                    .any(WORD | PLACE);
                Some((
                    full_name_points(first, given, given_start > end).filter(|_| !is_a_word)?,
                    name_end,
                ))
            });
            full.chain(lone_name_points(first).map(|points| (points, end)))
        })
        .filter_map(|(points, end)| Some((points + points_around(passage, start..end)?, end)))
        .filter(|&(points, _)| points >= ENOUGH)
        .max_by_key(|&(_, end)| end);
    match best {
        Some((_, end)) => Some(start..end),
        None => labelled_name(passage, start, script).filter(|_| passage.has_kana),
    }
}

fn lone_name_points(name: &str) -> Option<i32> {
    let marks = List::Japanese.marks(name);
    let is_short = name.chars().count() == 1;
    match marks.any(WORD) || is_short {
        _ if !marks.any(GIVEN | SURNAME) => None,
        true => marks.all(SURNAME | POPULAR).then_some(2),
        false => Some(2 + i32::from(marks.any(POPULAR))),
    }
}

fn full_name_points(surname: &str, given: &str, is_spaced: bool) -> Option<i32> {
    let (first, second) = (List::Japanese.marks(surname), List::Japanese.marks(given));
    let length = given.chars().count();
    let is_kana = !given.starts_with(|c| Script::Han.has(c));
    let given_points = if second.any(GIVEN) && !(is_kana && length < 2) {
        let is_doubtful = second.any(WORD) || length == 1 || is_kana && length == 2;
        if is_doubtful {
            1 + i32::from(second.any(POPULAR))
        } else {
            4
        }
    } else {
        let odds = characters(given).map(|c| List::JapaneseGiven.odds(c).filter(|&odds| odds >= 0));
        let odds: i32 = odds
            .sum::<Option<i32>>()
            .filter(|_| !second.any(WORD | PLACE))?;
        if length > 1 && odds >= 10 { 3 } else { 1 }
    };
    let is_doubtful = first.any(WORD) && !first.any(POPULAR) || surname.chars().count() == 1;
    let surname_points = if is_doubtful { 1 } else { 3 } + i32::from(first.any(POPULAR));
    // Loanwords are written in katakana too, and may split into two names by chance.
    if !is_spaced && surname.starts_with(|c| Script::Katakana.has(c)) {
        return None;
    }
    let is_a_place = !is_kana && PLACE_ENDINGS.closes(given) && !(second.any(GIVEN) && length > 1);
    (!is_a_place && !HONORIFICS.closes(given))
        .then_some(surname_points + given_points + i32::from(is_spaced))
}

/// Nothing if the name runs on into another word.
fn points_around(passage: &Passage, name: Range<usize>) -> Option<i32> {
    let (text, after) = (&passage.text[name.clone()], &passage.text[name.end..]);
    let marks = List::Japanese.marks(text);
    let is_honoured = is_honoured(after)
        && !NOT_HONORIFICS.opens(&passage.text[name.start..])
        && (passage.has_kana || after_space(after).starts_with(['様', '殿']));
    let runs_on = after.starts_with(|c| Script::Han.has(c) || Script::Katakana.has(c));
    if runs_on && !is_honoured && !(passage.has_kana && ROLES.opens(after)) {
        return None;
    }
    let expected = passage.expected(name.start);
    let is_only = passage.is_only(&name);
    let points = match expected {
        _ if is_honoured => 4,
        Expected::Name => 4,
        Expected::Party => 3,
        _ if is_only
            && marks.all(SURNAME | POPULAR)
            && !marks.any(PLACE)
            && text.starts_with(|c| Script::Han.has(c)) =>
        {
            3
        }
        _ => i32::from(after.starts_with("です")),
    };
    // Without kana the text may be Chinese, where these characters make other words.
    Some(points - 2 * i32::from(!passage.has_kana && points == 0 && !is_only))
}

fn is_honoured(after: &str) -> bool {
    HONORIFICS.opens(after_space(after)) && !NOT_HONORIFICS.opens(after_space(after))
}

/// `ジョン・スミス`.
fn foreign_name(passage: &Passage, start: usize) -> Option<Range<usize>> {
    let is_dot = |c| matches!(c, '・' | '＝');
    let rest = &passage.text[start..];
    let name = leading(rest, 32, |c| Script::Katakana.has(c) || is_dot(c)).trim_end_matches(is_dot);
    let (first, last) = (name.split_once(is_dot)?.0, name.rsplit_once(is_dot)?.1);
    let is_foreign = List::Words.marks(first).any(GIVEN);
    if name
        .split(is_dot)
        .any(|part| FIRMS.closes(part.trim_end_matches('ス')) || FIRMS.closes(part))
    {
        return None;
    }
    let is_long = first.chars().nth(2).is_some();
    let (first, last, after) = (
        List::Japanese.marks(first),
        List::Japanese.marks(last),
        &rest[name.len()..],
    );
    let is_cued =
        is_honoured(after) || ROLES.opens(after) || passage.expected(start) >= Expected::Party;
    let is_listed =
        is_foreign || is_long && first.any(GIVEN) && !first.any(WORD) && last.any(SURNAME);
    let is_a_tail = passage.text[..start]
        .strip_suffix(is_dot)
        .is_some_and(|before| before.ends_with(|c| Script::Katakana.has(c)));
    let runs_on = after.starts_with(|c| Script::Han.has(c));
    (!is_a_tail && (is_cued && !last.any(WORD) || is_listed && !runs_on))
        .then_some(start..start + name.len())
}

/// After `氏名:`, one or two words of any spelling, if they end the phrase.
fn labelled_name(passage: &Passage, start: usize, script: Script) -> Option<Range<usize>> {
    let (text, before) = (passage.text, before_space(&passage.text[..start]));
    let is_labelled =
        before.ends_with([':', '：']) || script != Script::Hiragana && before.ends_with('は');
    if !is_labelled || passage.expected(start) != Expected::Name {
        return None;
    }
    let word = |at: usize| leading(&text[at..], 8, |c| script.has(c));
    let mut end = start + word(start).len();
    let second = text.len() - after_space(&text[end..]).len();
    if !word(second).is_empty() && !text[second + word(second).len()..].starts_with([':', '：']) {
        end = second + word(second).len();
    }
    let after = &text[end..];
    let is_closed = !after.starts_with(char::is_alphabetic)
        || after.starts_with("です") && script == Script::Katakana
        || is_honoured(after);
    (is_closed && !NO_NAME.opens(&text[start..])).then_some(start..end)
}

const NO_NAME: Phrases = phrases!("不明 未 必須 匿名 非公開 任意 なし");
