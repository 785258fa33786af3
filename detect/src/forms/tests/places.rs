use super::check;
use crate::Detector;

pub const ADDRESSES: &[&str] = &[
    "«221B Baker Street, London NW1 6XE»",
    "Send it to «742 Evergreen Terrace, Apt. 4B, Springfield, IL 62704-1234» by Friday.",
    "«1600 PENNSYLVANIA AVE NW WASHINGTON DC 20500»",
    "i moved to «12 elm road» last week",
    "«350 5th Ave, 21st floor»",
    "«Flat 3, 8-9 High Street, Galway»",
    "She lives at «172 Alhambra».",
    "At «12 Oak Lane», Maria opened the door.",
    "«12 Main St» 415 555 0132",
    "«41 County Road 12»",
    "«Unter den Linden 77, 10117 Berlin»",
    "«Nørrebrogade 12, 2. th, 2200 København N»",
    "«Kerkstraat 12-II 1017 GC Amsterdam»",
    "«8210 111 ST NW»",
    "«4250 Route 9»",
    "«Av. Paulista, 2022»",
    "«6138, Via Roma 131, 00184 Roma»",
    "«RR 2 Box 14, Woodlawn, IL 62898»",
    "«90 Cross Timbers, Flower Mound, TX 75028»",
    "«6 Cowan Avenue\nLondon, ON N6C 2W9»\n\nRegards",
    "«P.O. Box 48, Galveston, TX 77555»",
    "«Postfach 10 01 23, 50441 Köln»",
    "Ich wohne in der «Hauptstraße 12a, 10115 Berlin» und arbeite dort.",
    "«Karl-Marx-Allee 3»",
    "«BERLINER STRASSE 30»",
    "«goethestr. 5, 80336 münchen»",
    "«Herengracht 573, 1017 CD Amsterdam»",
    "J'habite au «15 bis, rue de la Paix, 75002 Paris» depuis mai.",
    "«Calle de Alcalá, 42, 3º B, 28014 Madrid»",
    "«C/ Mayor 5»",
    "«Rua da Graça, nº 2, 1170-169 Lisboa»",
    "Abito in «via Giuseppe Verdi 7» da anni.",
    "«ul. Długa 5/12, 00-238 Warszawa»",
    "«Vinohradská 1511/230, 100 00 Praha»",
    "«Kanalvägen 7, 194 61 Upplands Väsby»",
    "«Pietarinkatu 15, 00140 Helsinki»",
    "«Dezső utca 11»",
    "«Obala 33, 6320 Piran»",
];

#[test]
fn street_addresses_in_each_order_and_case() {
    check(Detector::StreetAddress, ADDRESSES);
}

#[test]
fn counts_and_products_are_no_addresses() {
    check(
        Detector::StreetAddress,
        &[
            "a 5 minute drive down the road",
            "we put up 3 new street lights",
            "2 TB Hard Drive",
            "In 2008 Wall Street fell",
            "sent via Outlook 2016",
            "paid 20 via PayPal",
            "404 Not Found",
            "10:15 Main Street closes",
            "Chapter 3, Getting Started",
            "finished in 2nd place",
            "Windows 10",
            "502 Bad Gateway",
            "4 Piece Place Setting",
            "Order 12, 45000 Items",
            "Supernova 2",
            "May 3, 2019 New York",
        ],
    );
}

pub const POSTCODES: &[&str] = &[
    "«SW1A 1AA»",
    "near «M1 1AE», or «K1A 0B1», or «D02 X285»",
    "San Francisco, CA «94107»",
    "Boise, ID «83702-1234»",
    "«1012 AB» Amsterdam",
    "my zip code is «02134».",
    "PLZ «10115»",
    "my postcode is «sw1a1aa»",
    "user ID 83702, CA 12345, the 2019 US Open, an S3 1TB bucket",
];

#[test]
fn postcodes_by_form_or_phrase() {
    check(Detector::Postcode, POSTCODES);
}

pub const POINTS: &[&str] = &[
    "«48.8566, 2.3522»",
    "last seen at «-33.868820,151.209296».",
    "{\"coordinates\":[«-122.42,37.77»]}",
    "«48°51'24\"N 2°21'08\"E»",
    "at «40.7128° N, 74.0060° W» today",
    "«N 48° 51.4' E 2° 21.1'»",
    "«geo:48.2010,16.3695,183»;u=40",
    "SRID=4326;«POINT(16.3695 48.2010)»",
    "latitude «48.2082» and longitude «-16.3738»",
    "[12.345678, 45.678901] and 11.12345, 12.12345, 13.12345",
    "0.123456, 0.654321",
    "19.99, 24.99",
    "95.12345, 12.12345",
    "POINT(1 2), 20° N wind",
];

#[test]
fn coordinates_but_not_any_two_floats() {
    check(Detector::Coordinates, POINTS);
}
