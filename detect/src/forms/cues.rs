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
}

/// Any hyphen, dot or apostrophe in a phrase is written as a space.
pub static CUES: Lexicon<Cue, 2048> = Lexicon::new(&[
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
]);
