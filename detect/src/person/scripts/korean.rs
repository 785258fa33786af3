//! Korean: a surname and a given name of two syllables, to which particles and honorifics are joined.

use std::ops::Range;

use super::passage::{Expected, Passage, after_space, before_space, is_space, leading, prefixes};
use super::phrases::{Phrases, phrases};
use super::table::{GIVEN, List, POPULAR, SURNAME, WORD};
use super::{Reading, Script};

const ENOUGH: u32 = 4;

pub const HONORIFICS: Phrases = phrases!(
    "씨 님 귀하 고객님 회원님 선생 선생님 교수 박사 변호사 기자 특파원 대표 사장 회장 이사 부장 차장 과장 팀장 대리 실장 원장
    의원 장관 총리 대통령 위원장 대변인 감독 선수 작가 판사 여사"
);
const LEADS: Phrases = phrases!(
    "저는 고객 환자 담당자 직원 배우 가수 감독 작가 선수 친구 동료 아들 딸 아내 남편 피고인 안녕하세요"
);
const PARTICLES: Phrases = phrases!(
    "이 가 은 는 을 를 의 와 과 도 만 에 에게 에게서 에게는 에게도 한테 한테서 께 께서 께서는 이랑 랑 으로 로 보다 처럼 부터
    이가 이는 이를 이의 이다 이고 이며 이라고 라고 이라는 입니다 이에요 예요 이었다 였다 과의 와의 과는 와는"
);
const THINGS: Phrases = phrases!(
    "기념관 공원 병원 의원 학원 대학교 고등학교 주식회사 재단 거리 도서관 아파트 김밥 헤어"
);

pub fn read(passage: &Passage, at: usize) -> Reading {
    let word = leading(&passage.text[at..], 16, is_hangul);
    let name = prefixes(leading(word, 2, is_hangul))
        .rev()
        .find_map(|surname| with_surname(passage, at, surname));
    name.map_or(Reading::Skip(word.len()), Reading::Name)
}

fn with_surname(passage: &Passage, start: usize, surname: &str) -> Option<Range<usize>> {
    let marks = List::Words.marks(surname);
    if !marks.any(SURNAME) {
        return None;
    }
    let (text, surname_end) = (passage.text, start + surname.len());
    let expected = passage.expected(start);
    let is_popular = marks.any(POPULAR) || surname.chars().count() == 2;
    // "Mr Kim" and "a certain Kim", as the news says.
    let after = &text[surname_end..];
    let unnamed = after
        .strip_prefix('모')
        .filter(|rest| rest.starts_with(['(', '씨']) || rest.starts_with(" 씨"));
    if unnamed.is_some() && is_popular {
        return Some(start..surname_end);
    }
    if is_popular
        && is_honoured(after)
        && (after_space(after).starts_with('씨')
            || SURE_SURNAMES.has(surname)
            || after.starts_with(is_space) && !DETERMINERS.has(surname))
    {
        return Some(start..surname_end);
    }
    let is_spaced = after.starts_with(is_space);
    let given_start = text.len() - after_space(after).len();
    prefixes(leading(&text[given_start..], 2, is_hangul))
        .rev()
        .find_map(|given| {
            let name = start..given_start + given.len();
            let (after, is_only) = (&text[name.end..], passage.is_only(&name));
            let is_honoured = is_honoured(after);
            if !is_honoured && (!ends_the_word(after) || THINGS.opens(after_space(after)))
                || is_spaced
                    && expected < Expected::Party
                    && !(is_only && SURE_SURNAMES.has(surname))
            {
                return None;
            }
            let given_marks = List::Words.marks(given);
            let is_listed = given_marks.any(GIVEN);
            let is_word = List::Words.marks(&text[name.clone()]).any(WORD);
            let cue = match expected {
                Expected::Name if is_listed || !PARTICLES.closes(given) => 4,
                _ if is_honoured && after_space(after).starts_with('씨') => 3,
                Expected::Party => 2,
                _ if is_honoured => 2,
                _ => u32::from(
                    is_only || is_aged(after) || LEADS.closes(before_space(&text[..start])),
                ),
            };
            let points = match is_word {
                true => u32::from(given_marks.any(POPULAR)),
                false if is_listed => {
                    1 + u32::from(is_popular)
                        + u32::from(SURE_SURNAMES.has(surname))
                        + u32::from(given_marks.any(POPULAR))
                }
                false => u32::from(is_popular && given.chars().count() == 2),
            };
            (points + cue >= ENOUGH).then_some(name)
        })
}

/// Are also "this", "one", "former" and the like.
const DETERMINERS: Phrases = phrases!("이 한 전 고 현 구 신 주 성 차 남 장 안 하 우 나");
/// Seldom start another word.
const SURE_SURNAMES: Phrases = phrases!("김 박 최 윤 송 홍 권 황 류 곽");

fn is_honoured(after: &str) -> bool {
    let after = after_space(after);
    // "Former".
    let after = after.strip_prefix("전 ").unwrap_or(after);
    HONORIFICS.opening(after).is_some_and(|length| {
        let rest = &after[length..];
        ends_the_word(rest.strip_prefix('님').unwrap_or(rest))
    })
}

/// `(34)`.
fn is_aged(after: &str) -> bool {
    matches!(after.as_bytes(), [b'(', b'1'..=b'9', b'0'..=b'9', next, ..] if !next.is_ascii_digit())
}

/// Whether at most a particle is left of the word.
fn ends_the_word(rest: &str) -> bool {
    let rest = leading(rest, 6, is_hangul);
    rest.is_empty() || PARTICLES.has(rest)
}

fn is_hangul(c: char) -> bool {
    Script::Hangul.has(c)
}
