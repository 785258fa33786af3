//! A case is a text with its expected names between ⟦ and ⟧. All are model-written.

use super::is_name_in_another_script;
use crate::evidence::Value;
use crate::{Detector, Detectors};

fn mark(field: Option<&str>, text: &str) -> String {
    let mut spans = Vec::new();
    Detectors::new(&[Detector::Person]).find(text.as_bytes(), field, &mut spans);
    let mut marked = text.to_owned();
    for span in spans.iter().rev() {
        marked.insert(span.end, '⟧');
        marked.insert(span.start, '⟦');
    }
    marked
}

/// Each line is a case.
#[track_caller]
fn check_in(field: Option<&str>, cases: &str) {
    let cases = cases.lines().map(str::trim);
    let found = cases.map(|case| (case, mark(field, &case.replace(['⟦', '⟧'], ""))));
    let wrong: Vec<_> = found.filter(|(case, found)| case != found).collect();
    let wrong: Vec<_> = wrong
        .iter()
        .map(|(case, found)| format!("{case}  BUT  {found}"))
        .collect();
    assert!(wrong.is_empty(), "in {field:?}:\n{}", wrong.join("\n"));
}

#[track_caller]
fn check(cases: &str) {
    check_in(None, cases);
}

#[test]
fn arabic() {
    check(
        "اسمي ⟦أحمد محمود⟧ وأريد إلغاء الطلب
        يرجى الاتصال بالسيد ⟦خالد بن عبد الله العتيبي⟧ غدا
        تم تحويل المبلغ إلى ⟦فاطمة الزهراني⟧ أمس
        أرسلنا الفاتورة ل⟦محمد إبراهيم⟧ اليوم
        حضر ⟦عبد الرحمن يوسف⟧ الاجتماع
        الاسم: ⟦سارة حسن⟧
        مرحبا ⟦مُحَمَّد⟧، تم شحن طلبك
        عيد سعيد وكل عام وأنتم بخير
        هذا منتج جميل وسعره مناسب
        يقع المكتب في شارع الملك فهد
        وصلت الشحنة إلى أبو ظبي
        شركة محمد إبراهيم للتجارة
        عزيزي العميل، تم استلام طلبك",
    );
}

#[test]
fn hebrew() {
    check(
        r#"שמי ⟦דוד כהן⟧ ואני רוצה לבטל את ההזמנה
        החבילה נשלחה ל⟦רחל לוי⟧ אתמול
        נקבע תור אצל ד"ר ⟦יוסי מזרחי⟧ למחר
        דיברתי עם ⟦משה בן דוד⟧ על החשבון
        שם מלא: ⟦נועה פרידמן⟧
        שלום, ההזמנה שלך בדרך
        יש אור ירוק לפרויקט
        המשרד נמצא ברחוב יצחק רבין
        אברהם כהן בע"מ
        טסנו לתל אביב"#,
    );
}

#[test]
fn hindi() {
    check(
        "मेरा नाम ⟦राहुल शर्मा⟧ है
        कृपया श्रीमती ⟦सुनीता देवी⟧ को फोन करें
        कल ⟦अमित कुमार वर्मा⟧ ने भुगतान किया
        नाम: ⟦प्रिया पटेल⟧
        ⟦सुरेश⟧ जी का ऑर्डर तैयार है
        हमें आशा है कि विकास होगा
        दुकान राजीव गांधी मार्ग पर है
        राज्य सरकार ने नई योजना शुरू की
        प्रिय ग्राहक, आपका ऑर्डर भेज दिया गया है",
    );
}

#[test]
fn thai() {
    check(
        "กรุณาติดต่อนาย⟦สมชาย ใจดี⟧ ภายในวันนี้
        ผมชื่อ⟦สมศักดิ์⟧ครับ
        ส่งพัสดุให้นางสาว⟦วิภาวดี ศรีสุข⟧ แล้ว
        เรียน คุณ⟦ณัฐพล วงศ์สวัสดิ์⟧
        ชื่อ-นามสกุล: ⟦ประเสริฐ แสงทอง⟧
        ขอบคุณที่ใช้บริการ
        คุณต้องการยกเลิกคำสั่งซื้อหรือไม่
        สินค้าคุณภาพดี ราคาถูก
        นายจ้างต้องจ่ายเงินภายในเดือนมิถุนายนนี้",
    );
}

#[test]
fn chinese() {
    check(
        "我叫⟦王小明⟧，想取消订单
        请联系⟦张伟⟧先生确认地址
        客户⟦李秀英⟧的电话打不通
        請把文件交給⟦陳志豪⟧。
        姓名：⟦欧阳娜娜⟧，年龄：24
        ⟦王⟧女士已经付款
        今天⟦刘建国⟧在北京开会
        请联系⟦John Smith⟧确认
        作者是⟦约翰·史密斯⟧。
        ⟦李娜⟧昨天打电话来投诉
        品牌：张小泉
        黄金价格今天上涨
        我们在张家界和马尼拉都有仓库
        高度和周长都不对
        李宁公司发布了新款跑鞋
        尊敬的客户，您的订单已发货
        白灼虾和红烧肉",
    );
}

#[test]
fn japanese() {
    check(
        "私の名前は⟦山田太郎⟧です。
        ⟦佐藤⟧様、ご注文ありがとうございます。
        昨日⟦鈴木 一郎⟧さんから電話がありました。
        担当の⟦高橋美咲⟧が伺います。
        氏名：⟦ヤマダ タロウ⟧
        ⟦田中⟧と申します。
        講師は⟦ジョン・スミス⟧です。
        お客様の荷物は山口県に届きました。
        株式会社山田太郎に発注しました。
        本田技研の新しい車です。
        皆様、お疲れ様です。
        チョコレート・ケーキを買いました。",
    );
}

#[test]
fn korean() {
    check(
        "제 이름은 ⟦김민수⟧입니다
        ⟦이영희⟧ 고객님, 주문이 완료되었습니다
        어제 ⟦박지훈⟧에게 서류를 보냈습니다
        성명: ⟦남궁민수⟧
        ⟦최⟧ 과장님이 승인했습니다
        ⟦정수진⟧씨가 전화했어요
        ⟦홍길동⟧님 안녕하세요
        이상은 없고 배송이 조금 늦었습니다
        김치와 고구마를 주문했습니다
        이 선수는 강남구에 삽니다
        안녕하세요 고객님",
    );
}

#[test]
fn cyrillic_and_greek() {
    check(
        "Отправьте счёт ⟦Анне Сергеевне Смирновой⟧ сегодня
        Подписал ⟦Кузнецов А. В.⟧ вчера
        Позвоните ⟦Дмитрию⟧ завтра
        Склад на улице Ивана Франко
        Посылка пришла во Владимир
        Το δέμα στάλθηκε στον ⟦Γιώργο Παπαδόπουλο⟧ χθες
        Καλέστε την κυρία ⟦Οικονόμου⟧ αύριο
        Ο Δήμος Αθηναίων είναι κλειστός",
    );
}

/// The model adds false alarms of its own to these.
#[test]
fn the_cyrillic_rules_pass_over_everyday_words() {
    let names = |text: &'static str| {
        let mut names = Vec::new();
        super::find(&Value::new(text.as_bytes(), None), &mut |start, end| {
            names.push(&text[start..end])
        });
        names
    };
    assert_eq!(
        names("Меня зовут Иван Петров, отмените заказ"),
        ["Иван Петров"]
    );
    assert!(names("Было похоже, будто всё готово").is_empty());
}

/// Like `check_in`, but a match may take in more than the name.
#[track_caller]
fn check_covered(field: Option<&str>, cases: &str) {
    for case in cases.lines().map(str::trim) {
        let name = case.split(['⟦', '⟧']).nth(1).unwrap();
        let found = mark(field, &case.replace(['⟦', '⟧'], ""));
        let mut matches = found.split(['⟦', '⟧']).skip(1).step_by(2);
        assert!(matches.any(|it| it.contains(name)), "{case}  BUT  {found}");
    }
}

#[test]
fn the_model_judges_scripts_with_capitals_anywhere() {
    for field in ["customer", "name"] {
        check_in(
            Some(field),
            "⟦ИВАН ПЕТРОВ⟧\n⟦ΓΙΩΡΓΟΣ ΠΑΠΑΔΟΠΟΥΛΟΣ⟧\n⟦Жанибек Нурланулы⟧",
        );
    }
    check_covered(
        None,
        "Dear ⟦Наталья⟧, your order shipped
        Please call ⟦Петров⟧ today
        ⟦Петров Иван⟧ оплатил заказ
        Меня зовут ⟦Иван Петров⟧, отмените заказ",
    );
}

#[test]
fn the_model_judges_scripts_without_capitals_where_a_person_is_expected() {
    for name in ["آشلي ويلكس", "אוגו טוניאצי"] {
        check_in(Some("customer"), &format!("⟦{name}⟧"));
        check_in(Some("name"), &format!("⟦{name}⟧"));
        check(&format!(r#"{{"name":"⟦{name}⟧"}}"#));
        check_in(Some("product"), name);
        check(&format!(r#"{{"brand":"{name}"}}"#));
    }
    check_covered(
        None,
        r#"Dear ⟦محمد⟧, your order shipped
        {"name":"mc ⟦더 맥스⟧"}"#,
    );
    check("هاتف ذكي\nטלפון חכם");
}

#[test]
fn a_whole_value_is_a_name() {
    let names = "محمد عبد الله|יוסי כהן|राहुल शर्मा|นายสมชาย ใจดี|王伟|陳美玲|山田 太郎|佐藤花子|田中様|김민수| Иванов Иван ";
    for name in names.split('|') {
        assert!(is_name_in_another_script(name), "{name}");
    }
    let others = "|John Smith|القاهرة|هاتف ذكي|תל אביב|नई दिल्ली|กรุงเทพมหานคร|北京|高级|华为|任天堂|東京都|千葉|서울|삼성전자|Москва|我叫王小明，想取消订单";
    for other in others.split('|') {
        assert!(!is_name_in_another_script(other), "{other}");
    }
}

#[test]
fn fields_and_english_labels_are_evidence() {
    check_in(Some("customer"), "⟦高明⟧\n⟦שרה לוי⟧");
    check_in(Some("product_name"), "山田太郎\n김민수");
    check(
        r#"{"customer":"⟦高明⟧","brand":"山田太郎"}
        상품 이름: 고구마"#,
    );
}

const PIECES: &str = "محمد|عبد|بن|السيد|و|ال|ـ|َ|דוד|כהן|ד\"ר|ל|׳|ץ'|श्री|सिंह|राहुल|़|นาย|คุณ|สมชาย|ครับ|ั|น.ส.|王|伟|欧阳|先生|约翰|·|\
    𠮷|山田|太郎|様|の|ジョン|・|ー|氏名|姓名|김|민수|씨|모|(34)|Иван|Петров|А.|κ.|Νίκος|a|Ann| | | |\u{3000}|\u{A0}|\u{200D}|:|：|.|-|\"|\\n";

#[test]
fn spans_lie_on_character_bounds_for_any_bytes() {
    let mut random = fastrand::Rng::with_seed(19);
    let pieces: Vec<_> = PIECES.split('|').collect();
    let (detectors, mut spans, mut total) = (Detectors::new(&[Detector::Person]), Vec::new(), 0);
    for _ in 0..20_000 {
        // Neighbours in the list are of one script, and so make names.
        let near = random.usize(..pieces.len());
        let piece = |random: &mut fastrand::Rng| match random.u8(..4) {
            0 => " ",
            1 => pieces[random.usize(..pieces.len())],
            _ => pieces[(near + random.usize(..7)) % pieces.len()],
        };
        let text: String = (0..random.usize(1..12))
            .map(|_| piece(&mut random))
            .collect();
        is_name_in_another_script(&text);
        let mut text = text.into_bytes();
        if random.u8(..4) == 0 {
            let at = random.usize(..text.len());
            text[at] = random.u8(..);
        }
        detectors.find(
            &text,
            [None, Some("customer")][random.usize(..2)],
            &mut spans,
        );
        for span in &spans {
            let name = text.get(span.start..span.end).map(str::from_utf8);
            assert!(
                matches!(name, Some(Ok(name)) if !name.is_empty()),
                "{text:?}"
            );
        }
        total += spans.len();
    }
    assert!(total > 1000, "the texts must hold names");
}

/// Work that grew with the square of the length would take minutes.
#[test]
fn a_name_is_found_after_a_long_run_of_anything() {
    for piece in PIECES.split('|') {
        let text = piece.repeat(3000) + "。\n姓名：王伟";
        assert!(mark(None, &text).ends_with("⟦王伟⟧"), "{piece}");
    }
}
