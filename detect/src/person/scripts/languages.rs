//! The words that stand around names in Arabic, Hebrew and Hindi.

use super::Script;
use super::phrases::{Phrases, phrases};

pub struct Language {
    pub script: Script,
    /// Nearly always have a name after them.
    pub titles: Phrases,
    /// Often do: offices, kin, greetings and verbs of speech.
    pub leads: Phrases,
    /// Often have a name before them.
    pub followers: Phrases,
    /// Make one name of the words on either side: "son of".
    pub links: Phrases,
    /// Make one name with the word after: "servant of".
    pub openers: Phrases,
    /// Follow a given name and nothing else, and may have a surname after them.
    pub middle_names: Phrases,
    /// Make the name beside them a street's, a school's or a firm's.
    pub things_before: Phrases,
    pub things_after: Phrases,
    /// Prepositions and conjunctions that are written as one with a name.
    pub clitics: &'static [char],
    /// Are written as one with an everyday word.
    pub prefixes: &'static [&'static str],
    pub suffixes: &'static [&'static str],
    /// Start a word that is seldom a surname.
    pub inflections: Phrases,
    /// Whether so many everyday words are listed that an unlisted word may be taken for a surname.
    pub is_well_listed: bool,
}

pub static ARABIC: Language = Language {
    script: Script::Arabic,
    titles: phrases!(
        "السيد السيدة الآنسة الدكتور الدكتورة الأستاذ الأستاذة المهندس المهندسة البروفيسور الحاج المدعو
        للسيد للسيدة للدكتور للأستاذ عزيزي عزيزتي"
    ),
    leads: phrases!(
        "د أ الشيخ الشيخة الأمير الأميرة الملك الملكة الرئيس رئيس وزير مدير الوزير الوزراء الخارجية السفير النائب القاضي
        المحامي اللواء العقيد الجنرال المدرب اللاعب الكاتب الشاعر الفنان الفنانة الصحفي الزميل الأخ الأخت
        العميل العميلة المريض المريضة الموظف الموظفة الطالب الطالبة صديقي صديقتي أخي أختي زوجتي زوجي ابني
        مرحبا أهلا شكرا يا أنا قال قالت أكد أضاف أوضح صرح أعلن اتصل اتصلت اسمه اسمها يدعى تدعى باسم"
    ),
    followers: phrases!("المحترم المحترمة"),
    links: phrases!("بن بنت ابن ولد آل"),
    openers: phrases!("عبد أبو"),
    middle_names: phrases!("الدين"),
    things_before: phrases!(
        "شارع طريق ميدان حي مدينة قرية مخيم منطقة محافظة ولاية مطار ميناء جسر برج مسجد جامع كنيسة جامعة
        مدرسة كلية معهد مستشفى مركز مؤسسة شركة مجموعة بنك مصرف فندق مطعم مكتبة صيدلية ملعب استاد نادي
        كأس جائزة قناة صحيفة جريدة مجلة وكالة حركة حزب طيران جبل وادي نهر شهر سورة عطر ماركة محلات منشورات دار كتائب"
    ),
    things_after: phrases!("للتجارة للمقاولات للسيارات للاستثمار القابضة وشركاه وأولاده"),
    clitics: &['و', 'ل', 'ب'],
    prefixes: &["ال", "و", "ب", "ل", "ف", "لل", "وال", "بال", "ي", "ت"],
    suffixes: &["ه", "ة", "ها", "هم", "ا", "ت", "ات", "ين", "ون", "ية"],
    inflections: phrases!("ال و لل بال ي ت"),
    is_well_listed: true,
};

pub static HEBREW: Language = Language {
    script: Script::Hebrew,
    titles: phrases!(r#"מר גברת ד"ר דוקטור פרופ פרופסור עו"ד רו"ח ח"כ"#),
    leads: phrases!(
        r#"גב הרב רבי השר השרה השופט השופטת הנשיא הממשלה המאמן השחקן הסופר הזמר הזמרת האלוף ניצב מנכ"ל יו"ר
        הלקוח הלקוחה המטופל המטופלת העובד העובדת אחי אחותי בעלי אשתי לכבוד שלום היי תודה בברכה אני
        אמר אמרה לדברי מאת בשם ששמו"#
    ),
    followers: phrases!(r#"ז"ל היקר היקרה אמר אמרה התקשר התקשרה ביקש ביקשה"#),
    links: phrases!("בן בת אל"),
    openers: phrases!("אבו עבד"),
    middle_names: phrases!(""),
    things_before: phrases!(
        "רחוב רח שדרות שד דרך כיכר שכונת קריית קרית כפר קיבוץ מושב גבעת רמת נווה תל הר נחל עין באר גן פארק
        בית חולים החולים ספר הספר אוניברסיטת מכללת מכון מרכז מוזיאון חברת קבוצת בנק מלון מסעדת קרן פרס
        נמל התעופה מחלף גשר מכבי הפועל מדינת ארץ"
    ),
    things_after: phrases!(r#"בע"מ ובניו ושות"#),
    clitics: &['ו', 'ל', 'ש', 'מ'],
    prefixes: &["ה", "ו", "ב", "ל", "מ", "ש"],
    suffixes: &["ים", "ות"],
    inflections: phrases!("ה ו ל ש"),
    is_well_listed: false,
};

pub static HINDI: Language = Language {
    script: Script::Devanagari,
    titles: phrases!("श्री श्रीमती सुश्री श्रीमान डॉ डा प्रो"),
    leads: phrases!(
        "डॉक्टर प्रोफेसर पंडित मंत्री प्रधानमंत्री मुख्यमंत्री राष्ट्रपति अध्यक्ष सचिव नेता विधायक सांसद प्रवक्ता
        निदेशक प्रभारी संवाददाता कप्तान न्यायमूर्ति अभिनेता अभिनेत्री निवासी ग्राहक मरीज पुत्र पुत्री पत्नी पति
        पिता भाई बहन बेटा बेटे बेटी दोस्त मित्र प्रिय नमस्ते धन्यवाद मैं"
    ),
    followers: phrases!("जी ने साहब पुत्र पुत्री निवासी"),
    links: phrases!("बिन"),
    openers: phrases!("अब्दुल"),
    middle_names: phrases!("सिंह कुमार कुमारी प्रसाद कौर शर्मा वर्मा गुप्ता यादव"),
    things_before: phrases!("मेसर्स होटल सेंट फोर्ट ग्राम गांव जिला भगवान"),
    things_after: phrases!(
        "मार्ग रोड नगर विहार चौक कॉलोनी पार्क बाग भवन मंदिर स्टेडियम अस्पताल विद्यालय विश्वविद्यालय कॉलेज स्कूल
        संस्थान हवाई अंतरराष्ट्रीय योजना पुरस्कार जयंती ट्रस्ट फाउंडेशन एंड लिमिटेड ट्रेडर्स स्टोर बैंक लंका
        प्रदेश मार्केट बाजार कप जिले जिला राष्ट्रीय मेमोरियल"
    ),
    clitics: &[],
    prefixes: &[],
    suffixes: &["ों", "ें"],
    inflections: phrases!(""),
    is_well_listed: false,
};
