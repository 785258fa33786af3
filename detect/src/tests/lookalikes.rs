use super::check;
use crate::Detector::*;

#[test]
fn digits_of_any_script_are_read() {
    check(
        CreditCard,
        &[
            "番号は«４１１１　１１１１　１１１１　１１１１»です",
            "«４１１１－１１１１－１１１１－１１１１»．",
            "«4111１１１１1111１１１１»",
            "رقم «٤١١١ ١١١١ ١١١١ ١١١١»",
            "«۴۱۱۱۱۱۱۱۱۱۱۱۱۱۱۱»",
            "«४१११ ११११ ११११ ११११»",
            "บัตร«๔๑๑๑๑๑๑๑๑๑๑๑๑๑๑๑»",
            "«𝟒𝟏𝟏𝟏 1111 1111 1111»",
            r"«\uff14\uff11\uff11\uff11\u30001111 1111 111\uff11»\u3002",
            "４１１１　１１１１　１１１１　１１１２",
            "٠٫٤١١١١١١١١١١١١١١١",
        ],
    );
    check(
        Phone,
        &[
            "電話は«０９０－１２３４－５６７８»、",
            "«０９０ー１２３４ー５６７８»",
            "«＋８１　３　１２３４　５６７８»",
            "«（４１５）　５５５－０１３２»",
            "ＴＥＬ：«５５５０１３２»",
            "２０２４－０１－１５",
        ],
    );
    check(UsSsn, &["«５３６－２２－１８４７»"]);
    check(IpAddress, &["«２０３．０．１１３．７»"]);
    check(
        Iban,
        &["«ＧＢ８２　ＷＥＳＴ　１２３４　５６９８　７６５４　３２»"],
    );
    check(EsDni, &["«１２３４５６７８Ｚ»"]);
}

#[test]
fn full_width_letters_and_signs_are_read() {
    check(
        Email,
        &[
            "連絡先：«ann＠example.com»，以上",
            "«ａｎｎ＠ｅｘａｍｐｌｅ．ｃｏｍ»です",
            "ユーザー«ann@example.com»。Next",
        ],
    );
    check(Person, &["Dear «Ｍａｒｉａ　Ｇｏｎｚａｌｅｚ», hello"]);
}

#[test]
fn invisible_characters_hide_nothing_and_are_not_taken_in_at_the_edges() {
    check(
        CreditCard,
        &[
            "\u{202A}«41\u{200B}11 1111\u{200D} 1111 11\u{AD}11»\u{202C}",
            "«4111\u{200B}\u{200C}\u{2060}\u{FEFF}111111111111»",
            "«4111111111111111»\u{200B}«5555555555554444»",
        ],
    );
    check(Email, &["«ann\u{200B}@exam\u{200B}ple.com»\u{200B}"]);
}
