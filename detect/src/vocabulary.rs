//! The words that field names and labels are made of, as `spelling` writes them.

use super::Detector;
use super::evidence::Evidence;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Word {
    Means(Evidence),
    /// `gsm`, `carte`: has an everyday meaning too.
    Hints(Detector),
    /// `id` and the like.
    Id,
    Name,
    Number,
    /// Makes a following `name` a person's.
    NamePart,
    /// `contact`: a person, whose number is a phone's.
    Contact,
    /// Asks for a phone call, in prose.
    Call,
    /// Adds nothing: `phone_home`, "the version is".
    Filler,
    /// `string`, `de`: a filler that only a name of PII is heard through.
    Joint,
    /// Carries a label to its value in prose: "call me at".
    Link,
    /// Heads a field that may hold anything, whatever else its name says: `order_notes`.
    FreeText,
    Unknown,
}

const LONGEST: usize = 28;

impl Word {
    pub fn of(word: &[u8]) -> Self {
        let mut buffer = [0; LONGEST];
        let Some(lower) = buffer.get_mut(..word.len()) else {
            return Self::Unknown;
        };
        lower.copy_from_slice(word);
        lower.make_ascii_lowercase();
        match (Self::of_lower(lower), &*lower) {
            (Self::Unknown, [singular @ .., b's']) => Self::of_lower(singular),
            (word, _) => word,
        }
    }

    #[rustfmt::skip]
    fn of_lower(word: &[u8]) -> Self {
        let names = |detector| Self::Means(Evidence::Names(detector));
        match word {
            b"card" | b"cc" | b"ccn" | b"ccnum" | b"pan" | b"creditcard" | b"cardnumber" | b"cardno"
            | b"creditcardnumber" | b"visa" | b"mastercard" | b"amex" | b"maestro" | b"jcb"
            | b"tarjeta" | b"kreditkarte" | b"kreditkartennummer" | b"kartennummer"
            | b"kartennr" | b"cartao" | b"kaart" | b"kaartnummer"
            | b"creditcardnummer" | b"karty" | b"kortnummer" | b"kortti"
            | b"kortin" | b"kartyaszam" => names(Detector::CreditCard),
            b"iban" => names(Detector::Iban),
            b"ssn" | b"ss" | b"social" | b"socialsecuritynumber" => names(Detector::UsSsn),
            b"phone" | b"telephone" | b"tel" | b"mobile" | b"cell" | b"cellphone" | b"fax" | b"ph"
            | b"mob" | b"msisdn" | b"whatsapp" | b"landline" | b"phonenumber" | b"mobilephone"
            | b"telefon" | b"telefono" | b"telefone" | b"celular" | b"telefonnummer" | b"telefonnr"
            | b"rufnummer" | b"handynummer" | b"mobilnummer" | b"mobiltelefon"
            | b"faxnummer" | b"tfno" | b"tlf" | b"cellulare" | b"telemovel"
            | b"telefoon" | b"telefoonnummer" | b"telefonu" | b"telefona"
            | b"telefonni" | b"telefonszam" | b"puhelin" | b"puhelinnumero" | b"tilefono"
            | b"kinito" => names(Detector::Phone),
            b"handy" | b"mobil" | b"portable" | b"movil" | b"mobiel" | b"gsm"
            | b"telecom" => Self::Hints(Detector::Phone),
            b"karte" | b"carte" | b"carta" | b"karta" | b"kort" | b"kart" => Self::Hints(Detector::CreditCard),
            b"ip" | b"ipv" | b"ipaddress" | b"ipaddr" | b"addr" | b"clientip" | b"dns"
            | b"gateway" => names(Detector::IpAddress),
            b"surname" | b"forename" | b"firstname" | b"lastname" | b"fullname" | b"middlename"
            | b"givenname" | b"familyname" | b"fname" | b"lname" | b"cardholder" | b"vorname"
            | b"nachname" | b"apellido" | b"prenom" | b"vornamen" | b"familienname" | b"geburtsname"
            | b"cognome" | b"sobrenome" | b"apelido" | b"voornaam" | b"achternaam" | b"imie"
            | b"nazwisko" | b"fornamn" | b"efternamn" | b"fornavn" | b"efternavn" | b"etternavn"
            | b"etunimi" | b"sukunimi" | b"prijmeni" | b"keresztnev" | b"vezeteknev" | b"prenume"
            | b"soyad" | b"soyadi" => names(Detector::Person),
            b"nino" | b"ni" => names(Detector::UkNino),
            b"nhs" => names(Detector::UkNhs),
            b"sin" => names(Detector::CaSin),
            b"cpf" => names(Detector::BrCpf),
            b"aadhaar" | b"aadhar" | b"uidai" => names(Detector::InAadhaar),
            b"dni" | b"nie" | b"nif" => names(Detector::EsDni),
            b"taxid" | b"tin" | b"nationalid" | b"steuerid" | b"steuernummer" | b"svnr" | b"ahv"
            | b"sozialversicherungsnummer" | b"niss" | b"codicefiscale"
            | b"contribuinte" | b"bsn" | b"burgerservicenummer" | b"rijksregisternummer" | b"pesel"
            | b"personnummer" | b"fodselsnummer" | b"hetu" | b"henkilotunnus"
            | b"oib" | b"jmbg" | b"egn" | b"amka" | b"afm" | b"ppsn" | b"snils" | b"tckn" => Self::Means(Evidence::NationalId),

            b"customer" | b"person" | b"author" | b"owner" | b"sender" | b"recipient" | b"patient"
            | b"employee" | b"manager" | b"passenger" | b"guest" | b"holder" | b"buyer" | b"member"
            | b"student" | b"driver" | b"beneficiary" | b"payee" | b"payer" | b"assignee"
            | b"applicant" | b"spouse" | b"doctor" | b"cliente" | b"kunde" | b"klant" => Self::Means(Evidence::Party),

            b"order" | b"orderid" | b"invoice" | b"sku" | b"part" | b"serial" | b"tracking" | b"po"
            | b"shipment" | b"ticket" | b"batch" | b"barcode" | b"ean" | b"upc" | b"gtin" | b"isbn"
            | b"imei" | b"txn" | b"transaction" | b"trace" | b"span" | b"seq" | b"sequence"
            | b"offset" | b"nonce" | b"hash" | b"checksum" | b"seed" | b"ts" | b"time"
            | b"timestamp" | b"date" | b"epoch" | b"ms" | b"millis" | b"micros" | b"nanos"
            | b"duration" | b"amount" | b"price" | b"total" | b"balance" | b"count" | b"size"
            | b"byte" | b"zip" | b"lsn" | b"receipt" => Self::Means(Evidence::Serial),

            b"version" | b"ver" | b"v" | b"build" | b"release" | b"firmware" | b"revision" | b"rev"
            | b"sdk" | b"oid" | b"section" | b"upgraded" | b"downgraded" => Self::Means(Evidence::Version),

            b"city" | b"town" | b"state" | b"province" | b"county" | b"country" | b"region"
            | b"district" | b"street" | b"location" | b"place" | b"origin" | b"destination"
            | b"airport" | b"timezone" | b"zone" | b"company" | b"organization" | b"organisation"
            | b"org" | b"employer" | b"merchant" | b"vendor" | b"brand" | b"store" | b"bank"
            | b"carrier" | b"product" | b"item" | b"model" | b"make" | b"category" | b"color"
            | b"colour" | b"font" | b"status" | b"type" | b"kind" | b"level" | b"currency"
            | b"language" | b"locale" | b"month" | b"day" | b"host" | b"hostname" | b"server"
            | b"service" | b"app" | b"class" | b"method" | b"topic" | b"table" | b"schema"
            | b"database" | b"db" | b"connector" | b"browser" | b"os" | b"platform" | b"useragent"
            | b"plan" | b"tier" | b"team" | b"department" | b"project" => Self::Means(Evidence::Thing),

            b"id" | b"uuid" | b"guid" | b"ref" | b"reference" | b"code" => Self::Id,
            b"name" | b"nom" | b"nombre" | b"nome" | b"naam" | b"namn" | b"navn" | b"nimi" | b"jmeno"
            | b"nume" => Self::Name,
            b"number" | b"no" | b"num" | b"nr" | b"nbr" | b"numero" | b"nummer" | b"numer" | b"nomer"
            | b"cislo" => Self::Number,
            b"first" | b"last" | b"middle" | b"given" | b"family" | b"full" | b"maiden"
            | b"legal" | b"famille" | b"familie" | b"pila" | b"complet" | b"completo" => Self::NamePart,
            b"contact" | b"caller" => Self::Contact,
            b"call" | b"dial" | b"ring" | b"reach" | b"text" => Self::Call,
            b"is" | b"was" | b"value" | b"address" | b"home" | b"work" | b"primary" | b"security"
            | b"s" => Self::Filler,
            b"string" | b"long" | b"de" | b"di" | b"del" | b"do" | b"ist" | b"est" | b"es"
            | b"credito" | b"debito" | b"credit" | b"bancaire" | b"kredytowej" | b"kredytowa" => Self::Joint,
            b"at" | b"on" | b"to" | b"me" | b"us" | b"him" | b"her" | b"them" | b"my" | b"back"
            | b"from" => Self::Link,
            b"note" | b"comment" | b"description" | b"message" | b"body" | b"detail" | b"data"
            | b"payload" | b"memo" | b"log" => Self::FreeText,
            _ => Self::Unknown,
        }
    }
}

/// Names PII as a value's own name, but as a parent's may head any figures: `cell.value`.
#[rustfmt::skip]
pub fn is_ambiguous(word: &[u8]) -> bool {
    const WORDS: [&str; 16] = [
        "cell", "mobile", "mob", "ph", "celular", "cellulare", "whatsapp", "landline", "social", "ss",
        "sin", "ni", "tin", "cc", "pan", "gateway",
    ];
    let singular = word.strip_suffix(b"s").unwrap_or(word);
    let is = |it: &&str| [word, singular].iter().any(|word| word.eq_ignore_ascii_case(it.as_bytes()));
    WORDS.iter().any(is)
}

/// Of a [`Word::Name`] or a [`Word::Number`]. The words that excuse a value are English only.
pub fn is_english(word: &[u8]) -> bool {
    let singular = word
        .strip_suffix(b"s")
        .or(word.strip_suffix(b"S"))
        .unwrap_or(word);
    ["name", "number", "no", "num", "nr", "nbr"]
        .iter()
        .any(|it| singular.eq_ignore_ascii_case(it.as_bytes()))
}
