//! The words and phrases after which a value is worth a look.

use super::lexicon::Lexicon;

#[derive(Clone, Copy)]
pub enum Cue {
    PostBox,
    RuralRoute,
    Postcode,
    Password,
    CardCode,
    Pin,
    Bearer,
    Basic,
    Begin,
    OracleDriver,
    Network,
    PasswordFor,
    Birth,
    GeoUri,
    Point,
    Latitude,
    Username,
    LoggedIn,
    LoggedUser,
    Mention,
    Document,
    Account,
    Imei,
    Diagnosis,
    HealthStatus,
}

/// Any hyphen, dot or apostrophe in a phrase is written as a space.
pub static CUES: Lexicon<Cue, 4096> = Lexicon::new(&[
    (
        Cue::PostBox,
        "po box, p o box, pobox, post office box, gpo box, locked bag, private bag, postfach, \
         postbus, postboks, boîte postale, boite postale, case postale, apartado postal, \
         apartado de correos, caixa postal, casella postale, skrytka pocztowa",
    ),
    (
        Cue::Postcode,
        "zip code, zipcode, my zip, postcode, post code, postal code, eircode, plz, postleitzahl, \
         code postal, código postal, codigo postal, codice postale, cep, kod pocztowy, psč, \
         postnummer, postinumero",
    ),
    (
        Cue::Password,
        "password, passwd, pwd, passphrase, passwort, kennwort, mot de passe, contraseña, senha, \
         wachtwoord, hasło, heslo, lösenord, adgangskode, passord, salasana, api key, secret key, \
         access token, api token, auth token, client secret, accountkey, sharedaccesskey",
    ),
    (
        Cue::CardCode,
        "cvv, cvv2, cvc, cvc2, card security code, card verification code, kartenprüfnummer, \
         cryptogramme",
    ),
    (
        Cue::Pin,
        "pin, passcode, security code, verification code, one time code, otp, geheimzahl",
    ),
    (Cue::RuralRoute, "rr, r r, rural route, hc, hcr, star route"),
    (Cue::Bearer, "bearer"),
    (Cue::Basic, "basic"),
    (Cue::Begin, "begin"),
    (Cue::OracleDriver, "thin, oci"),
    (Cue::Network, "tcp, unix"),
    (Cue::PasswordFor, "password for"),
    (
        Cue::Birth,
        "born, date of birth, birth date, birthdate, birthday, dob, d o b, geboren, geb, \
         geburtsdatum, geburtstag, geboortedatum, né, née, date de naissance, nacido, nacida, \
         nací, nació, fecha de nacimiento, nascido, nascida, nasceu, data de nascimento, nato, \
         nata, data di nascita, urodzony, urodzona, data urodzenia, narozen, narozena, född, \
         født, syntynyt",
    ),
    (Cue::GeoUri, "geo"),
    (Cue::Point, "point"),
    (
        Cue::Latitude,
        "latitude, longitude, breitengrad, längengrad, latitud, longitud",
    ),
    (
        Cue::Username,
        "username, user name, login name, screen name, gamertag, benutzername, nutzername, \
         gebruikersnaam, nom d utilisateur, nombre de usuario, nome de usuário, nome utente, \
         användarnamn",
    ),
    (
        Cue::LoggedIn,
        "logged in as, logged on as, signed in as, authenticated as, angemeldet als, \
         ingelogd als, connecté en tant que",
    ),
    (
        Cue::LoggedUser,
        "publickey for, pam for, none for, invalid user, illegal user, authenticating user, \
         from user, for user, session opened for user, session closed for user",
    ),
    (
        Cue::Mention,
        "rt, cc, dm, follow, ping, thanks, thank you, hey, hi, hello, twitter, instagram, \
         telegram, tiktok, handle is",
    ),
    (
        Cue::Document,
        "passport, driver s license, driver s licence, drivers license, drivers licence, \
         driver license, driver licence, driving licence, driving license, dl number, tax id, \
         tax number, taxpayer id, tax identification, taxpayer identification, tax file number, \
         itin, national id, national identity, national identification, identity card, id card, \
         identity number, residence permit, medicare number, pps number, ppsn, nric, \
         personalausweis, personalausweisnummer, ausweisnummer, reisepass, reisepassnummer, \
         passnummer, führerschein, führerscheinnummer, steuer id, steuernummer, \
         steueridentifikationsnummer, sozialversicherungsnummer, ahv, bsn, burgerservicenummer, \
         rijksregisternummer, paspoort, paspoortnummer, rijbewijs, passeport, permis de conduire, \
         carte d identité, sécurité sociale, numéro fiscal, pasaporte, dni, nif, curp, cédula, \
         passaporte, cnh, passaporto, codice fiscale, carta d identità, pesel, paszport, \
         rodné číslo, personnummer, fødselsnummer, cpr, henkilötunnus, cnp, oib",
    ),
    (
        Cue::Account,
        "account number, account no, account nr, acct number, acct no, a c no, bank account, \
         checking account, savings account, routing number, routing no, aba routing, aba number, \
         transit number, sort code, bsb, clabe, kontonummer, konto nr, kontonr, bankleitzahl, blz, \
         rekeningnummer, numéro de compte, compte bancaire, número de cuenta, cuenta bancaria, \
         número da conta, conta corrente, conto corrente, numero di conto, numer konta, \
         numer rachunku, číslo účtu, tilinumero",
    ),
    (Cue::Imei, "imei"),
    (
        Cue::Diagnosis,
        "diagnosed with, tested positive for, diagnosticado con, diagnosticada con, \
         diagnosticado de, diagnosticada de",
    ),
    (
        Cue::HealthStatus,
        "hiv positive, hiv negative, hiv positiv, diabetic, pregnant",
    ),
]);
