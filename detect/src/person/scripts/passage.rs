//! The text under inspection, and what a field, a label or an introduction says of a place in it.

use std::ops::Range;

use super::phrases::{Phrases, phrases};
use crate::Detector;
use crate::evidence::{Evidence, Value};

/// A stretch of a value that is valid UTF-8.
pub struct Passage<'a> {
    pub text: &'a str,
    /// Where it starts in the value.
    pub offset: usize,
    pub value: &'a Value<'a>,
    /// Tells Japanese from Chinese.
    pub has_kana: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Expected {
    /// `city:`.
    Thing,
    Anything,
    /// `customer:`, "Dear": often a person.
    Party,
    /// `surname:`, "my name is".
    Name,
}

const NAME_LABELS: Phrases = phrases!(
    "姓名 联系人 聯絡人 聯繫人 收件人 收货人 收貨人 寄件人 持卡人 申请人 申請人 负责人 負責人 经办人
    氏名 お名前 フリガナ ふりがな 担当者 担当者名 お客様名 受取人 名義人 患者名
    성명 성함 고객명 환자명 담당자 예금주 수령인 받는_사람 받는_분 보내는_사람
    ชื่อ-นามสกุล ชื่อ-สกุล ชื่อผู้รับ ชื่อลูกค้า นามสกุล
    الاسم_الكامل اسم_العميل اسم_المريض اسم_الموظف اسم_المستلم اسم_العائلة
    שם_מלא שם_פרטי שם_משפחה שם_הלקוח איש_קשר
    पूरा_नाम पिता_का_नाम माता_का_नाम ग्राहक_का_नाम उपनाम"
);
/// After another word they may name anything: "product name".
const PARTY_LABELS: Phrases = phrases!(
    "名字 客户 客戶 患者 作者 用户 名前 担当 宛名 顧客 이름 고객 환자 작성자 ชื่อ ผู้รับ ลูกค้า
    الاسم اسم العميل المريض المرسل المستلم שם לקוח מאת नाम ग्राहक प्रेषक"
);
const THING_LABELS: Phrases = phrases!(
    "商品 商品名 名称 名稱 产品 產品 品牌 店铺 公司 城市 地址 製品名 会社名 店名 ブランド 住所 상품 상품명 제품명 브랜드 회사명 상호 주소
    สินค้า บริษัท ที่อยู่ المنتج الشركة المدينة العنوان מוצר המוצר חברה החברה כתובת उत्पाद कंपनी शहर पता"
);
const INTRODUCTIONS: Phrases = phrases!(
    "我的名字是 我的名字叫 姓名是 姓名为 私の名前は 僕の名前は 氏名は 제_이름은 내_이름은 저의_이름은 성함은
    ผมชื่อ ฉันชื่อ หนูชื่อ اسمي שמי קוראים_לי मेरा_नाम"
);

impl Passage<'_> {
    /// What may be expected to start at `at`.
    pub fn expected(&self, at: usize) -> Expected {
        let before = skip_back(&self.text[..at]);
        let Some(label) = before.strip_suffix([':', '：', '=']).map(skip_back) else {
            return match INTRODUCTIONS.strip_from_end(before) {
                _ if before.is_empty() && self.offset == 0 && self.is_short() => {
                    expected_by(self.value.field).max(Expected::Anything)
                }
                // Where words are spaced, an introduction is not the end of a longer one.
                Some(rest) if !rest.ends_with(|c| ('א'..='ॿ').contains(&c)) => Expected::Name,
                _ => Expected::Anything,
            };
        };
        if label.ends_with(|c: char| c.is_ascii()) {
            return expected_by(self.value.label_before(self.offset + at));
        }
        match PARTY_LABELS.strip_from_end(label).map(skip_back) {
            _ if NAME_LABELS.closes(label) => Expected::Name,
            _ if THING_LABELS.closes(label) => Expected::Thing,
            Some(rest) if !rest.ends_with(char::is_alphabetic) => Expected::Party,
            _ => Expected::Anything,
        }
    }

    /// Whether nothing else is in the value.
    pub fn is_only(&self, name: &Range<usize>) -> bool {
        self.value.is_only(name.start, name.end)
    }

    fn is_short(&self) -> bool {
        self.value.text.len() <= crate::person::LONGEST_NAME
    }
}

pub fn expected_by(evidence: Evidence) -> Expected {
    match evidence {
        Evidence::Names(Detector::Person) => Expected::Name,
        Evidence::Party => Expected::Party,
        Evidence::Thing | Evidence::Version => Expected::Thing,
        _ => Expected::Anything,
    }
}

/// Without the few spaces and quotes that it ends with.
fn skip_back(text: &str) -> &str {
    let is_skipped = |c| is_space(c) || matches!(c, '"' | '\'' | '\\');
    let skipped = text
        .char_indices()
        .rev()
        .take(6)
        .take_while(|&(_, c)| is_skipped(c));
    skipped.last().map_or(text, |(at, _)| &text[..at])
}

pub fn is_space(c: char) -> bool {
    matches!(c, ' ' | '\u{A0}' | '\u{3000}')
}

pub fn after_space(text: &str) -> &str {
    text.strip_prefix(is_space).unwrap_or(text)
}

pub fn before_space(text: &str) -> &str {
    text.strip_suffix(is_space).unwrap_or(text)
}

/// Up to `most` characters that `text` starts with and `belongs` accepts.
pub fn leading(text: &str, most: usize, belongs: impl Fn(char) -> bool) -> &str {
    let letters = text.chars().take(most).take_while(|&c| belongs(c));
    &text[..letters.map(char::len_utf8).sum()]
}

/// Up to `most` characters that `text` ends with and `belongs` accepts.
pub fn trailing(text: &str, most: usize, belongs: impl Fn(char) -> bool) -> &str {
    let letters = text.chars().rev().take(most).take_while(|&c| belongs(c));
    &text[text.len() - letters.map(char::len_utf8).sum::<usize>()..]
}

/// `text` up to the end of its first character, of its second, and so on.
pub fn prefixes(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.char_indices()
        .map(|(at, c)| &text[..at + c.len_utf8()])
}

/// Each character of `text`.
pub fn characters(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive(|_| true)
}
