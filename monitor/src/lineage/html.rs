//! One page that needs nothing else, and has no script.

use super::Lineage;

const HEAD: &str = r#"<!doctype html><html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width"><title>Topicveil lineage</title>"#;
const LEGEND: &str = r#"<p class="legend"><span class="reads">writes or reads</span><span class="decrypts">decrypts</span><span class="refused">refused, or all withheld</span></p>"#;

pub(super) fn escape(text: &str) -> String {
    let entities = [
        ('&', "&amp;"),
        ('<', "&lt;"),
        ('>', "&gt;"),
        ('"', "&quot;"),
    ];
    entities.iter().fold(
        text.replace(char::is_control, "?"),
        |text, (character, entity)| text.replace(*character, entity),
    )
}

impl Lineage {
    pub fn to_html(&self) -> String {
        let (style, summary, graph) = (include_str!("page.css"), self.summary(), self.graph());
        let mut page = format!(
            "{HEAD}<style>{style}</style><h1>Topicveil lineage</h1><p>{summary}</p><h2>Flow</h2><div>{graph}</div>{LEGEND}\n"
        );
        for section in self.sections().iter().filter(|it| !it.rows.is_empty()) {
            let headings: String = section
                .headings
                .iter()
                .map(|it| format!("<th>{it}"))
                .collect();
            page += &format!("<h2>{}</h2><div><table><tr>{headings}\n", section.title);
            for row in &section.rows {
                let cells =
                    row.iter()
                        .zip(section.headings)
                        .map(|(cell, heading)| match *heading {
                            "STATE" => format!(r#"<td class="{cell}">{cell}"#),
                            _ => format!("<td>{}", escape(cell)),
                        });
                page += &format!("<tr>{}\n", cells.collect::<String>());
            }
            page += "</table></div>";
        }
        page + "</html>\n"
    }
}
