//! Chinese: a surname and one or two characters that are likelier in given names than in prose,
//! unless they belong to everyday words. Foreign names are known by the dot between their parts.

use std::ops::Range;

use super::passage::{
    Expected, Passage, after_space, before_space, characters, leading, prefixes, trailing,
};
use super::phrases::{Phrases, phrases};
use super::table::{FREQUENT, List, POPULAR, WORD};
use super::{Reading, Script};

/// In quarters of a unit of log-odds, as are the weights of the cues.
const ENOUGH: i32 = 32;
const UNLISTED: i32 = -14;

pub const HONORIFICS: Phrases = phrases!(
    "先生 女士 小姐 太太 老师 老師 医生 醫生 大夫 教授 博士 律师 律師 经理 經理 主任 同学 同學 同志 师傅 師傅 阿姨"
);
const LEADS: Phrases = phrases!(
    "我叫 他叫 她叫 名叫 我是 尊敬的 亲爱的 親愛的 联系 聯繫 聯絡 感谢 感謝 谢谢 謝謝 转告 告诉 告訴 通知 交给 發給 发给 寄给
    客户 客戶 用户 用戶 患者 病人 员工 員工 同事 朋友 学生 學生 司机 乘客 记者 記者 作者 作家 导演 導演 演员 演員 歌手
    经理 經理 主席 总统 總統 总理 總理 书记 書記 部长 部長 市长 市長 局长 校长 校長 董事长 主任 教授 律师 医生 教练 将军
    父亲 父親 母亲 母親 妻子 丈夫 儿子 兒子 女儿 女兒 哥哥 弟弟 姐姐 妹妹 负责人 联系人 收件人"
);
const FOLLOWERS: Phrases = phrases!(
    "说 說 表示 认为 認為 指出 告诉 告訴 介绍 担任 擔任 出生 等人 饰演 您好 你好 来电 的电话 的電話 的订单 的手机 的身份证"
);
/// Seldom end a name, and often follow one.
const PARTICLES: Phrases = phrases!(
    "的 在 和 与 與 及 是 于 於 为 為 被 将 將 曾 也 已 对 對 向 从 從 等 了 就 都 把 给 給 到 因 所 任"
);
const DOUBLE_SURNAMES: Phrases =
    phrases!("欧阳 歐陽 司马 司馬 诸葛 諸葛 上官 司徒 慕容 皇甫 夏侯 令狐 公孙 公孫 尉迟 宇文");
/// Are spelt with characters that prose is full of.
const FOREIGN_NAMES: Phrases = phrases!(
    "约翰 約翰 约瑟夫 約瑟夫 保罗 保羅 理查 大卫 大衛 彼得 乔治 喬治 爱德华 愛德華 本杰明 路易 安东尼 安東尼"
);
const THINGS: Phrases = phrases!(
    "路 街 大道 巷 村 镇 鎮 乡 鄉 县 縣 市 区 區 省 州 山 河 湖 江 岛 島 湾 灣 桥 橋 站 寺 庙 廟 宫 宮 楼 樓 园 園 府 郡 港 店 堂 语 語 屯 城 牌 号 號 氏
    公园 公園 广场 廣場 大厦 大廈 小区 花园 公司 集团 集團 有限 股份 科技 电器 电子 实业 银行 銀行 酒店 医院 醫院 大学 大學
    中学 中學 小学 小學 学院 學院 基金 纪念 紀念 故居 机场 機場 汽车 汽車 食品 品牌 奖 獎 年间 元年"
);

pub fn read(passage: &Passage, at: usize) -> Reading {
    let text = passage.text;
    if let Some(name) = foreign_name(text, at) {
        return Reading::Name(name);
    }
    let best = prefixes(leading(&text[at..], 2, is_han))
        .filter_map(|surname| with_surname(passage, at, surname))
        .max();
    match best {
        Some((ENOUGH.., end)) => Reading::Name(at..end),
        _ => Reading::Skip(0),
    }
}

/// The score and the end of the best name that starts with `surname`.
fn with_surname(passage: &Passage, start: usize, surname: &str) -> Option<(i32, usize)> {
    let is_double = surname.chars().count() == 2;
    let odds = match is_double {
        true => DOUBLE_SURNAMES.has(surname).then_some(20)?,
        false => List::ChineseSurname.odds(surname)?,
    };
    let (text, surname_end) = (passage.text, start + surname.len());
    let before = &text[..start];
    let cue = match passage.expected(start) {
        Expected::Name => 44,
        Expected::Party => 20,
        _ if LEADS.closes(before_space(before)) => 16,
        _ if ends_a_word(text, start) => return None,
        _ if !before.ends_with(is_han) || PARTICLES.closes(before) => 3,
        _ => 0,
    };
    let given = leading(&text[surname_end..], 2, is_han);
    if HONORIFICS.opens(&text[surname_end..]) {
        return (odds + cue >= -2).then_some((ENOUGH, surname_end));
    }
    prefixes(given)
        .filter_map(|given| {
            let end = surname_end + given.len();
            let rest = score(passage, start, given, end)?;
            Some((odds + cue + rest, end))
        })
        .max()
}

/// What the given name and the words after it add.
fn score(passage: &Passage, start: usize, given: &str, end: usize) -> Option<i32> {
    let (name, after) = (&passage.text[start..end], &passage.text[end..]);
    let marks = List::Chinese.marks(name);
    let names_a_thing = |length| !ends_a_word(passage.text, end + length);
    if marks.any(WORD) || THINGS.opening(after).is_some_and(names_a_thing) {
        return None;
    }
    let is_long = given.chars().count() == 2;
    let odds = || characters(given).map(|c| List::ChineseGiven.odds(c).unwrap_or(UNLISTED));
    let mut score: i32 = odds().sum();
    score += if is_long { 4 } else { -4 };
    score += 14 * i32::from(marks.any(POPULAR));
    if is_long {
        let (opening, last) = (leading(name, 2, is_han), trailing(name, 1, is_han));
        if THINGS.opening(&passage.text[end - last.len()..]) > Some(last.len()) {
            return None;
        }
        score -= word_weight(opening) + word_weight(given) / 8;
        score -= 20 * i32::from(THINGS.has(last) || PARTICLES.has(last));
    }
    score += match after {
        _ if HONORIFICS.opens(after_space(after)) => 20,
        _ if FOLLOWERS.opens(after) => 12,
        _ if passage.is_only(&(start..end)) && odds().all(|odds| odds > 0) => 14,
        _ if !after.starts_with(is_han) || PARTICLES.opens(after) => 4,
        _ if ends_a_word(passage.text, end) => -16,
        _ => 0,
    };
    // A surname and its neighbour may be the middle of a foreign name.
    let is_foreign = |c: &str| spells_foreign_names(c) && !PARTICLES.has(c);
    let neighbours = [
        trailing(&passage.text[..start], 1, is_han),
        leading(after, 1, is_han),
    ];
    let is_transcribed = is_long && characters(given).all(is_foreign) && !marks.any(POPULAR);
    Some(
        score
            - 12 * (i32::from(neighbours.into_iter().any(is_foreign)) + i32::from(is_transcribed)),
    )
}

fn word_weight(word: &str) -> i32 {
    let marks = List::Chinese.marks(word);
    16 * (i32::from(marks.any(WORD)) + i32::from(marks.any(FREQUENT)))
}

/// Whether the characters on either side of `at` are one everyday word.
fn ends_a_word(text: &str, at: usize) -> bool {
    let (before, after) = (
        trailing(&text[..at], 1, is_han),
        leading(&text[at..], 1, is_han),
    );
    !before.is_empty()
        && !after.is_empty()
        && List::Chinese
            .marks(&text[at - before.len()..at + after.len()])
            .any(WORD)
}

/// `约翰·史密斯`.
fn foreign_name(text: &str, start: usize) -> Option<Range<usize>> {
    let is_dot = |c| matches!(c, '·' | '•' | '‧' | '・');
    let odds = |c: char| List::ChineseForeign.odds(c.encode_utf8(&mut [0; 4]));
    let is_foreign = |c| odds(c).is_some_and(|odds| odds > -2);
    let may_be_inside = |c| {
        is_dot(c)
            || odds(c).is_some_and(|odds| odds > -9) && !PARTICLES.has(c.encode_utf8(&mut [0; 4]))
    };
    let first = leading(&text[start..], 6, is_han);
    let dot = start + first.len();
    text[dot..].strip_prefix(is_dot)?;
    let listed = FOREIGN_NAMES.opening(first).unwrap_or(0);
    if !first[listed..].chars().all(is_foreign)
        || listed == 0 && (ends_a_word(text, start) || PARTICLES.opens(first))
    {
        return None;
    }
    let rest = leading(&text[dot..], 24, may_be_inside).trim_end_matches(|c| !is_foreign(c));
    let name = start..dot + rest.len();
    let strong = characters(&text[name.clone()])
        .filter(|c| spells_foreign_names(c))
        .count();
    (rest.chars().count() > 2 && strong >= 2).then_some(name)
}

fn spells_foreign_names(character: &str) -> bool {
    List::ChineseForeign
        .odds(character)
        .is_some_and(|odds| odds >= 9)
}

fn is_han(c: char) -> bool {
    Script::Han.has(c)
}
